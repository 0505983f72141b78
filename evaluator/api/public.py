"""What every public function does around its own work, for a caller in Python."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from evaluator.api.held import as_path
from evaluator.api.keywords import in_keywords
from evaluator.api.result import Result
from evaluator.messages.errors import TYPED_AS_FLAGS, Interrupted, RlevalError
from evaluator.result import model

Arguments = ParamSpec("Arguments")
#: The keywords that may hold a policy.
POLICIES = ("checkpoint", "checkpoints", "checkpoint_or_bundle", "path")


def public(function: Callable[Arguments, model.Result]) -> Callable[Arguments, Result]:
    """It takes RLlib's objects for paths, returns the richer Result and words errors for Python."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        try:
            with contextlib.ExitStack() as stack:
                paths = [stack.enter_context(as_path(each)) for each in args]
                named = {
                    k: stack.enter_context(as_path(kwargs[k])) for k in POLICIES if k in kwargs
                }
                return _enriched(function(*paths, **kwargs | named))
        except (RlevalError, Interrupted) as error:
            error.result = error.result and _enriched(error.result)
            if isinstance(error, RlevalError) and not TYPED_AS_FLAGS.get():
                error.reword(in_keywords)
            raise

    return call


def _enriched(result: model.Result) -> Result:
    return Result.model_construct(**dict(result))
