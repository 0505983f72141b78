"""Keep passwords and the user's name out of files that are made for sharing."""

import functools
import hashlib
import re
from pathlib import Path
from typing import Any

_WORDS = (
    "(?:api|access|secret|private|licen[cs]e|auth|account)_?key(?:_id)?|secret|"
    "(?:access|auth|api)?token|passw(?:or)?d|passphrase|pwd|credential|authorization|auth|cookie"
)
SECRET_KEY = re.compile(rf"(?:.*_)?(?:{_WORDS})s?_?\d*")
#: In language envs, these are words of a vocabulary, or counts of them.
HARMLESS_KEY = re.compile(r"(?:.*_)?(?:pad|[be]os|start|end|stop|unk|mask|cls|sep)_token|.*tokens")
#: These are as often no secret, as in `obs_key` or `second_pass`. Their value decides.
DOUBTFUL_KEY = re.compile(r"(?:.*_)?(?:key|sig|signature|webhook(?:_url)?)")
SHORT_KEY = re.compile(r"(?:.*_)?(?:pass|pw)")
PLAIN_NAME = re.compile(r".{0,7}|[a-z]+(?:[_./][a-z]+|_?\d{1,2})*")
#: A URL's user and password, which may hold a slash. Or the same without a scheme, as for ssh.
CREDENTIALS = re.compile(
    r"(?<=://)(?:[^/\s?#<]+|[\w.%-]*:(?!\d+/)[^\s@<]+)(?=@)|(?<!\S)[\w.-]+:[^\s@</]+(?=@\w)"
)
#: A key and its value, as in a URL's query, a command line, JSON text or an HTTP header.
ASSIGNED = [
    re.compile(r"(?<![\w-])([\w-]+)=([^\s&;,'\"<=?]+)"),
    re.compile(r"(?<!\S)--([\w-]+) +([^\s<-]\S*)"),
    re.compile(r'"([\w-]+)": *"([^"<]+)(?=")'),
    re.compile(r"(?i)\b(authorization|x-[\w-]+): *((?:bearer |basic )?[^\s<'\"]+)"),
]
MARKER = re.compile(r"<secret [0-9a-f]{4}>")
#: A shorter value would be found in text that has nothing to do with it.
SHORTEST_TRACKED = 6
#: The secrets that this process has met. An env's own error message may repeat one.
_met: set[str] = set()


def is_secret(key: Any, value: Any) -> bool:
    if value is None or isinstance(value, bool) or not isinstance(key, str):
        return False
    if isinstance(value, str) and not value:
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", key).lower()
    if SECRET_KEY.fullmatch(words):
        return not HARMLESS_KEY.fullmatch(words)
    if not isinstance(value, str):
        return False
    is_doubtful = DOUBTFUL_KEY.fullmatch(words) and not PLAIN_NAME.fullmatch(value)
    return bool(is_doubtful or SHORT_KEY.fullmatch(words))


@functools.cache
def slow_digest(text: str) -> str:
    """Slow, so that guessing a password from it is slow too."""
    return hashlib.pbkdf2_hmac("sha256", text.encode(errors="replace"), b"rleval", 100_000).hex()


def _marker(secret: Any) -> str:
    """Its four digits show that a secret has changed, and are too few to tell what it is."""
    if isinstance(secret, str) and MARKER.fullmatch(secret):
        return secret
    _track(secret)
    return f"<secret {slow_digest(str(secret))[:4]}>"


def _track(secret: Any) -> None:
    if isinstance(secret, dict | list):
        for part in secret.values() if isinstance(secret, dict) else secret:
            _track(part)
    elif len(text := str(secret)) >= SHORTEST_TRACKED:
        _met.add(text)


def shareable(value: Any) -> Any:
    """JSON values with a marker for each secret, and `~` for the home folder."""
    if isinstance(value, dict):
        return {k: _marker(v) if is_secret(k, v) else shareable(v) for k, v in value.items()}
    if isinstance(value, list):
        flags = [
            item if isinstance(item, str) and re.fullmatch(r"--[\w-]+", item) else None
            for item in value
        ]
        return [
            _marker(item) if is_secret(before, item) and not own else shareable(item)
            for before, own, item in zip([None, *flags], flags, value, strict=False)
        ]
    return _with_tilde(_without_credentials(value)) if isinstance(value, str) else value


def _without_credentials(text: str) -> str:
    def assigned(match: re.Match[str]) -> str:
        lead = match[0].removesuffix(match[2])
        return lead + _marker(match[2]) if is_secret(*match.groups()) else match[0]

    text = CREDENTIALS.sub(lambda match: _marker(match[0]), text)
    for pattern in ASSIGNED:
        text = pattern.sub(assigned, text)
    return text


def without_secrets(message: str) -> str:
    """For text from other code, which may quote a secret without its key."""
    for secret in sorted(_met, key=len, reverse=True):
        message = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", _marker(secret), message)
    return _without_credentials(message)


def _with_tilde(text: str) -> str:
    home = Path("~").expanduser()
    if len(home.parts) < 2:
        return text
    spellings = "|".join(map(re.escape, {str(home), home.as_posix(), repr(str(home))[1:-1]}))
    return re.sub(rf"(?<![\w.-])(?:{spellings})(?![\w-]|\.\w)", "~", text)


def with_home(value: Any) -> Any:
    """Undoes the `~` of `shareable`, for settings that go to an env."""
    if isinstance(value, dict):
        return {key: with_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_home, value))
    if isinstance(value, str):
        return re.sub(r"(?:^|(?<=[\s=:/]))~(?=[/\\])", lambda _: str(Path.home()), value)
    return value
