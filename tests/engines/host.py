"""A test's machine that starts engines too."""

from harness import wait_until
from harness.host import Host
from harness.waiting import PATIENCE

from .llama import LlamaServer
from .ollama import OllamaDaemon
from .paths import GGUF, LLAMA_SERVER, OLLAMA, ONNX_PYTHON, TORCH_PYTHON, TORCH_TWINS
from .pytorch import TorchWorker

# An engine must not take its behaviour from the shell that runs the tests.
TORCH_VARIABLES = {
    "HF_DEACTIVATE_ASYNC_LOAD": None,
    "PYTORCH_ALLOC_CONF": None,
    "PYTORCH_CUDA_ALLOC_CONF": None,
    "HF_HUB_OFFLINE": 1,
    "HF_HUB_DISABLE_PROGRESS_BARS": 1,
    "OMP_NUM_THREADS": 1,
}
CUDA_13 = {"CUSIM_RUNTIME": 13}
OLLAMA_VARIABLES = CUDA_13 | {"OLLAMA_HOST": "127.0.0.1:0", "OLLAMA_NO_CLOUD": 1, "OLLAMA_DEBUG": 1}


class EngineHost(Host):
    def _start_engine(self, kind, name, command, **options):
        assert command[0].exists(), f"{command[0]} is missing: run make test-engines"
        return self._start(kind, name, command, stand_ins=True, **options)

    def _torch_variables(self, model, env):
        ours = {"MODEL_FOLDER": model, "TORCH_TWINS": None if self.real_gpu else TORCH_TWINS}
        return TORCH_VARIABLES | ours | (env or {})

    def llama_server(self, *flags, model=GGUF, **options):
        """Starts one with default flags but for its model, its address and those given."""
        address = self.root / f"llama-{len(self._processes)}.sock"
        command = [LLAMA_SERVER, "--model", model, "--host", address, *flags]
        server = self._start_engine(LlamaServer, "llama-server", command, **options)
        server.address = address
        return server

    def ollama(self, *, own_runner=False, **options):
        """Starts a daemon. With `own_runner` it runs models itself, and not through llama.cpp."""
        store = self.root / "ollama-models"
        variables = OLLAMA_VARIABLES | {
            "HOME": self.root,
            "OLLAMA_MODELS": store,
            "OLLAMA_NEW_ENGINE": int(own_runner),
        }
        command = [OLLAMA, "serve"]
        daemon = self._start_engine(OllamaDaemon, "ollama", command, env=variables, **options)
        daemon.store = store
        return daemon

    def torch_worker(self, model, *, env=None, log_launches=False, **options):
        """Starts PyTorch with the model's folder on its command line. It loads nothing yet."""
        variables = self._torch_variables(model, env)
        if log_launches and not self.real_gpu:
            variables["CUSIM_LAUNCH_LOG"] = self.root / f"launches-{len(self._processes)}.jsonl"
        command = [TORCH_PYTHON, "-m", "engines.inside.serve", model]
        return self._start_engine(TorchWorker, "torch", command, env=variables, **options)

    def onnx_variables(self):
        (curand,) = ONNX_PYTHON.parents[1].glob("lib/*/site-packages/nvidia/cu13/lib")
        path = filter(None, [self.environment().get("LD_LIBRARY_PATH"), str(curand)])
        return CUDA_13 | {"LD_LIBRARY_PATH": ":".join(path), "ORT_DISABLE_TELEMETRY": 1}

    def onnx_worker(self, model, **options):
        """Starts ONNX Runtime with the model on its command line. It loads nothing yet."""
        variables = self.onnx_variables()
        command = [ONNX_PYTHON, "-m", "harness.serve", model]
        return self._start_engine(TorchWorker, "onnx", command, env=variables, **options)

    def torch_replicas(self, count, model, how="to", **options):
        """Workers that start together, load the model, and share it without being asked."""
        workers = [self.torch_worker(model, **options) for _ in range(count)]
        for call in [worker.begin("model.load", how) for worker in workers]:
            call.result(PATIENCE)
        for worker in workers:
            self.wait_settled(worker)
        return workers

    def gunicorn(self, model, *arguments, env=None, **options):
        command = [TORCH_PYTHON, "-m", "gunicorn", *arguments]
        variables = self._torch_variables(model, env)
        return self.spawn(*command, stand_ins=True, env=variables, **options)

    def wait_settled(self, process):
        """Waits until the process is ready and shares. Returns its row for the GPU."""

        def settled():
            assert process.alive, f"{process} ended"
            row = self.row(process)
            ready = row and row["state"] == "ready" and row["gpus"]
            return row["gpus"][0] if ready and row["gpus"][0]["shared_bytes"] else None

        return wait_until(settled, lambda: f"{process} to settle: {self.row(process)}", PATIENCE)

    def wait_used_at_most(self, size):
        """Only the simulator's figure is exact enough: an engine's context has no fixed size."""
        if not self.real_gpu:
            wait_until(
                lambda: self.used() <= size + self.card.tolerance,
                lambda: f"the GPU to hold {size >> 20} MiB at most, not {self.used() >> 20}",
            )
