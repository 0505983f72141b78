"""New API stack: RLlib's serial action path, connectors and `forward_inference`, unimproved."""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns

from rleval.backends.engine import Engine
from rleval.measure.agent import Agent, Step
from rleval.measure.ledger import Ledger
from rleval.policy.finite import check_rllib_outputs
from rleval.sources.rllib.agent_mapping import AgentMapping
from rleval.sources.rllib.new_stack.modules import LatestQValues, ModuleNetwork
from rleval.sources.rllib.new_stack.pipeline_calls import ConnectorPreprocessor, PipelineCalls
from rleval.sources.rllib.phase_timer import PhaseTimer, waiting
from rleval.sources.rllib.policies import StepLog

OUTPUTS = "rleval_outputs"


@dataclass
class ActionPath:
    """The RLlib objects that one agent acts with."""

    mapping: AgentMapping
    #: Given a seed for scripted modules: connectors and episodes as they are at the start.
    new_calls: Callable[[int], PipelineCalls]
    explore: bool
    timer: PhaseTimer
    #: The steps that training had sampled.
    timestep: int
    #: A policy's network as a function of tensors, given a batch that it acts on.
    network: Callable[[str, dict[str, Any]], ModuleNetwork]
    #: The policies that have no network.
    scripted: Collection[str]


class ConnectorAgent(Agent):
    """Does what an EnvRunner does for each step, in the three stages of the timing loop."""

    sees_last_observation = True
    _calls: PipelineCalls

    def __init__(self, path: ActionPath, q_values: LatestQValues | None = None) -> None:
        self._q_values = q_values
        self._path = path
        self._explore = path.explore
        self._multi_agent = path.mapping.multi_agent
        self._batch: dict[str, Any] = {}
        self.preprocess = waiting(self._preprocess, path.timer.wait)
        self.forward = waiting(self._forward, path.timer.wait)
        self.postprocess = self._postprocess
        self.observe = self._observe

    def begin(self, ledger: Ledger) -> None:
        """A connector's state from the warm-up would change the episodes that are reported."""
        super().begin(ledger)
        if ledger.work.resumes:
            self._calls.episodes.restart()
        else:
            self._calls = self._path.new_calls(ledger.work.seed + ledger.work.worker)
        self._module = self._calls.module
        self._episodes = self._calls.episodes
        self._timestep = self._path.timestep
        self._chosen: Any = [None] * len(self._episodes.running)

    def reset(self, slot: int, first: Step, seed: int) -> None:
        self._episodes.start(slot, first, self._chosen[slot])

    def _preprocess(self, latest: Sequence[Step]) -> None:
        self._batch = self._calls.to_module()

    def _forward(self) -> None:
        if self._multi_agent:  # each policy's module is timed too
            self._path.timer.begin(self.ledger)
        if self._batch:
            self._batch = self._run(self._module, self._batch)

    def _run(self, module: Any, batch: dict[str, Any]) -> Any:
        if self._explore:
            return module.forward_exploration(batch, t=self._timestep)
        return module.forward_inference(batch)

    def _postprocess(self) -> Sequence[Any]:
        self._batch = batch = self._calls.to_env(self._batch) if self._batch else {}
        self._chosen = batch.pop(Columns.ACTIONS) if batch else [{} for _ in self._episodes.running]
        actions = batch.pop(Columns.ACTIONS_FOR_ENV, self._chosen)
        if isinstance(actions, dict | tuple):  # arrays by key, to be taken apart by env
            slots = range(len(self._episodes.running))
            self._chosen = [_row(self._chosen, slot) for slot in slots]
            return [_row(actions, slot) for slot in slots]
        return actions

    def _extra_outputs(self, slot: int) -> dict[Any, Any]:
        if not self._multi_agent:
            return {column: values[slot] for column, values in self._batch.items()}
        by_agent: dict[Any, dict[str, Any]] = defaultdict(dict)
        for column, values in self._batch.items():
            for agent, value in values[slot].items():
                by_agent[agent][column] = value
        return dict(by_agent)

    def _observe(self, slot: int, step: Step) -> None:
        if Columns.ACTION_DIST_INPUTS in self._batch:
            outputs = self._batch[Columns.ACTION_DIST_INPUTS][slot]
            check_rllib_outputs(outputs.values() if self._multi_agent else (outputs,))
        if self._q_values:
            check_rllib_outputs(self._q_values.take())
        self._episodes.add(slot, step, self._chosen[slot], self._extra_outputs(slot))
        self._timestep += 1

    def _by_policy(self, infer: Callable[[str, dict[str, Any]], dict[str, Any]]) -> None:
        if not self._multi_agent:
            self._batch = infer(self._path.mapping.policies[0], self._batch)
            return
        self._batch = {
            policy: (self._script if policy in self._path.scripted else infer)(policy, batch)
            for policy, batch in self._batch.items()
        }

    def _script(self, policy: str, batch: dict[str, Any]) -> dict[str, Any]:
        rows = len(tree.flatten(batch[Columns.OBS])[0])
        start = self.ledger.clock()
        result = self._run(self._module[policy], batch)
        self.ledger.book_policy(policy, rows, forward=self.ledger.clock() - start)
        return dict(result)


def _row(arrays: Any, slot: int) -> Any:
    return tree.map_structure(lambda array: array[slot], arrays)


class LoggingConnectorAgent(ConnectorAgent):
    """Beside it, a `shadow` runs the connectors as a lean agent would, for as long as both agree.

    They do not if a connector is random, or reads what the module gave at earlier steps.
    """

    log: StepLog

    def __init__(self, path: ActionPath, shadow: ConnectorPreprocessor | None) -> None:
        super().__init__(path)
        self.shadow = shadow

    def reset(self, slot: int, first: Step, seed: int) -> None:
        super().reset(slot, first, seed)
        if self.shadow:
            self.shadow.reset(slot, first, self._chosen[slot])

    def _observe(self, slot: int, step: Step) -> None:
        super()._observe(slot, step)
        if self.shadow:
            self.shadow.observe(slot, step, self._chosen[slot])

    def _preprocess(self, latest: Sequence[Step]) -> None:
        super()._preprocess(latest)
        if not self.shadow:
            return
        try:
            arrays = [np.array(array) for array in self.shadow.arrays(latest)]
            for mine, real in zip(arrays, tree.flatten(self._batch[Columns.OBS]), strict=True):
                np.testing.assert_allclose(mine.ravel(), np.ravel(real), rtol=1e-6)
            self.log.connected = [array[0] for array in arrays]
        except Exception:  # the user's connector can raise anything
            self.shadow = None

    def _forward(self) -> None:
        self._by_policy(self._infer)

    def _infer(self, policy: str, batch: dict[str, Any]) -> dict[str, Any]:
        network = self._path.network(policy, batch)
        inputs = network.inputs_of(batch)
        with torch.no_grad():
            result = dict(network.module.forward_inference(batch))
            if network.gives_q:
                outputs = network(*map(torch.from_numpy, inputs))
            else:  # on copies, since a custom distribution may scale its inputs in place
                outputs = network.outputs_of(copy.deepcopy(result))
        self.log.calls.append((policy, inputs, [output.numpy().copy() for output in outputs]))
        # As one more column, the outputs come out of the connectors sorted by agent.
        result[OUTPUTS] = outputs[0].unsqueeze(1) if network.recurrent else outputs[0]
        return result

    def _postprocess(self) -> Sequence[Any]:
        actions = super()._postprocess()
        per_agent = [self._extra_outputs(0), self._chosen[0], actions[0]]
        extras, chosen, given = per_agent if self._multi_agent else [{None: x} for x in per_agent]
        for agent, extra in extras.items():
            if OUTPUTS not in extra:  # it is scripted
                continue
            outputs = [extra[OUTPUTS], *tree.flatten(extra.get(Columns.STATE_OUT, []))]
            self.log.choices[agent] = [np.array(o) for o in outputs], chosen[agent], given[agent]
        return actions


class EngineInConnectors(ConnectorAgent):
    """RLlib's connectors on both sides, with a lean engine in place of the module."""

    def __init__(self, path: ActionPath, engines: dict[str, Callable[[int], Engine]]) -> None:
        super().__init__(path)
        self._engines = engines

    def _forward(self) -> None:
        self._by_policy(self._infer)

    def _infer(self, policy: str, batch: dict[str, Any]) -> dict[str, Any]:
        start = self.ledger.clock()
        network = self._path.network(policy, batch)
        inputs = network.inputs_of(batch)
        result = network.result_of(self._engines[policy](len(inputs[0])).run(inputs))
        if self._multi_agent:
            self.ledger.book_policy(policy, len(inputs[0]), forward=self.ledger.clock() - start)
        return result
