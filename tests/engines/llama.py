"""The test's handle of a llama-server."""

import re

from harness import MIB, wait_until
from harness.process import Process
from harness.waiting import PATIENCE

from .web import request


class LlamaServer(Process):
    address = None

    def wait_healthy(self):
        def healthy():
            assert self.alive, f"{self} ended with {self.returncode}"
            try:
                return request(self.address, "/health")[0] == 200
            except (FileNotFoundError, ConnectionError):
                return False

        wait_until(healthy, f"{self} to load its model", PATIENCE)
        return self

    def complete(self, prompt_tokens, new_tokens=8):
        """Returns the tokens that greedy decoding adds. On the simulator they mean nothing."""
        prompt = [3 + position * 7 % 500 for position in range(prompt_tokens)]
        options = {"temperature": 0, "ignore_eos": True, "return_tokens": True}
        body = {"prompt": prompt, "n_predict": new_tokens, "cache_prompt": False} | options
        status, answer = request(self.address, "/completion", body)
        assert status == 200, answer
        assert answer["tokens_evaluated"] == prompt_tokens
        assert len(answer["tokens"]) == new_tokens
        return answer["tokens"]

    @property
    def all_layers_on_gpu(self):
        on_gpu, total = re.findall(r"offloaded (\d+)/(\d+) layers to GPU", self.stderr)[-1]
        return on_gpu == total

    def buffer_size(self, kind):
        """The bytes on the GPU that its log gives for "model", "KV" or "compute"."""
        return int(float(re.findall(rf"CUDA0 +{kind} buffer size = +(\S+)", self.stderr)[-1]) * MIB)
