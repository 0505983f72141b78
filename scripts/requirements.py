"""What setup.cfg requires, for the checks that install it in other ways than pip would."""

import configparser
import re
from pathlib import Path

SETUP = configparser.ConfigParser()
SETUP.read(Path(__file__).resolve().parents[1] / "setup.cfg", encoding="utf-8")


def plain_install() -> list[str]:
    return SETUP["options"]["install_requires"].strip().splitlines()


def added_by(*extras: str) -> list[str]:
    """With the extras that they name in turn spelled out."""
    lines = []
    for extra in extras:
        for line in SETUP["options.extras_require"][extra].strip().splitlines():
            own = re.fullmatch(r"rleval\[(.*)\]", line)
            lines += added_by(*own[1].split(",")) if own else [line]
    return lines
