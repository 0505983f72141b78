"""Save a result by the rule for writing."""

from pathlib import Path

from rleval.system.files import write_atomically
from rleval.system.own_files import holds_data, not_own, own_json, partial_name


def earlier_status(path: Path) -> str | None:
    """That of the result which `path` holds. Refuses a file that may not be replaced."""
    if not holds_data(path):
        return None
    if (fields := own_json(path, "schema")) is None:
        raise not_own(path)
    return str(fields.get("status"))


def check_replaceable(path: Path) -> None:
    if earlier_status(path) == "complete":
        earlier_status(partial_name(path))


def save_text(text: str, path: Path, is_complete: bool) -> Path:
    """Returns where it went: an unfinished result goes beside a complete one."""
    beside = partial_name(path)
    if earlier_status(path) == "complete" and not is_complete:
        earlier_status(path := beside)
    write_atomically(path, text)
    if is_complete and (own_json(beside, "schema") or {}).get("status") == "partial":
        beside.unlink()
    return path
