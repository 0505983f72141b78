"""Read the new API stack's connector pipelines, wherever this version of Ray put them."""

import contextlib
from pathlib import Path
from typing import Any

from rleval.checkpoint import bytecode
from rleval.checkpoint.files import Files, find_state, subfolders
from rleval.checkpoint.filters import read_filter
from rleval.checkpoint.limits import allowance
from rleval.checkpoint.locate import CONSTRUCTOR
from rleval.checkpoint.spaces import BYTES_PER_FLAT_VALUE, Space, UnsupportedSpace, read_space
from rleval.checkpoint.spec import Checkpoint, ConnectorSpec
from rleval.checkpoint.stubs import is_rllib, short_name
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note

#: Arguments of RLlib's connectors that multiply the size of an observation.
HISTORY_LENGTHS = ("num_frames", "n_prev_actions", "n_prev_rewards")


def read_constructor(folder: Path, files: Files) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    saved = files.load(folder / CONSTRUCTOR)
    args, kwargs = saved["ctor_args_and_kwargs"]
    return saved["class"], tuple(args), dict(kwargs)


def read_pipelines(checkpoint: Checkpoint, files: Files) -> None:
    checkpoint.env_to_module, checkpoint.connector_input = _pipeline(
        checkpoint, "env_to_module_connector", files
    )
    checkpoint.module_to_env, _ = _pipeline(checkpoint, "module_to_env_connector", files)


def _pipeline(
    checkpoint: Checkpoint, side: str, files: Files
) -> tuple[list[ConnectorSpec], Space | None]:
    folder = _folder(checkpoint, side)
    if folder is None:
        return [], None
    _, args, kwargs = read_constructor(folder, files)
    space = None
    with contextlib.suppress(UnsupportedSpace):  # a connector may turn it into a supported one
        space = read_space(args[0] if args else kwargs.get("input_observation_space"))
    is_listed = "connectors" in kwargs
    if is_listed:
        connectors = [ConnectorSpec(cls, tuple(a), dict(k)) for cls, a, k in kwargs["connectors"]]
    else:
        connectors = _unlisted(checkpoint, folder, files)
    for connector in connectors:
        name = short_name(connector.cls)
        if is_rllib(connector.cls) and name == "MeanStdFilter":
            saved = files.state(folder / name, "state")
            connector.filters = {agent: read_filter(state) for agent, state in saved.items()}
        elif not connector.is_default and find_state(folder / name, "state"):
            connector.state = files.state(folder / name, "state")
        if is_rllib(connector.cls) and not connector.is_default and space:
            if not is_listed:
                _work_out_arguments(checkpoint, connector, space)
            steps = sum(int(connector.kwargs.get(key) or 0) for key in HISTORY_LENGTHS)
            allowance().spend_bytes(steps * space.flat_size * BYTES_PER_FLAT_VALUE)
    return connectors, space


def _folder(checkpoint: Checkpoint, side: str) -> Path | None:
    """None where RLlib's default pipeline will do, or where nothing else was saved."""
    root = checkpoint.path
    if (root / "env_runner" / side).exists():
        return root / "env_runner" / side
    if checkpoint.config.get(f"_{side}") is None:
        return None
    # Without a local EnvRunner, the Algorithm keeps the pipelines itself.
    for folder in (root / side, root / "eval_env_runner" / side):
        if folder.exists():
            return folder
    for policy in checkpoint.policies.values():
        policy.network_only = BadInput(
            f"The policy was trained with its own {side}, which this checkpoint does not hold: "
            f"env_runner/{side} is missing.",
            "If the original has that folder, copy it too. `rleval forward` runs without it.",
        )
    return None


def _unlisted(checkpoint: Checkpoint, folder: Path, files: Files) -> list[ConnectorSpec]:
    """Ray 2.34 to 2.3x saved a folder for each connector, and no list that orders them.

    The function that made them is in the config, and its code names them in order of use.
    """
    connectors = [ConnectorSpec(*read_constructor(inner, files)) for inner in subfolders(folder)]
    own = [connector for connector in connectors if not connector.is_default]
    used = bytecode.names_used(checkpoint.config.get(f"_{folder.name}"))

    def position(connector: ConnectorSpec) -> int:
        name = short_name(connector.cls).lstrip("_")
        return next((i for i, word in enumerate(used) if word.startswith(name)), len(used))

    own.sort(key=position)
    if len(own) > 1:
        order = ", ".join(short_name(connector.cls) for connector in own)
        message = f"The checkpoint does not list its connectors' order. Assumed: {order}."
        checkpoint.notes.append(Note("assumed-config", message))
    return own + [connector for connector in connectors if connector.is_default]


def _work_out_arguments(checkpoint: Checkpoint, connector: ConnectorSpec, seen: Space) -> None:
    """Those versions saved a connector's input spaces in place of its arguments."""
    own_input = read_space(connector.args[0]) if connector.args else None
    connector.args = ()
    if connector.kwargs:
        return
    name = short_name(connector.cls).lstrip("_")
    policy = next(iter(checkpoint.policies.values()))
    single_agent = list(checkpoint.policies) == ["default_policy"]
    taken = policy.observation_space
    given = own_input or seen
    if name in ("MeanStdFilter", "FlattenObservations"):
        connector.kwargs = {"multi_agent": not single_agent}
    elif name == "FrameStacking" and single_agent and taken and given.flat_size:
        connector.kwargs = {"num_frames": taken.flat_size // given.flat_size}
    elif name != "WriteObservationsToEpisodes":
        for policy in checkpoint.policies.values():
            policy.network_only = BadInput(
                f"The Ray that wrote this checkpoint did not save the arguments of {name}.",
                "`rleval forward` runs without it.",
            )
