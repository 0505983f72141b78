"""An ONNX file in a worker, where it plays an env."""

from collections.abc import Callable
from dataclasses import replace

from rleval.backends.engine import Port
from rleval.checkpoint.plain import plain
from rleval.measure.agent import Agent
from rleval.messages.notes import Note
from rleval.policy.acting import GraphAgent
from rleval.policy.wired_agent import WiredAgent
from rleval.policy.wiring import Spaces, Wiring
from rleval.sources.env_errors import opening_an_env
from rleval.sources.job import Loading
from rleval.sources.onnx_file.ports import one_step
from rleval.sources.onnx_file.reading import FileGraph
from rleval.sources.onnx_file.readings import Reader, only_reading
from rleval.sources.onnx_file.source import OnnxSource
from rleval.sources.saved import Saved
from rleval.user_code.lookup import UserCode


class PlayedSource(OnnxSource):
    def __init__(
        self,
        graph: FileGraph,
        loading: Loading,
        checkpoint: Saved | None,
        known: Wiring | None,
    ) -> None:
        """`known` is the wiring that a check against the checkpoint found."""
        super().__init__(graph, loading, must_calibrate=False)
        job = loading.job
        with opening_an_env(job):
            from rleval.envs.spaces import from_gym
            from rleval.inputs import env_choice
            from rleval.inputs.real_envs import RealEnvs

            seen = env_choice.image_in([self._as_image()])
            lent = checkpoint and checkpoint.saved_env()
            saved_env = lent or env_choice.SavedEnv("ONNX file", None, {}, seen=seen)
            code = UserCode(job.imports, job.trust)
            choice = env_choice.EnvChoice(saved_env, code, **loading.env_flags())
            factory = choice.factory()
            env = factory.make(0)
        self.inputs = envs = RealEnvs(factory, env)
        env_choice.refuse_several_agents(env, envs.about.name, "an ONNX file")
        spaces = Spaces(from_gym(env.observation_space), from_gym(env.action_space))
        self._wiring = known or self._read(spaces, envs.about.name)
        assumed = f"It is played as if {'; '.join(self._wiring.in_words())}."
        if not known:
            assumed += " `rleval verify` checks that against its checkpoint."
        # Those about the inputs that stand in for an env do not apply.
        self.notes = [*choice.notes, *envs.about.notes, Note("assumed-ports", plain(assumed))]

    def _as_image(self) -> Port:
        """Its largest input, with any channels last."""
        port = max(self._ports, key=lambda port: (len(port.shape) > 2, sum(port.shape)))
        shape = port.shape[-3:]
        is_channels_first = len(shape) == 3 and shape[0] != shape[1] == shape[2]
        return replace(port, shape=(*shape[1:], shape[0]) if is_channels_first else shape)

    def _read(self, spaces: Spaces, env: str) -> Wiring:
        graph = self._graph
        return only_reading(
            Reader.of(graph, spaces, self._ports, one_step(graph, self._ports)), env
        )

    def combine(self, agents: dict[str, Callable[[int], GraphAgent]], size: int) -> Agent:
        (make,) = agents.values()
        agent = WiredAgent(self._wiring, make(size).engine)
        agent.observe = lambda slot, step: None if slot else agent.check_outputs()
        return agent
