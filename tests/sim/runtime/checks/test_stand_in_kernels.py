"""How the stand-in runtime gets an engine's kernels to the driver."""

import pytest
from stand_ins import call, launch, launches, ptx_image, register, start

INVALID_VALUE, INVALID_IMAGE, NO_KERNEL_IMAGE = 1, 200, 209
MAX_DYNAMIC_SHARED = 8  # cudaFuncAttribute


def kernel(name, padding=8):
    """Its pointer lies at the offset `padding`."""
    parameters = f".param .align 8 .b8 padding[{padding}],\n.param .u64 pointer"
    return f".visible .entry {name}(\n{parameters}\n)\n{{\nret;\n}}\n"


def pointer_offsets(host):
    return [[pointer["offset"] for pointer in line["pointers"]] for line in launches(host)]


def set_shared_limit(gpu, stub, size):
    return call("cudaFuncSetAttribute", stub, MAX_DYNAMIC_SHARED, size)


def launch_with_shared(gpu, stub, size):
    return launch(gpu, stub, 0, 0, shared=size)


@pytest.mark.parametrize("packed", [False, True])
def test_a_layout_comes_from_ptx_where_there_is_no_cubin(host, packed):
    worker = start(host)
    image = ptx_image(80, kernel("scale_more", 16) + kernel("scale", 24), packed)
    found, absent = worker.run(register, [image], "scale", "absent")
    assert worker.run(launch, found, 0, worker.allocate(8)) == 0
    assert pointer_offsets(host) == [[24]]
    assert worker.run(launch, absent) == NO_KERNEL_IMAGE
    assert "parameter layout of absent" in worker.stderr


@pytest.mark.parametrize(
    ("targets", "chosen"),
    [((50, 80, 75, 90), 80), ((120, 60, 75, 50), 75), ((120, 86, 90), 86)],
)
def test_the_ptx_nearest_to_the_device_is_executed(host, targets, chosen):
    worker = start(host, execute=1)
    paddings = {target: 8 * place for place, target in enumerate(targets, 1)}
    images = [ptx_image(target, kernel("scale", paddings[target])) for target in targets]
    (stub,) = worker.run(register, images, "scale")
    assert worker.run(launch, stub, 0, worker.allocate(8)) == 0
    assert pointer_offsets(host) == [[paddings[chosen]]]


def test_each_fat_binary_is_loaded_once_and_late_as_a_library_or_a_module(host):
    def loads():
        calls = host.driver_statistics(worker)["calls"]
        return [calls.get(name, 0) for name in ("cuLibraryLoadData", "cuModuleLoadData")]

    worker = start(host, execute=1)
    images = [ptx_image(80, kernel("first") + kernel("second"))]
    binaries = [worker.run(register, images, "first", "second") for _ in range(3)]
    libraries, modules = loads()
    for stub in 2 * (binaries[0] + binaries[1]):
        assert worker.run(launch, stub, 0, 0) == 0
    assert loads() == [libraries + 1, modules + 1]


def test_an_attribute_holds_for_both_kinds_of_handle(host):
    worker = start(host)
    for _ in range(2):
        (stub,) = worker.run(register, [ptx_image(80, kernel("scale"))], "scale")
        assert worker.run(launch_with_shared, stub, 1 << 16) == INVALID_VALUE
        assert worker.run(set_shared_limit, stub, 1 << 16) == 0
        assert worker.run(launch_with_shared, stub, 1 << 16) == 0


def test_a_damaged_image_is_refused(host):
    worker = start(host, execute=1)
    image = ptx_image(80, kernel("scale"), packed=True)
    (stub,) = worker.run(register, [image[:64].ljust(len(image), b"\xff")], "scale")
    assert worker.run(launch, stub, 0, 0) == INVALID_IMAGE
    assert "cannot unpack a fat binary's image for sm_80" in worker.stderr
