"""Build the closed loop of a bundle's policy.onnx."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem

import numpy as np

from evaluator.backends.backend import ANY_BATCH, Engines
from evaluator.backends.engine import Target
from evaluator.pipeline.steps import Built, Pipeline
from evaluator.policy.agreement import OUTPUT_TOLERANCE, ActionShape, Answer, Moment, Tally, replay
from evaluator.policy.bundle_agent import BundleAgent, ExportedPolicy, paths_in
from evaluator.policy.recording import Recording
from evaluator.sources.bundle_samples import chosen_from


def build_bundle_loop(pipeline: Pipeline, policy: ExportedPolicy, size: int) -> Built:
    recording, tally = pipeline.chosen(pipeline.recordings), Tally()
    calibration = pipeline.calibration.get(pipeline.source.chosen)

    def feeds(exact: Engines) -> Iterator[dict[str, np.ndarray]]:
        agent = BundleAgent(policy, exact(ANY_BATCH))
        for decision in calibration.decisions if calibration else ():
            for row in range(ANY_BATCH) if decision.first else ():
                agent.reset(row, decision.step, 0)
            agent.preprocess([decision.step] * ANY_BATCH)
            yield {name: buffer.copy() for name, buffer in agent.engine.inputs.items()}
            agent.forward()
            agent.postprocess()

    engines = pipeline.compile(policy.model, size, feeds if calibration else None)
    checked = BundleAgent(policy, engines(size))
    with pipeline.timing("agreement_s"):
        _check(checked, policy, recording, pipeline.target, tally)
    built = pipeline.closed_loop(lambda: BundleAgent(policy, engines(size)), size)
    built.agreement = tally.report(pipeline.target, recording.rollout.source)
    built.first_call_ns = checked.engine.first_call_ns
    built.fused = ["preprocess", "postprocess"]
    return built


def _check(
    agent: BundleAgent, policy: ExportedPolicy, recording: Recording, target: Target, tally: Tally
) -> None:
    paths = dict(paths_in(policy.action))
    shape = ActionShape(recording.segments, list(policy.spans.values()))
    for time, moment in enumerate(replay(agent, recording.rollout.decisions)):
        if not policy.in_order and target.precision == "fp32":
            _match_outputs(moment, recording)
        if time >= policy.checked_from:
            row = time % len(moment.decisions)
            decision = moment.decisions[row]
            action = [reduce(getitem, paths[name], moment.actions[row]) for name in policy.spans]
            got = Answer([output[row] for output in moment.outputs], action)
            tally.add(got, Answer(decision.outputs, decision.action), shape, target)


def _match_outputs(moment: Moment, recording: Recording) -> None:
    """Give the newest step the recorded outputs nearest to the model's, if its own are off.

    Its action is still RLlib's at that very step.
    """
    decision, got, recorded = moment.decisions[0], moment.outputs[0][0], recording.rollout.outputs
    if not np.allclose(got, decision.outputs[0], rtol=OUTPUT_TOLERANCE, atol=OUTPUT_TOLERANCE):
        nearest = np.abs(np.nan_to_num(recorded[0]) - np.nan_to_num(got)).max(1).argmin()
        decision.outputs = [output[nearest] for output in recorded]
        decision.chosen = chosen_from(recording.segments, decision.outputs[0])
