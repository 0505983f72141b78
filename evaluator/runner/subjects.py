"""What a host measures. Each kind imports only what it needs, so a bundle runs without Ray."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluator.backends.engine import Engine
from evaluator.backends.runtime import Calibration, Runtime
from evaluator.errors import Unsupported
from evaluator.measure.ledger import Ledger
from evaluator.measure.loops import forward_loop
from evaluator.notes import Note
from evaluator.policy.agreement import Rollout, Tally, check_network
from evaluator.policy.segments import Segment
from evaluator.sources import bundle

if TYPE_CHECKING:
    from evaluator.runner.worker import Player, Worker

#: How many different batches the forward loop cycles through.
VARIED_BATCHES = 64


class Subject:
    def __init__(self, host: "Worker") -> None:
        self.host, self.job, self.target = host, host.job, host.spec.target
        self.runtime = Runtime(self.target)
        self.facts: dict[str, Any] = {}
        self.notes: list[Note] = []

    def build(self, size: int) -> tuple["Player", dict[str, Any]]:
        raise NotImplementedError

    def episode_player(self) -> "Player | None":
        """For `forward`: a closed loop at the same precision, if there is an env to play."""
        return None

    def export(self, folder: Path, facts: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def close(self) -> None:
        """Release the envs, if there are any."""

    def built(self, engine: Engine, tally: Tally, source: str) -> dict[str, Any]:
        spent, self.runtime.spent = self.runtime.spent, type(self.runtime.spent)()
        return {
            "agreement": tally.report(self.target, source),
            "startup": dict(spent),
            "first_call_us": engine.first_call_ns / 1e3,
        }

    def network_player(
        self, engine: Engine, rollout: Rollout, segments: list[Segment]
    ) -> tuple["Player", dict[str, Any]]:
        tally = Tally()
        with self.runtime.timing("agreement_s"):
            check_network(engine, rollout, segments, self.target, tally)
        batches = rollout.batches(engine.batch, VARIED_BATCHES)

        def player(ledger: Ledger) -> Any:
            return lambda _: forward_loop(engine, batches, ledger)

        return player, self.built(engine, tally, rollout.source)


def network_calibration(names: list[str], rollout: Rollout, size: int) -> Calibration:
    if rollout.source == "synthetic":
        raise needs_real_inputs()
    return lambda _: (dict(zip(names, batch, strict=True)) for batch in rollout.batches(size))


def needs_real_inputs() -> Unsupported:
    return Unsupported(
        "int8 must be calibrated on real observations, and there are none.\n"
        "Give the env with --env (when exporting, for a bundle)."
    )


class BundleSubject(Subject):
    def __init__(self, host: "Worker", opened: bundle.Bundle) -> None:
        super().__init__(host)
        self._bundle = opened
        self.facts = {"env": opened.env, "env_settings": opened.env_settings}
        self.facts["env_step_us"] = opened.env_step_us

    def build(self, size: int) -> tuple["Player", dict[str, Any]]:
        opened, rollout = self._bundle, self._bundle.rollout()
        calibration: Calibration | None = None
        if self.target.precision == "int8":
            third = len(rollout.inputs[0]) // 3
            names = [port.name for port in opened.ports]
            calibration = network_calibration(names, opened.rollout(slice(third)), 1)
            rollout = opened.rollout(slice(third, None))
        if self.target.backend == "onnx":
            model, outputs = opened.read(bundle.NETWORK_ONNX), opened.output_names
            engines = self.runtime.onnx_engines(model, opened.ports, outputs, size, calibration)
        else:
            from evaluator.backends.graph import NetworkGraph
            from evaluator.backends.torch_engine import load_program

            program = load_program(opened.read(bundle.NETWORK_TORCH), self.target)
            graph = NetworkGraph(program, opened.ports, len(opened.output_names) - 1)
            engines = self.runtime.engines(graph, size, None, None)
        return self.network_player(engines(size), rollout, opened.segments)


def make_subject(host: "Worker") -> Subject:
    if isinstance(host.job.subject, bundle.Bundle):
        return BundleSubject(host, host.job.subject)
    from evaluator.runner.policy_subjects import subject_for

    return subject_for(host, host.job.subject)
