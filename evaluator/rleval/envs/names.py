"""Turn an env name as people type it into a Gymnasium id."""

import difflib
import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rleval.checkpoint.needs import Need
from rleval.messages.errors import SetupFault

VERSIONED = re.compile(r"(.+)-v(\d+)")
ATARI_VARIANT = re.compile(r"NoFrameskip|Deterministic")
#: By the package of an env's class: the library that it runs on, and how to install that.
SIMULATORS = {
    "ale_py": ("ale_py", "pip install ale-py"),
    "gymnasium.envs.box2d": ("Box2D", 'pip install swig "gymnasium[box2d]"'),
    "gymnasium.envs.mujoco": ("mujoco", 'pip install "gymnasium[mujoco]"'),
    "gymnasium.envs.phys2d": ("jax", 'pip install "gymnasium[jax]"'),
    "gymnasium.envs.tabular": ("jax", 'pip install "gymnasium[jax]"'),
}


class UnknownEnv(SetupFault):
    pass


class MissingLibrary(SetupFault):
    """An env needs a library that rleval does not install."""

    #: What to type to install it.
    command = ""


@dataclass(frozen=True)
class EnvId:
    """A registered Gymnasium id, and how it relates to the name that was given."""

    id: str
    #: A short name stands for "the checkpoint's env", so the checkpoint's settings apply.
    short: bool = False
    replaces: str | None = None


def bare(name: str) -> str:
    """The id without the `module:` that only tells Gymnasium what to import."""
    return name.rpartition(":")[2]


def family(name: str) -> str:
    """What Pong, pong, ALE/Pong-v5 and PongNoFrameskip-v4 have in common."""
    name = bare(name).rpartition("/")[2]
    versioned = VERSIONED.fullmatch(name)
    return re.sub(r"[_ ]", "", ATARI_VARIANT.sub("", versioned[1] if versioned else name)).lower()


def is_atari(name: str) -> bool:
    """By the name alone, so that no other env has to load the emulator."""
    is_marked = "ale_py:" in name or name.upper().startswith("ALE/") or "NoFrameskip" in name
    return is_marked or family(name) in _games()


def _games() -> dict[str, str]:
    """The installed games' newest ids by family, from the names of their ROM files."""
    package = importlib.util.find_spec("ale_py")
    roms = Path(package.origin).parent.glob("roms/*.bin") if package and package.origin else ()
    return {family(rom.stem): f"ALE/{rom.stem.title().replace('_', '')}-v5" for rom in roms}


def register_atari() -> None:
    """Importing the emulator registers its games. Does nothing where it is not installed."""
    if importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")


def _registry() -> dict[str, Any]:
    import gymnasium  # here, because `inspect` needs it only for a checkpoint that names an id

    # It keeps some retired ids, such as Hopper-v3, only to raise an error.
    return {
        env_id: spec
        for env_id, spec in gymnasium.registry.items()
        if not getattr(spec.entry_point, "__name__", "").startswith("_raise_")
    }


def is_stock(env_id: str) -> bool:
    """Whether it comes with Gymnasium or the Atari emulator, and not from the user's code."""
    return str(_registry()[env_id].entry_point).startswith(("gymnasium.", "ale_py."))


def require(env: str, library: str, command: str) -> None:
    if not importlib.util.find_spec(library):
        error = MissingLibrary(
            f"{env} needs {library}, which is not installed.", f"Run `{command}`."
        )
        error.command = command
        raise error


def require_simulator(env_id: str) -> None:
    entry_point = str(_registry()[env_id].entry_point)
    for package, (library, command) in SIMULATORS.items():
        if entry_point.startswith(package):
            require(env_id, library, command)


def env_need(name: str) -> Need | None:
    """What it takes to play the env that a checkpoint names, before any --import."""
    try:
        require_simulator(resolve(name, name).id)
    except MissingLibrary as error:
        return Need(error.command, error.cause)
    except (UnknownEnv, ImportError):
        return Need("--env NAME or --import FILE", f"no installed env is named {name!r}")
    return None


def resolve(name: str, trained_on: str | None = None) -> EnvId:
    if bare(name.strip()) not in _registry() and is_atari(name.strip()):
        require(name, *SIMULATORS["ale_py"])
        register_atari()
    name = bare(name.strip())
    registry = _registry()
    ids = {env_id.lower(): env_id for env_id in registry}
    if name in registry:
        return EnvId(name)
    if exact := ids.get(name.lower()) or ids.get(f"ale/{name.lower()}"):
        return EnvId(exact)
    if versioned := VERSIONED.fullmatch(name):
        if successor := _latest(versioned[1], ids, after=int(versioned[2])):
            return EnvId(successor, replaces=name)
    else:
        saved = trained_on and VERSIONED.fullmatch(trained_on)
        if saved and not ATARI_VARIANT.search(name) and family(saved[0]) == family(name):
            try:
                own = resolve(saved[0])
                return EnvId(own.id, short=True, replaces=own.replaces)
            except UnknownEnv:
                pass
        squeezed = re.sub(r"[_ ]", "", name)
        if (
            latest := _latest(f"ALE/{squeezed}", ids)
            or _latest(name, ids)
            or _latest(squeezed, ids)
        ):
            return EnvId(latest, short=True)
    atari = "" if _games() else f" For an Atari game, run `{SIMULATORS['ale_py'][1]}`."
    raise UnknownEnv(
        f"There is no env named {name!r}.{_near_matches(name)}",
        "Give --env a Gymnasium id or module:Class, or --import the file that registers this name."
        + atari,
    )


def _latest(stem: str, ids: dict[str, str], after: int = -1) -> str | None:
    versions = {}
    for lowered, env_id in ids.items():
        match = VERSIONED.fullmatch(lowered)
        if match and match[1] == stem.lower():
            versions[int(match[2])] = env_id
    return versions[max(versions)] if versions and max(versions) > after else None


def _near_matches(name: str) -> str:
    families: dict[str, list[str]] = {}
    for env_id in (*_registry(), *_games().values()):
        families.setdefault(family(env_id), []).append(env_id)
    close = difflib.get_close_matches(family(name), families, n=3, cutoff=0.65)
    best = [
        max(families[key], key=lambda i: (i.startswith("ALE/"), "/" not in i, i)) for key in close
    ]
    return f" Near matches: {', '.join(best)}." if best else ""
