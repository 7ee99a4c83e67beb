"""The test's handle of a PyTorch worker.

worker.do("model.load", "to")        calls load(session, "to") of inside/model.py
call = worker.begin("model.load")    the same, collected later with call.result()
worker.counters()                    it is a worker of the harness too
"""

from harness.waiting import PATIENCE
from harness.worker import Worker


class TorchWorker(Worker):
    def begin(self, step, *arguments, **keywords):
        module, function = step.split(".")
        location = ([], f"engines.inside.{module}", function)
        return self.send("main", "run", (location, *arguments), keywords)

    def do(self, step, *arguments, **keywords):
        return self.begin(step, *arguments, **keywords).result(PATIENCE)

    def verify_parameters(self):
        assert self.do("model.wrong_parameters") == [], f"{self} differs from the file"

    def share(self):
        """The part of the parameters' bytes that is mapped read-only, from 0 to 1."""
        placement = self.do("model.placement")
        return placement.shared / placement.total
