"""rleval under the name of its command. `evaluator` is the same API."""

from evaluator import *  # noqa: F403
from evaluator import __all__ as __all__
from evaluator import __version__ as __version__
