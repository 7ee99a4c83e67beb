// Each call that weightpool may need during a global capture, from each kind of thread.
#include "tests/conformance/experiments/experiment.h"

#include "tests/conformance/thread.h"

#include <stdio.h>
#include <unistd.h>

enum call {
    RESERVE,
    FREE_ADDRESSES,
    CREATE,
    RELEASE,
    MAP,
    SET_ACCESS,
    UNMAP,
    RETAIN,
    EXPORT,
    IMPORT,
    GET_INFO,
    FREE,
    SYNCHRONISE_STREAM,
    SYNCHRONISE_CONTEXT,
    CALL_COUNT,
};

static const char *const NAMES[CALL_COUNT] = {
    [RESERVE] = "cuMemAddressReserve",
    [FREE_ADDRESSES] = "cuMemAddressFree",
    [CREATE] = "cuMemCreate",
    [RELEASE] = "cuMemRelease",
    [MAP] = "cuMemMap",
    [SET_ACCESS] = "cuMemSetAccess",
    [UNMAP] = "cuMemUnmap",
    [RETAIN] = "cuMemRetainAllocationHandle",
    [EXPORT] = "cuMemExportToShareableHandle",
    [IMPORT] = "cuMemImportFromShareableHandle",
    [GET_INFO] = "cuMemGetInfo",
    [FREE] = "cuMemFree",
    [SYNCHRONISE_STREAM] = "cuStreamSynchronize (another)",
    [SYNCHRONISE_CONTEXT] = "cuCtxSynchronize",
};

// Whatever a call needs, made before the capture begins.
struct operands {
    enum call call;
    size_t page;
    vmm_handle handle;
    int descriptor;
    CUdeviceptr reserved, mapped, ordinary;
    CUstream side_stream;
};

static CUresult make_call(void *argument) {
    struct operands *with = argument;
    CUdeviceptr address;
    vmm_handle handle;
    size_t free_bytes, total_bytes;
    int descriptor;
    switch (with->call) {
    case RESERVE:
        return cuMemAddressReserve(&address, with->page, 0, 0, 0);
    case FREE_ADDRESSES:
        return cuMemAddressFree(with->reserved, with->page);
    case CREATE:
        return vmm_try_create(&handle, with->page);
    case RELEASE:
        return cuMemRelease(with->handle);
    case MAP:
        return cuMemMap(with->reserved, with->page, 0, with->handle, 0);
    case SET_ACCESS:
        return vmm_set_access(with->mapped, with->page, READ_ONLY);
    case UNMAP:
        return cuMemUnmap(with->mapped, with->page);
    case RETAIN:
        return cuMemRetainAllocationHandle(&handle, (void *)with->mapped);
    case EXPORT:
        return vmm_try_export(&descriptor, with->handle);
    case IMPORT:
        return vmm_try_import(&handle, with->descriptor);
    case GET_INFO:
        return cuMemGetInfo(&free_bytes, &total_bytes);
    case FREE:
        return cuMemFree(with->ordinary);
    case SYNCHRONISE_STREAM:
        return cuStreamSynchronize(with->side_stream);
    default:
        return cuCtxSynchronize();
    }
}

static CUresult call_here(struct operands *operands, CUstreamCaptureMode mode) {
    REQUIRE_CUDA(cuThreadExchangeStreamCaptureMode(&mode));
    CUresult result = make_call(operands);
    REQUIRE_CUDA(cuThreadExchangeStreamCaptureMode(&mode));
    return result;
}

static void print_cell(enum call call, bool other_thread, CUstreamCaptureMode mode) {
    size_t page = vmm_page();
    struct operands operands = {
        .call = call,
        .page = page,
        .handle = vmm_create(page),
        .reserved = vmm_reserve(page),
        .ordinary = gpu_allocate(page),
        .side_stream = gpu_stream(),
    };
    operands.mapped = vmm_map(page, operands.handle, READ_WRITE);
    operands.descriptor = vmm_export(operands.handle);

    CUstream stream = gpu_stream();
    REQUIRE_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    REQUIRE_CUDA(kernel_launch_single(kernels.do_nothing, stream, NULL));
    struct thread thread = {.run = make_call, .argument = &operands, .capture_mode = mode};
    CUresult result = other_thread ? thread_run(thread) : call_here(&operands, mode);
    CUgraph graph;
    printf(" %7d / %-3d", result, cuStreamEndCapture(stream, &graph));
    close(operands.descriptor);
}

void experiment_capture_breakers(void) {
    kernels_open();
    say("each cell: the call's result / cuStreamEndCapture's. 900 is refused, 901 is ruined");
    say("%-30s %27s %27s", "", "the capturing thread", "another thread");
    say("%-30s %13s %13s %13s %13s", "", "default", "relaxed", "default", "relaxed");
    for (enum call call = 0; call < CALL_COUNT; call++) {
        printf("  %-30s", NAMES[call]);
        for (int other_thread = 0; other_thread <= 1; other_thread++) {
            print_cell(call, other_thread, CU_STREAM_CAPTURE_MODE_GLOBAL);
            print_cell(call, other_thread, CU_STREAM_CAPTURE_MODE_RELAXED);
        }
        putchar('\n');
    }
}
