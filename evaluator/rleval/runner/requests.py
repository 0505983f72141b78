"""A method call that travels to another process, with its arguments and reply checked by mypy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

Server = TypeVar("Server")
Reply = TypeVar("Reply")
Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Request(Generic[Server, Reply]):
    method: Callable[..., Reply]
    args: tuple[Any, ...]

    def answer(self, server: Server) -> Reply:
        return self.method(server, *self.args)


def request(
    method: Callable[Concatenate[Server, Arguments], Reply],
    *args: Arguments.args,
    **_: Arguments.kwargs,
) -> Request[Server, Reply]:
    """For example `request(Worker.build, run)`. Give the arguments by position."""
    return Request(method, args)
