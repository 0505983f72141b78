"""An RLlib checkpoint as one kind of saved policy. Only a worker imports Ray for it."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rleval.checkpoint.load import load_checkpoint
from rleval.checkpoint.locate import locate, trials
from rleval.checkpoint.needs import named_modules
from rleval.checkpoint.spec import Checkpoint
from rleval.envs.names import env_need
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note
from rleval.result.fields import PolicyFacts
from rleval.sources.job import Loading, Subject
from rleval.sources.rllib.describe import describe_path, summary
from rleval.sources.saved import Inspection, NamedCode, Saved
from rleval.sources.source import Source
from rleval.system.installation import cannot_import_rllib

if TYPE_CHECKING:  # it needs Gymnasium
    from rleval.inputs.env_choice import SavedEnv


class SavedCheckpoint(Saved):
    runs_in_rllib = True

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.path = checkpoint.path
        self.digest = checkpoint.sha256

    @classmethod
    def claims(cls, path: Path, subject: Subject) -> bool:
        return True

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls(load_checkpoint(path))

    @classmethod
    def inspect(cls, path: Path) -> Inspection:
        facts, notes = describe_path(path, env_need)
        return Inspection(facts, {}, notes)

    @classmethod
    def members(cls, path: Path) -> list[Path]:
        """A Tune experiment stands for its trials."""
        try:
            several = trials(path)
        except BadInput:
            return [path]  # opening it will say what is wrong
        return several if len(several) > 1 else [path]

    @classmethod
    def folders(cls, path: Path) -> list[Path]:
        try:
            return [locate(trial).path for trial in trials(path)]
        except BadInput:
            return []

    def facts(self) -> PolicyFacts:
        return summary(self.checkpoint)

    def import_runtimes(self) -> None:
        try:
            importlib.import_module("rleval.sources.rllib.source")
        except ImportError as error:
            raise cannot_import_rllib(error) from error

    def load(self, loading: Loading) -> Source:
        from rleval.sources.rllib.source import CheckpointSource

        return CheckpointSource(self.checkpoint, loading)

    @property
    def notes(self) -> list[Note]:
        return self.checkpoint.notes

    @property
    def policy_ids(self) -> list[str]:
        return self.checkpoint.networks

    @property
    def scripted_ids(self) -> list[str]:
        return [name for name, each in self.checkpoint.policies.items() if each.is_scripted]

    @property
    def training_config(self) -> dict[str, Any]:
        return self.checkpoint.config

    @property
    def weight_shapes(self) -> list[tuple[int, ...]]:
        policies = self.checkpoint.policies.values()
        return sorted(array.shape for policy in policies for array in policy.weights.values())

    def matrices(self, policy: str) -> list[np.ndarray]:
        weights = self.checkpoint.policies[policy].weights.values()
        return [array for array in weights if array.squeeze().ndim > 1]

    def saved_env(self) -> "SavedEnv":
        from rleval.sources.rllib.rebuild import saved_env

        return saved_env(self.checkpoint)

    def named_code(self) -> NamedCode:
        checkpoint = self.checkpoint
        policies = checkpoint.policies.values()
        classes = [each.cls for each in (*checkpoint.env_to_module, *checkpoint.module_to_env)]
        for policy in policies:
            classes += [policy.module_class, policy.catalog_class, policy.policy_class]
        if checkpoint.container:
            classes.append(checkpoint.container.cls)
        return NamedCode(
            env=checkpoint.env,
            models=[policy.model_config.get("custom_model") for policy in policies],
            distributions=[policy.model_config.get("custom_action_dist") for policy in policies],
            classes=classes,
            modules=named_modules(checkpoint),
        )

    def files(self) -> list[Path]:
        return []

    def default_backends(self, subject: Subject) -> None:
        return None

    def unused_options(self, subject: Subject) -> dict[str, str]:
        return {}
