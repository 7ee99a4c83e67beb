"""Loading a model with llama-server and with transformers, from a warm page cache."""

import struct
import time

from engines.host import EngineHost
from engines.web import request
from harness import BUILD, GIB, LIBRARY

from .probes import PATIENCE, best, machine, probe
from .table import Table

STOPWATCH = BUILD / "tests/bench/libstopwatch.so"


def load_llama(host, model, **settings):
    """From the start of the process until it is healthy."""

    def healthy():
        assert server.alive, f"llama-server ended with {server.returncode}: {server.stderr[-500:]}"
        try:
            return request(server.address, "/health")[0] == 200
        except (FileNotFoundError, ConnectionError):
            return False

    start = time.monotonic()
    server = host.llama_server(model=model, **settings)
    while not healthy():  # the harness's own waits look too seldom to time anything
        assert time.monotonic() - start < PATIENCE, "llama-server did not become healthy"
        time.sleep(0.002)
    return server, time.monotonic() - start


def load_transformers(host, model, **settings):
    """from_pretrained().to("cuda"), without the imports."""
    worker = host.torch_worker(model, **settings)
    return worker, worker.begin("timing.load", "to").result(PATIENCE)


def measure(options, title, load, model, files):
    def once(host, preloads=(LIBRARY,), **settings):
        total = host.root / "stopwatch"
        total.unlink(missing_ok=True)
        chain = ":".join(map(str, (STOPWATCH, *preloads)))
        variables = {"LD_PRELOAD": chain, "STOPWATCH_FILE": total}
        process, seconds = load(host, model, env=variables, **settings)
        process.kill()
        return {"seconds": seconds, "uploads": struct.unpack("d", total.read_bytes())[0]}

    def alone(**settings):
        with machine(options, EngineHost) as host:
            host.start_keeper()
            return once(host, **settings)

    def read(host):
        return {"seconds": sum(probe(host, "read", f, preloads=())["seconds"] for f in files)}

    with machine(options) as host:
        read(host)  # warms the page cache
    times = best(options, plain=lambda: alone(preloads=()), first=alone)
    with machine(options, EngineHost) as host:
        host.wait_settled(load(host, model, verify="file")[0])
        times |= best(
            options,
            read=lambda: read(host),
            content=lambda: once(host),
            file=lambda: once(host, verify="file"),
        )
    plain, first, reading, content, file = times.values()
    size = sum(path.stat().st_size for path in files)
    table = Table(f"{title}, {size / GIB:.2f} GiB")
    table.ratio("first process, against a plain load", plain["seconds"], first["seconds"], 1.1)
    table.ratio("replica, against a plain load", plain["seconds"], content["seconds"])
    table.ratio("VERIFY=file, against a plain load", plain["seconds"], file["seconds"])
    table.ratio("replica's uploads, against plain ones", plain["uploads"], content["uploads"], 0.4)
    table.ratio("  against one thread reading", reading["seconds"], content["uploads"], 0.7)
    table.ratio("  with VERIFY=file", reading["seconds"], file["uploads"], 0.1)


def engines(options):
    for model in options.models:
        if model.is_dir():
            files = sorted(model.glob("*.safetensors"))
            assert files, f"{model} has no .safetensors file"
            measure(options, "transformers, the load alone", load_transformers, model, files)
        else:
            measure(options, "llama-server, from start to healthy", load_llama, model, [model])
