"""The child's side of the pipe: build one object, then call its `handle` for each request."""

import os
import pickle
import sys
import time
import traceback
from typing import Any

from rleval.messages.errors import SEE_TRACEBACK, RlevalError, RunFailed, summarize
from rleval.system.installation import missing_library
from rleval.system.quick_import import without_collecting


def serve() -> None:
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    # Whatever an env or a library prints or reads must stay out of the pipes.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    paths, greeting = pickle.load(requests)
    sys.path += [path for path in paths if path not in sys.path]
    with without_collecting():
        cls, args = pickle.loads(greeting)  # only now can its modules be found
    served = cls(*args)
    while True:
        try:
            number, request = pickle.load(requests)
        except EOFError:
            time.sleep(60)  # stay findable, with any descendants, until the janitor comes
            return
        reply: Any
        try:
            reply = served.handle(request)
        except RlevalError as error:
            reply = error
        except Exception as error:
            unexpected = RunFailed(summarize(error), SEE_TRACEBACK)
            reply = missing_library(error) or unexpected
            reply.details = traceback.format_exc()
        pickle.dump((number, reply), replies)
        replies.flush()


if __name__ == "__main__":
    serve()
