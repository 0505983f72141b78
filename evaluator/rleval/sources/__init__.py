"""What can be timed, behind one table."""

#: The `Saved` class of each kind. The first that claims a path opens it.
SOURCES = [
    "rleval.sources.bundle.saved:SavedBundle",
    "rleval.sources.onnx_file.saved:OnnxFile",
]
#: The kind of a path that none of those claims. It says best what is wrong with such a path.
DEFAULT_SOURCE = "rleval.sources.rllib.saved:SavedCheckpoint"
