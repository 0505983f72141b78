"""The bundle that `rleval export` writes: its format, writing it, reading it and playing it."""
