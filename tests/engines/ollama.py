"""The test's handle of an Ollama daemon."""

import functools
import hashlib
import re

from harness import wait_until
from harness.process import Process
from harness.waiting import PATIENCE

from .web import request


@functools.cache
def sha256_of(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class OllamaDaemon(Process):
    store = None

    @functools.cached_property
    def port(self):
        return int(re.search(r":(\d+) \(", self.wait_line("Listening on", PATIENCE))[1])

    def ask(self, path, body=None):
        status, answer = request(self.port, path, body and body | {"stream": False})
        assert status == 200, answer
        return answer

    def create(self, name, gguf):
        """As `ollama create`, but the blob is a link instead of a copy."""
        self.ask("/api/version")  # it prunes its store before it answers
        blob = self.store / "blobs" / f"sha256-{sha256_of(gguf)}"
        if not blob.exists():
            blob.symlink_to(gguf.resolve())
        self.ask("/api/create", {"model": name, "files": {gguf.name: f"sha256:{sha256_of(gguf)}"}})
        return self

    def generate(self, name, keep_alive="1h", **options):
        """Returns how many layers the model has on the GPU."""
        options = {"num_ctx": 1024, "num_predict": 2, "temperature": 0} | options
        body = {"model": name, "prompt": "a b c", "raw": True, "options": options}
        assert self.ask("/api/generate", body | {"keep_alive": keep_alive})["done"]
        return int(re.findall(r"offloaded (\d+)/\d+ layers to GPU", self.stderr)[-1])

    def wait_unloads(self, count):
        """Waits for that many in all. Returns whether each saw its memory come back in time."""

        def outcomes():
            found = re.findall(r"free memory converged|didn't recover within timeout", self.stderr)
            return len(found) >= count and found

        found = wait_until(outcomes, f"{self} to unload {count} times", PATIENCE)
        return all("converged" in outcome for outcome in found)
