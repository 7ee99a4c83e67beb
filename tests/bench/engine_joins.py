"""How long a busy llama-server or PyTorch worker stalls while a replica joins it."""

import statistics
from types import SimpleNamespace

from engines.busy import serving
from engines.host import EngineHost
from harness import GIB, wait_until

from .probes import PATIENCE, best, machine
from .table import Table

ALLOWANCE = 20  # ms, beyond one step
USUAL_STEPS = 20
# An owner seals only once, so each round starts three engines.
MOST_ROUNDS = 2


class Llama:
    """A step is a request for one token. A newcomer joins from the start of its process."""

    name = "llama-server"

    def __init__(self, host, model):
        self.host, self.model = host, model

    def join(self, preload):
        return self.host.llama_server(model=self.model, preload=preload).wait_healthy()

    def step(self, server):
        server.complete(1, new_tokens=1)


class PyTorch:
    """A step is a forward pass of one token. A newcomer has done its imports before it joins."""

    name = "PyTorch worker"

    def __init__(self, host, model):
        self.waiting = [(on, host.torch_worker(model, preload=on)) for on in (True, False, True)]
        for call in [worker.begin("timing.import_model") for _, worker in self.waiting]:
            call.result(PATIENCE)

    def join(self, preload):
        has_preload, worker = self.waiting.pop(0)
        assert has_preload == preload
        worker.begin("model.load", "to").result(PATIENCE)
        return worker

    def step(self, worker):
        worker.do("model.forward", [1])


def one_round(options, kind, model):
    """In ms: the owner's usual step, and its longest gaps beside each newcomer."""

    def longest_gap(preload):
        with serving(lambda: engine.step(owner)) as gaps:
            newcomer = engine.join(preload)
            engine.step(newcomer)
        return newcomer, 1000 * max(gaps)

    with machine(options, EngineHost) as host:
        engine = kind(host, model)
        owner = engine.join(preload=True)
        engine.step(owner)
        weights = host.wait_settled(owner)["shared_bytes"]
        with serving(lambda: engine.step(owner)) as usual:
            wait_until(lambda: len(usual) >= USUAL_STEPS, "the owner to serve", PATIENCE)
        alone = host.used()
        # First, while the owner's weights are as writable as the replica will find them.
        outsider, control = longest_gap(preload=False)
        outsider.kill()
        host.wait_used_at_most(alone)
        replica, ours = longest_gap(preload=True)
        assert host.wait_settled(replica)["skipped_bytes"] > weights / 2, (
            "the replica did not share"
        )
    step = 1000 * statistics.median(usual)
    return {"step": step, "control": control, "ours": ours, "weights": weights}


def joins(options):
    rounds = SimpleNamespace(rounds=min(options.rounds, MOST_ROUNDS))
    for model in options.models:
        kind = PyTorch if model.is_dir() else Llama
        found = best(rounds, it=lambda k=kind, m=model: one_round(options, k, m))["it"]
        title = f"A replica of {found['weights'] / GIB:.2f} GiB joins a busy {kind.name}"
        table = Table(f"{title}, best of {rounds.rounds}", baseline="no preload")
        table.amount("the owner's usual step", None, found["step"], "ms", digits=1)
        limit = round(found["step"] + ALLOWANCE)
        what = "the longest gap between its steps"
        table.added(what, found["control"], found["ours"], "ms", limit, digits=1)
