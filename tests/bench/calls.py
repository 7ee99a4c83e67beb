"""What weightpool adds to the calls of a serving process, and to the start of any other."""

from harness import LIBRARY

from .probes import SINK, best, machine, probe
from .table import Table

# The probe's name for it, ours, and the nanoseconds that weightpool may add.
CALLS = [
    ("launch", "launch, 4 pointers", 15),
    ("launch_2_threads", "launch, 4 pointers, 2 threads", 15),
    ("launch_structure", "launch, 4 pointers in a struct of 64 bytes", 20),
    ("launch_4_kib", "launch, 4 KiB of arguments", 150),
    ("replay", "graph replay, 1,000 nodes", 20),
    ("pointer", "cuPointerGetAttribute on weights", 30),
    ("copy_to_small", "256 bytes from the host to a small allocation", 30),
    ("copy_to_large", "256 bytes from the host to a large allocation", 30),
    ("copy_within", "256 bytes from shared weights", 30),
    ("allocate_few_live", "small allocate and free, few live", 30),
    ("allocate", "small allocate and free, 10,000 live", 30),
]
# These need the sink in PyTorch's place.
TENSOR_CALLS = [
    ("tensor", "PyTorch's report of a tensor", 30),
    ("launch_tensors", "launch, 4 pointers, 2 in front of weights", 20),
]


def calls_with(options, *preloads):
    with machine(options) as host:
        return probe(host, "calls", preloads=preloads)


def hooks(options):
    times = best(
        options,
        bare=lambda: calls_with(options, SINK),
        ours=lambda: calls_with(options, LIBRARY, SINK),
    )
    bare, ours = times["bare"], times["ours"]
    table = Table("The hooks alone, in front of a driver call that does nothing")
    for name, what, limit in CALLS + TENSOR_CALLS:
        table.added(what, bare.get(name), ours.get(name), "ns", limit, digits=1)
    for name in ("locks", "allocations", "system_calls"):
        what = f"{name.replace('_', ' ')} in 30,000 launches"
        if name in ours:
            table.amount(what, bare[name], ours[name], limit=0)
        else:
            table.absent(what, "needs seccomp")


def calls(options):
    failures = set()

    def with_peer():
        try:
            return calls_with(options, options.peer) if options.peer and not failures else {}
        except AssertionError as error:
            failures.add(str(error))
            return {}

    times = best(
        options,
        bare=lambda: calls_with(options),
        ours=lambda: calls_with(options, LIBRARY),
        peer=with_peer,
    )
    table = Table("Whole calls, with the driver's own variation", peer=peer_name(options))
    for name, what, _ in CALLS:
        bare, ours, peer = (times[who].get(name) for who in ("bare", "ours", "peer"))
        table.added(what, bare, ours, "ns", peer=peer)
    for failure in failures:
        print(f"\nWith {options.peer}, {failure}")


def peer_name(options):
    return options.peer and options.peer.name


def start(options):
    with machine(options) as host:
        times = best(
            options,
            ours=lambda: probe(host, "start", LIBRARY, preloads=()),
            peer=lambda: probe(host, "start", options.peer, preloads=()) if options.peer else {},
        )
    bare, ours = (1000 * times["ours"][name] for name in ("bare", "preloaded"))
    theirs = times["peer"]
    peer = bare + 1000 * (theirs["preloaded"] - theirs["bare"]) if theirs else None
    table = Table("A process without CUDA", peer=peer_name(options))
    table.added("/bin/true, from start to end", bare, ours, "ms", 0.3, peer, digits=2)
