"""The one rule for writing: rleval replaces only an empty file, or one that it wrote and that
nobody has changed since. JSON and XML carry their own checksum. `WrittenFiles` has the others."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rleval.messages.errors import BadInput
from rleval.system.files import refuse_if_open, write_atomically

CHECKSUM = "checksum"
XML_SEAL = re.compile(rb"<!-- checksum (\w+) -->\n\Z")
#: The endings that promise another program a format.
ENDINGS = (
    *(".json", ".xml", ".csv", ".tsv", ".md", ".tex", ".html", ".htm", ".yaml", ".yml", ".toml"),
    *(".onnx", ".pt", ".pth", ".pkl", ".npz", ".npy", ".parquet", ".xlsx", ".xls", ".docx"),
    *(".pdf", ".png", ".svg", ".jpg", ".zip", ".gz", ".py", ".c", ".h", ".ipynb"),
)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()  # git changes line ends


def sealed_json(fields: Mapping[str, Any]) -> dict[str, Any]:
    content = {key: value for key, value in fields.items() if key != CHECKSUM}
    return content | {CHECKSUM: _digest(json.dumps(content).encode())[:16]}


def sealed_xml(data: bytes) -> bytes:
    return data + f"<!-- checksum {_digest(data)[:16]} -->\n".encode()


def own_json(path: Path, mark: str) -> dict[str, Any] | None:
    """The fields of a file that has the key `mark`, if it is as rleval wrote it."""
    try:
        data = path.read_bytes()
        fields = json.loads(data)
    except (OSError, ValueError, RecursionError):
        return None
    if not (isinstance(fields, dict) and mark in fields):
        return None
    if CHECKSUM in fields:
        return fields if fields == sealed_json(fields) else None
    # Earlier releases wrote no checksum, so only their layout shows that a file is untouched.
    as_written = json.dumps(fields, indent=1).encode() + b"\n"
    return fields if _digest(data) == _digest(as_written) else None


def is_own_xml(path: Path) -> bool:
    data = path.read_bytes().replace(b"\r\n", b"\n")
    return data == sealed_xml(XML_SEAL.sub(b"", data))


def holds_data(path: Path) -> bool:
    """A device or a pipe holds none."""
    return path.is_file() and path.stat().st_size > 0


def not_own(path: Path) -> BadInput:
    return BadInput(
        f"{path} would be replaced, and rleval did not write it as it is now.",
        "Move it away or delete it, or write to another place.",
    )


def partial_name(path: Path) -> Path:
    """Where unfinished work goes, so that finished work stays."""
    return path.with_name(f"{path.stem}.partial{path.suffix}")


def check_ending(path: Path, flag: str, ending: str) -> None:
    """`ending` is empty for a folder."""
    given = path.suffix.lower()
    if given == ending or given not in ENDINGS or path.is_dir():
        return
    what = ending[1:].upper() or "a folder"
    fix = f"Give {path.with_suffix(ending)}."
    other = {".csv": "csv", ".md": "markdown", ".tex": "latex", ".html": "html"}.get(given)
    if other and flag == "--out" and ending:
        fix += f" For {other}, end the command with `--format {other} > {path}`."
    raise BadInput(f"{flag} writes {what}, and the name {path.name} says otherwise.", fix)


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[None]:
    """No other command may write this meanwhile. The lock is the system's, so a crash frees it."""
    from filelock import FileLock, Timeout

    if path.exists() and not (path.is_file() or path.is_dir()):
        yield
        return
    full = path.resolve()
    file = full.parent / f".rleval-{_digest(full.name.encode(errors='replace'))[:12]}.lock"
    lock = FileLock(file, timeout=0)
    try:
        if full.parent.is_dir():
            lock.acquire()
    except Timeout:
        raise BadInput(
            f"Another command is writing {path}.", "Wait for it to end, or give another name."
        ) from None
    except OSError:
        pass  # the check of the file itself says why it cannot be written
    try:
        yield
    finally:
        if lock.is_locked:
            with contextlib.suppress(OSError):
                file.unlink()
            lock.release()


class WrittenFiles:
    """The checksums of the files that rleval wrote in one folder, kept in a hidden file there."""

    def __init__(self, folder: Path, name: str = ".rleval-files") -> None:
        self.folder = folder
        self._file = folder / name
        self._digests: dict[str, list[str]] = {}
        with contextlib.suppress(OSError, ValueError, AttributeError):
            saved = json.loads(self._file.read_bytes())
            self._digests = {k: list(v) for k, v in saved.items() if Path(k).name == k}

    @property
    def exists(self) -> bool:
        return self._file.exists()

    @property
    def names(self) -> list[str]:
        return list(self._digests)

    def check(self, names: Iterable[str]) -> None:
        """Refuse unless all of these may be replaced."""
        for file in (self.folder / name for name in names):
            if holds_data(file) and _of_file(file) not in self._digests.get(file.name, ()):
                raise not_own(file)
            refuse_if_open([file])

    def note(self, names: Iterable[str]) -> None:
        """These files are rleval's, as they are now."""
        for name in names:
            self._digests.pop(name, None)
            if (self.folder / name).is_file():
                self._digests[name] = [_of_file(self.folder / name)]
        self._save()

    def write(self, contents: Mapping[str, str | bytes], remove: Iterable[str] = ()) -> None:
        files = {k: v.encode() if isinstance(v, str) else v for k, v in contents.items()}
        gone = [name for name in remove if name not in files]
        self.check([*files, *gone])
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():  # after a kill, each file may be either version
            self._digests.setdefault(name, []).append(_digest(data))
        self._save()
        for name, data in files.items():
            write_atomically(self.folder / name, data)
        for name in gone:
            (self.folder / name).unlink(missing_ok=True)
        self.note([*files, *gone])

    def _save(self) -> None:
        write_atomically(self._file, json.dumps(self._digests, indent=1) + "\n")


def _of_file(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as opened:
        for line in opened:
            digest.update(line.replace(b"\r\n", b"\n"))
    return digest.hexdigest()
