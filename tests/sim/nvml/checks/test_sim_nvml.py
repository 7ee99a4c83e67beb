"""The calls of the simulated NVML that only engines make."""

import ctypes

NOT_FOUND = 6


def look_up(gpu, uuid):
    """The device's own UUID and compute capability, or the error."""
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    device, text = ctypes.c_void_p(), ctypes.create_string_buffer(96)
    major, minor = ctypes.c_int(), ctypes.c_int()
    return (
        nvml.nvmlInitWithFlags(0)
        or nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(device))
        or nvml.nvmlDeviceGetUUID(device, text, len(text))
        or nvml.nvmlDeviceGetCudaComputeCapability(device, ctypes.byref(major), ctypes.byref(minor))
        or (text.value.decode(), major.value, minor.value)
    )


def test_a_device_is_found_by_the_drivers_uuid(host):
    host.configure(gpus=2, nvml_reversed=1)
    worker = host.worker(preload=False)
    for uuid in (worker.device_uuid(0), worker.device_uuid(1)):
        assert worker.run(look_up, uuid) == (uuid, 8, 0)
    assert worker.run(look_up, "GPU-0") == NOT_FOUND
