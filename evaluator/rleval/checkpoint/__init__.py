"""A folder in, plain data out. Nothing here imports Ray or torch, or runs a checkpoint's code."""
