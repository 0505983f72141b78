"""What can be timed, behind one table."""

#: The `Saved` class of each kind. The first that claims a path opens it.
#: The checkpoint comes last, since it claims every path.
SOURCES = [
    "evaluator.sources.bundle.saved:SavedBundle",
    "evaluator.sources.onnx_file.saved:OnnxFile",
    "evaluator.sources.rllib.saved:SavedCheckpoint",
]
