"""Each RLlib connector calls inspect.stack() for its caller's frame. That searches the source of
every frame, which took a twentieth of the tests' time. Importing this gives it the frame alone."""

import inspect
import sys
from types import SimpleNamespace

from ray.rllib.connectors import connector_v2


def _stack():
    asking = sys._getframe(1)
    return [SimpleNamespace(frame=asking), SimpleNamespace(frame=asking.f_back)]


connector_v2.inspect = SimpleNamespace(**vars(inspect) | {"stack": _stack})
