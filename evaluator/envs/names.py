"""Turn an env name as people type it into a Gymnasium id."""

import difflib
import re
from dataclasses import dataclass

import ale_py
import gymnasium as gym

from evaluator.errors import BadInput

VERSIONED = re.compile(r"(.+)-v(\d+)")
ATARI_VARIANT = re.compile(r"NoFrameskip|Deterministic")


class UnknownEnv(BadInput):
    pass


@dataclass(frozen=True)
class EnvId:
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


def is_atari(env_id: str) -> bool:
    return "ale_py" in str(gym.registry[env_id].entry_point)


def resolve(name: str, trained_on: str | None = None) -> EnvId:
    gym.register_envs(ale_py)
    name = bare(name.strip())
    ids = {env_id.lower(): env_id for env_id in gym.registry}
    if name in gym.registry:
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
    raise UnknownEnv(
        f"There is no env named {name!r}.{_near_matches(name)}\n"
        "Give --env a Gymnasium id or module:Class, or --import the file that registers this name."
    )


def _latest(stem: str, ids: dict[str, str], after: int = -1) -> str | None:
    versions = {
        int(match[2]): env_id
        for lowered, env_id in ids.items()
        if (match := VERSIONED.fullmatch(lowered)) and match[1] == stem.lower()
    }
    return versions[max(versions)] if versions and max(versions) > after else None


def _near_matches(name: str) -> str:
    families: dict[str, list[str]] = {}
    for env_id in gym.registry:
        families.setdefault(family(env_id), []).append(env_id)
    close = difflib.get_close_matches(family(name), families, n=3, cutoff=0.65)
    best = [
        max(families[key], key=lambda i: (i.startswith("ALE/"), "/" not in i, i)) for key in close
    ]
    return f" Near matches: {', '.join(best)}." if best else ""
