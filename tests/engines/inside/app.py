"""A web application of the usual kind: each worker loads the model when it imports this."""

import json
import os
import sys
from types import SimpleNamespace

from .model import by_to, forward, same_bytes, stored_parameters

session = SimpleNamespace(model=by_to())
print(f"worker {os.getpid()} has loaded", file=sys.stderr, flush=True)


def application(environment, start_response):
    # Only last rows: eight whole models read back at once could outlast gunicorn's 30 s.
    rows = [(name, p[-1:], stored[-1:]) for name, p, stored in stored_parameters(session.model)]
    answer = {
        "pid": os.getpid(),
        "logits": forward(session, lengths=[7]),
        "wrong": [name for name, *pair in rows if not same_bytes(*pair)],
    }
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(answer).encode()]
