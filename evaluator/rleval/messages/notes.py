"""What one step of a command has to tell the user, before there is a result to put it in."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """Becomes a finding of the result, once however many workers report it."""

    code: str
    message: str
    #: Whether this case puts nothing in doubt, although its code can.
    harmless: bool = False
