"""The test's handle of a llama-server."""

import re
from dataclasses import dataclass

from harness import MIB
from harness.process import Process

from .web import request, wait_answering


def made_up_prompt(length):
    return [3 + position * 7 % 500 for position in range(length)]


@dataclass
class Answer:
    text: str
    tokens: list
    # For each token: the likeliest candidates in its place, and their log-probabilities.
    candidates: list


class LlamaServer(Process):
    address = None

    def wait_healthy(self):
        return wait_answering(self, "/health")

    def _ask(self, path, body):
        status, answer = request(self.address, path, body)
        assert status == 200, answer
        return answer

    def tokenize(self, text):
        return self._ask("/tokenize", {"content": text})["tokens"]

    def answer(self, prompt, new_tokens, candidates=0):
        """Continues a list of tokens by greedy decoding."""
        options = {"temperature": 0, "ignore_eos": True, "return_tokens": True}
        options |= {"n_predict": new_tokens, "n_probs": candidates, "cache_prompt": False}
        answer = self._ask("/completion", {"prompt": prompt} | options)
        assert answer["tokens_evaluated"] == len(prompt)
        assert len(answer["tokens"]) == new_tokens
        ranked = [step["top_logprobs"] for step in answer.get("completion_probabilities", [])]
        steps = [{entry["id"]: entry["logprob"] for entry in step} for step in ranked]
        return Answer(answer["content"], answer["tokens"], steps)

    def complete(self, prompt_tokens, new_tokens=8):
        """Returns the new tokens. They mean nothing unless the simulator executes kernels."""
        return self.answer(made_up_prompt(prompt_tokens), new_tokens).tokens

    @property
    def all_layers_on_gpu(self):
        on_gpu, total = re.findall(r"offloaded (\d+)/(\d+) layers to GPU", self.stderr)[-1]
        return on_gpu == total

    def buffer_size(self, kind):
        """The bytes on the GPU that its log gives for "model", "KV" or "compute"."""
        return int(float(re.findall(rf"CUDA0 +{kind} buffer size = +(\S+)", self.stderr)[-1]) * MIB)
