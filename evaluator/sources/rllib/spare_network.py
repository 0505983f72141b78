"""A second copy of a policy's acting network, for looking at it beside a run of RLlib's own code.

Recording the run's own copy would step its env and leave its module in eval mode, where RLlib's
forward pass takes a shorter way than it does for its users.
"""

from evaluator.backends.backend import Model
from evaluator.backends.graph import NetworkGraph
from evaluator.backends.torch_model import TorchModel
from evaluator.checkpoint.spec import Checkpoint
from evaluator.measure.ledger import Ledger
from evaluator.measure.loops import closed_loop
from evaluator.measure.samples import Work
from evaluator.measure.timed_env import TimedEnv
from evaluator.sources.rllib import rebuild
from evaluator.sources.rllib.recording_agent import RecordingAgent
from evaluator.sources.rllib.user_code import UserCode


def spare_network(checkpoint: Checkpoint, code: UserCode, policy: str) -> Model:
    """Rebuilt on the CPU. One step on a random observation shows what it takes."""
    rebuilt = rebuild.without_env(checkpoint, code, policy, keep_connectors=False)
    agent, ledger = RecordingAgent(rebuilt.stack), Ledger(Work(steps=1))
    TimedEnv(rebuilt.env(0), ledger, 0)
    closed_loop(agent, ledger)(None)
    lean = rebuilt.stack.lean_policy(policy, agent.rollouts("synthetic")[policy].inputs)
    return TorchModel(NetworkGraph(lean.network, lean.network_ports, len(lean.memory)), None)
