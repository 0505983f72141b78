"""Whole commands with their workers in this process, which saves importing torch and Ray anew."""

import copy

from rleval.messages.errors import RlevalError
from rleval.runner import groups
from rleval.runner.child import PENDING


class InlineChild:
    is_busy = False

    def __init__(self, cls, args):
        self._served, self._pending = cls(*args), PENDING

    def send(self, request):
        self._pending = request

    def receive(self, timeout):
        request, self._pending = self._pending, PENDING
        reply = self._served.handle(request)
        if isinstance(reply, RlevalError):
            raise reply
        return copy.deepcopy(reply)


def use_inline_workers(monkeypatch):
    monkeypatch.setattr(groups.Workspace, "spawn", lambda _, cls, args, env: InlineChild(cls, args))
