"""What can be timed, behind one table."""

#: The `Saved` class of each kind. The first that claims a path opens it.
SOURCES = [
    "evaluator.sources.bundle.saved:SavedBundle",
    "evaluator.sources.onnx_file.saved:OnnxFile",
]
#: The kind of a path that none of those claims. It says best what is wrong with such a path.
DEFAULT_SOURCE = "evaluator.sources.rllib.saved:SavedCheckpoint"
