"""What a bundle or an ONNX file changes about a command's runs: it comes in one form only."""

from collections.abc import Sequence
from dataclasses import replace

from evaluator.api.policies import Named
from evaluator.checkpoint.spec import Checkpoint
from evaluator.errors import BadInput, Unsupported
from evaluator.options import Options, flag
from evaluator.runner.spec import RunSpec
from evaluator.scenarios import Scenario
from evaluator.sources.bundle import NETWORK_TORCH, Bundle
from evaluator.sources.onnx_file import OnnxFile
from evaluator.sources.spec import Saved

#: The default of --backend where a policy exists only as ONNX.
ONNX_ONLY = ("onnx",)


def with_defaults(
    options: Options, scenario: Scenario, saved: Saved, everyone: Sequence[Named]
) -> Options:
    """All policies get the same backends, so that each run has one to be compared with."""
    if not options.backend and any(_is_onnx_only(each.saved, scenario) for each in everyone):
        options = replace(options, backend=ONNX_ONLY)
    if not isinstance(saved, Checkpoint) and "precision" not in options.given:
        options = replace(options, precision=(saved.precision,))
    fixed = [each.saved.batch for each in everyone if isinstance(each.saved, OnnxFile)]
    if any(fixed) and "batch_size" not in options.given:
        sizes = [saved.batch] if isinstance(saved, OnnxFile) and saved.batch else fixed
        options = replace(options, batch_size=sorted(set(filter(None, sizes))))
    return options


def _is_onnx_only(saved: Saved, scenario: Scenario) -> bool:
    if isinstance(saved, Bundle):
        return scenario.whole_policy or not saved.lists(NETWORK_TORCH)
    return isinstance(saved, OnnxFile)


def why_not_saved(run: RunSpec, named: Named) -> Unsupported | None:
    saved, target = named.saved, run.setup.target
    if isinstance(saved, Checkpoint):
        return None
    if not run.setup.backend.lean:
        return Unsupported(
            f"{named.label} is no checkpoint, so RLlib cannot run it.", "Use --backend onnx."
        )
    if saved.precision not in ("fp32", target.precision):
        return Unsupported(
            f"{named.label} was saved as {saved.precision}, and runs only as that.",
            f"Leave out --precision, or give the checkpoint for {target.precision}.",
        )
    if isinstance(saved, OnnxFile) and saved.batch not in (None, run.size):
        return Unsupported(
            f"{named.label} has a fixed batch size of {saved.batch}.",
            "Leave out --batch-size, or export it with a dynamic batch axis.",
        )
    return None


def check_options(options: Options, scenario: Scenario, everyone: Sequence[Named]) -> None:
    """Refuse the flags that would mean nothing."""
    exported = [each for each in everyone if not isinstance(each.saved, Checkpoint)]
    if exported and options.explore:
        raise BadInput(
            f"{exported[0].label} is a bundle, which holds the greedy policy only.",
            "Leave out --explore, or give the checkpoint.",
        )
    unused = ["map", "policy"] + ([] if scenario.closed_loop else ["env", "env_config", "fast_env"])
    if len(exported) == len(everyone) and (given := options.given.keys() & unused):
        what = (
            "one policy" if scenario.closed_loop else "one network, which is timed without an env"
        )
        raise BadInput(f"{exported[0].label} holds {what}.", f"Leave out {flag(min(given))}.")
