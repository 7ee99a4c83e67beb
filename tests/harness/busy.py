"""For `worker.run`: a thread that keeps a GPU busy."""

import threading


def work_in_steps(gpu, seconds, device=None):
    """Keeps a GPU busy from now on, with a synchronise after each step."""
    context = gpu.get("cuDevicePrimaryCtxRetain", gpu.device if device is None else device)
    gpu.call("cuCtxPushCurrent_v2", context)
    before, gpu.context = gpu.context, context
    stream, flag = gpu.stream(), gpu.allocate_pinned(8)
    function, gpu.context = gpu.function("spin"), before
    gpu.get("cuCtxPopCurrent_v2")
    arguments = gpu.keep(gpu.keep(flag.to_bytes(8, "little")).to_bytes(8, "little"))
    running = threading.Event()

    def work():
        gpu.call("cuCtxSetCurrent", context)
        while True:
            gpu.poke(flag, 0)
            gpu.call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, None)
            running.set()
            threading.Timer(seconds, gpu.poke, (flag, 1)).start()
            gpu.synchronize(stream)

    threading.Thread(target=work, daemon=True).start()
    running.wait()
