"""A web application of the usual kind: each worker loads the model when it imports this."""

import json
import os
import sys
from types import SimpleNamespace

from .model import by_to, forward, wrong_parameters

session = SimpleNamespace(model=by_to())
print(f"worker {os.getpid()} has loaded", file=sys.stderr, flush=True)


def application(environment, start_response):
    answer = {"pid": os.getpid(), "logits": forward(session), "wrong": wrong_parameters(session)}
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(answer).encode()]
