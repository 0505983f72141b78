"""Studies of real checkpoints, in which runs of exact cost stand in for the workers."""

import re
import shutil

import fakes
from helpers import CORPUS
from made_results import MACHINE, log, with_returns

from rleval.api import measuring
from rleval.api.studying import folder
from rleval.result.model import Finding

COSTS = {"new_ppo_cartpole": 100, "new_dqn_cartpole": 200, "old_ppo_cartpole": 50}
PPO, DQN, OLD = (CORPUS / name for name in COSTS)


def use_exact_costs(monkeypatch):
    """The labels of each measurement. `calls.errors` makes those with a label fail."""

    class Calls(list):
        errors = {}  # noqa: RUF012
        slowness = 1

    def carry_out(plan, result, skipped, progress):
        command, labels = result.command, [job.label for job in plan.jobs]
        made.append((command, *labels))
        for label in set(labels) & made.errors.keys():
            raise made.errors[label]
        costs = [COSTS.get(job.saved.path.parent.name, 70) for job in plan.jobs]
        costs = [us * made.slowness for us in costs]
        logs = [log(us, command, label=label) for us, label in zip(costs, labels, strict=True)]
        if episodes := plan.options.return_episodes or (plan.options.fail_if_return_drops and 40):
            made.with_returns.append(command)
            logs = [
                with_returns(*each)
                for each in zip(logs, [[us] * episodes for us in costs], strict=True)
            ]
        result.runs = fakes.runs(logs)
        note = Finding(code="horizon", message="A note.")
        result.add_notes({label: [] for label in labels} | {labels[-1]: [note]})

    made = Calls()
    made.with_returns = []
    monkeypatch.setattr(measuring, "carry_out", carry_out)
    monkeypatch.setattr(measuring, "describe_machine", lambda: dict(MACHINE))
    monkeypatch.setattr(folder, "describe_machine", lambda: dict(MACHINE))
    return made


def replicated_experiment(place, tune_id="964c6"):
    """Two learning rates, each with the seeds 1 and 2."""
    for trial in (CORPUS / "new_tune_experiment").glob("**/PPO_*_0000?_*"):
        for sample in (0, 1):
            name = re.sub(r"964c6_0000(\d)_\d", rf"{tune_id}_000{sample}\1_{sample}\1", trial.name)
            copy = shutil.copytree(trial, place / name)
            for file in copy.glob("checkpoint_*/class_and_ctor_args.pkl"):
                seed = b"seed\x94K"  # as pickle writes a small number under that key
                file.write_bytes(
                    file.read_bytes().replace(seed + b"\1", seed + bytes([1 + sample]))
                )
    return place
