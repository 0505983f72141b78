"""What every public function does around its own work, for a caller in Python."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec

from rleval.api.concluding import void_junit
from rleval.api.held import as_path
from rleval.api.keywords import in_keywords
from rleval.api.outputs import OUTPUTS, claim_outputs
from rleval.api.policies import expanded
from rleval.api.result import Result
from rleval.messages.errors import TYPED_AS_FLAGS, BadInput, Interrupted, RlevalError
from rleval.options.declarations import declared_for
from rleval.result import model

Arguments = ParamSpec("Arguments")
#: The keywords that may hold a policy.
POLICIES = ("checkpoint", "checkpoints", "path")


def public(function: Callable[Arguments, model.Result]) -> Callable[Arguments, Result]:
    """It takes RLlib's objects for paths, returns the richer Result and words errors for Python."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(claim_outputs(kwargs.get(name) for name in OUTPUTS))

                def opened(held: Any) -> Any:
                    if isinstance(held, Mapping) and "label" in declared_for(function.__name__):
                        return _by_name(held, kwargs, stack)
                    return stack.enter_context(as_path(held))

                paths = list(map(opened, args))
                named = {key: opened(kwargs[key]) for key in POLICIES if key in kwargs}
                return _enriched(function(*paths, **kwargs | named))
        except (RlevalError, Interrupted) as error:
            junit = kwargs.get("junit")
            if isinstance(error, BadInput) and not error.result and isinstance(junit, str | Path):
                void_junit(junit, function.__name__, error)
            error.result = error.result and _enriched(error.result)
            if isinstance(error, RlevalError) and not TYPED_AS_FLAGS.get():
                error.reword(in_keywords)
            raise

    return call


def _by_name(
    policies: Mapping[Any, Any], keywords: dict[str, Any], stack: contextlib.ExitStack
) -> list[Path]:
    """Adds the names to the keywords as labels. Several policies under one name are a group."""
    if keywords.get("label"):
        raise BadInput("The dict's keys and --label both name the policies.", "Give only one.")
    paths = {
        name: expanded(stack.enter_context(as_path([held]))) for name, held in policies.items()
    }
    keywords["label"] = [name for name, own in paths.items() for _ in own]
    return [path for own in paths.values() for path in own]


def _enriched(result: model.Result) -> Result:
    enriched = Result.model_construct(**dict(result))
    enriched.attach(result.study_parts)
    return enriched
