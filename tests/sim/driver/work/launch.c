// Launching kernels, and running their twins or their PTX.
#include "tests/sim/driver/core/switches.h"
#include "tests/sim/driver/host/descriptor.h"
#include "tests/sim/driver/work/module.h"
#include "tests/sim/driver/work/stream.h"
#include "tests/sim/driver/work/trap.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

void **launch_arguments(const struct work *work) {
    const struct signature *signature = work->launch.signature;
    void **arguments = must_allocate(signature->count * sizeof *arguments);
    for (size_t i = 0; i < signature->count; i++)
        arguments[i] = (char *)work->data + signature->parameters[i].offset;
    return arguments;
}

static CUdeviceptr word_at(const struct work *work, size_t offset) {
    CUdeviceptr word;
    memcpy(&word, (char *)work->data + offset, sizeof word);
    return word;
}

static void print_launch(FILE *out, const struct work *work) {
    static const char *const ACCESS[] = {"unmapped", "none", "r", "rw"};
    fprintf(out, "{\"name\":\"%s\",\"pid\":%d,\"pointers\":[", work->launch.signature->name,
            host_self->pid);
    const char *separator = "";
    for (size_t offset = 0; offset + 8 <= work->data_size; offset += 8) {
        CUdeviceptr address = word_at(work, offset);
        const struct region *region = region_overlapping(address, 1);
        if (!region_is_on_device(region) && !reservation_overlapping(address, 1))
            continue;
        fprintf(out, "%s{\"offset\":%zu,\"address\":%llu,\"access\":\"%s\"}", separator, offset,
                address, ACCESS[region ? region_kernel_access(region, work->context) : 0]);
        separator = ",";
    }
    fputs("]}\n", out);
}

// One write a line, so that processes can share the file.
static void log_launch(const struct work *work) {
    static int file = -1;
    if (file < 0)
        file = descriptor_keep(
            open(switches.launch_log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    char *line = NULL;
    size_t length = 0;
    FILE *out = file < 0 ? NULL : open_memstream(&line, &length);
    if (out)
        print_launch(out, work);
    if (!out || fclose(out) != 0 || write(file, line, length) != (ssize_t)length) {
        complain("cannot write to CUSIM_LAUNCH_LOG, %s: %m", switches.launch_log);
        switches.launch_log = NULL;
    }
    free(line);
}

// The host's page tables are the same for all devices. So a kernel's pointer into memory that only
// other devices may touch counts as a touch.
static bool points_to_forbidden_peer(const struct work *work) {
    for (size_t offset = 0; device_count > 1 && offset + 8 <= work->data_size; offset += 8) {
        const struct region *region = region_overlapping(word_at(work, offset), 1);
        if (region && region_kernel_access(region, work->context) == ACCESS_NONE &&
            (region->kind != REGION_MAPPING || region->rights.read))
            return true;
    }
    return false;
}

struct twin_call {
    void (*twin)(void **);
    void **arguments;
};

static void call_twin(void *argument) {
    const struct twin_call *call = argument;
    call->twin(call->arguments);
}

static void run_twin(const struct work *work) {
    struct twin_call call = {work->launch.signature->twin, launch_arguments(work)};
    trap_run(call_twin, &call);
    free(call.arguments);
}

struct execution {
    struct ptx_launch *launch;
    enum ptx_outcome outcome;
};

static void execute(void *argument) {
    struct execution *execution = argument;
    execution->outcome = ptx_launch_run(execution->launch);
}

static void run_translation(const struct work *work) {
    static const struct {
        CUresult error;
        const char *cause;
    } failures[] = {
        [PTX_BAD_ADDRESS] = {CUDA_ERROR_ILLEGAL_ADDRESS, "an access beyond its shared memory"},
        [PTX_MISALIGNED] = {CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access"},
        [PTX_TRAPPED] = {CUDA_ERROR_LAUNCH_FAILED, "a trap"},
        [PTX_ASSERTION_FAILED] = {CUDA_ERROR_ASSERT, "an assertion"},
        [PTX_DEADLOCKED] = {CUDA_ERROR_LAUNCH_FAILED, "threads that wait for each other"},
    };
    const struct signature *signature = work->launch.signature;
    struct ptx_shape shape = {.dynamic_shared = work->launch.shared};
    memcpy(shape.grid, work->launch.grid, sizeof shape.grid);
    memcpy(shape.block, work->launch.block, sizeof shape.block);
    struct execution execution = {
        ptx_launch_new(signature->translation, &shape, work->data, work->data_size), PTX_FINISHED};
    trap_run(execute, &execution);
    ptx_launch_free(execution.launch);
    if (execution.outcome != PTX_FINISHED) {
        complain("%s stopped kernel %s", failures[execution.outcome].cause, signature->name);
        driver_fail(failures[execution.outcome].error);
    }
}

static void run_kernel(const struct work *work) {
    if (switches.launch_log)
        log_launch(work);
    if (!work->launch.signature->twin && !work->launch.signature->translation)
        return;
    if (points_to_forbidden_peer(work))
        driver_fault();
    else if (work->launch.signature->twin)
        run_twin(work);
    else
        run_translation(work);
}

static CUresult check_shape(const CUDA_KERNEL_NODE_PARAMS_v2 *launch,
                            const struct function *function) {
    VALID(launch->gridDimX && launch->gridDimY && launch->gridDimZ);
    VALID(launch->gridDimX <= INT32_MAX && (launch->gridDimY | launch->gridDimZ) <= UINT16_MAX);
    VALID(launch->blockDimX <= 1024 && launch->blockDimY <= 1024 && launch->blockDimZ <= 64);
    unsigned threads = launch->blockDimX * launch->blockDimY * launch->blockDimZ;
    VALID(threads && threads <= MAX_THREADS_PER_BLOCK);
    VALID((int64_t)launch->sharedMemBytes <=
          function->attributes[CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES]);
    return CUDA_SUCCESS;
}

static CUresult pack_buffer(void **extra, struct work *work) {
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) {
            buffer = extra[1];
        } else {
            VALID(*extra == CU_LAUNCH_PARAM_BUFFER_SIZE);
            size = extra[1];
        }
    }
    VALID(!work->data_size || (buffer && size && *size >= work->data_size));
    work->data = must_copy(buffer, work->data_size);
    return CUDA_SUCCESS;
}

static CUresult pack_arguments(void **arguments, struct work *work) {
    const struct signature *signature = work->launch.signature;
    for (size_t i = 0; i < signature->count; i++)
        VALID(arguments && arguments[i]);
    work->data = must_allocate(work->data_size);
    for (size_t i = 0; i < signature->count; i++)
        memcpy((char *)work->data + signature->parameters[i].offset, arguments[i],
               signature->parameters[i].size);
    return CUDA_SUCCESS;
}

CUresult launch_work(const CUDA_KERNEL_NODE_PARAMS_v2 *launch, struct context *context,
                     struct work *work) {
    void *handle = launch->func ? (void *)launch->func : (void *)launch->kern;
    const struct function *function = function_or_kernel(handle);
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;
    struct context *owner = function->module->object.owner;
    if (!owner && !context)
        return CUDA_ERROR_INVALID_CONTEXT;
    TRY(check_shape(launch, function));
    VALID(!launch->kernelParams || !launch->extra);
    struct signature *signature = function->signature;
    TRY(signature_seek_code(signature));
    *work = (struct work){
        .kind = CU_GRAPH_NODE_TYPE_KERNEL,
        .run = run_kernel,
        .slow = signature->twin || signature->translation,
        .context = owner ? owner : context,
        .data_size = signature->size,
        .launch = {signature,
                   owner ? handle : (void *)kernel_function(function, context),
                   owner ? (void *)function_kernel(function) : handle,
                   {launch->gridDimX, launch->gridDimY, launch->gridDimZ},
                   {launch->blockDimX, launch->blockDimY, launch->blockDimZ},
                   launch->sharedMemBytes},
    };
    return launch->extra ? pack_buffer(launch->extra, work)
                         : pack_arguments(launch->kernelParams, work);
}

STREAM_API(cuLaunchKernel, , _ptsz, 4000, IN_CONTEXT, (CUfunction, function), (unsigned, grid_x),
           (unsigned, grid_y), (unsigned, grid_z), (unsigned, block_x), (unsigned, block_y),
           (unsigned, block_z), (unsigned, shared), (CUstream, handle), (void **, arguments),
           (void **, extra)) {
    CUDA_KERNEL_NODE_PARAMS_v2 launch = {function, grid_x, grid_y,    grid_z, block_x, block_y,
                                         block_z,  shared, arguments, extra,  NULL,    NULL};
    struct stream *stream;
    struct work work;
    TRY(stream_find_for_work(handle, &stream));
    TRY(launch_work(&launch, stream->context, &work));
    if (work.context == stream->context)
        return stream_submit(stream, &work);
    free(work.data);
    return CUDA_ERROR_INVALID_HANDLE;
}

STREAM_API(cuLaunchKernelEx, , _ptsz, 11060, IN_CONTEXT, (const CUlaunchConfig *, config),
           (CUfunction, function), (void **, arguments), (void **, extra)) {
    VALID(config && (config->attrs || !config->numAttrs));
    return do_cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                             config->blockDimX, config->blockDimY, config->blockDimZ,
                             config->sharedMemBytes, config->hStream, arguments, extra);
}

STREAM_API(cuLaunchCooperativeKernel, , _ptsz, 9000, IN_CONTEXT, (CUfunction, function),
           (unsigned, grid_x), (unsigned, grid_y), (unsigned, grid_z), (unsigned, block_x),
           (unsigned, block_y), (unsigned, block_z), (unsigned, shared), (CUstream, stream),
           (void **, arguments)) {
    return do_cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
                             stream, arguments, NULL);
}

API(cuLaunchCooperativeKernelMultiDevice, , 9000, HEALTHY, (CUDA_LAUNCH_PARAMS *, launches),
    (unsigned, count), (unsigned, flags)) {
    VALID(launches && count && count <= (unsigned)device_count);
    for (const CUDA_LAUNCH_PARAMS *at = launches; at < launches + count; at++)
        VALID(object_find(at->hStream, OBJECT_STREAM));
    for (const CUDA_LAUNCH_PARAMS *at = launches; at < launches + count; at++)
        TRY(do_cuLaunchKernel(at->function, at->gridDimX, at->gridDimY, at->gridDimZ, at->blockDimX,
                              at->blockDimY, at->blockDimZ, at->sharedMemBytes, at->hStream,
                              at->kernelParams, NULL));
    return CUDA_SUCCESS;
}

// The launches of CUDA 2, whose shape and arguments are stored in the function beforehand.

API(cuFuncSetBlockShape, , 2000, IN_CONTEXT, (CUfunction, handle), (int, x), (int, y), (int, z)) {
    FIND(function, function, handle, OBJECT_FUNCTION);
    VALID(x > 0 && y > 0 && z > 0);
    memcpy(function->stored_block, (int[]){x, y, z}, sizeof function->stored_block);
    return CUDA_SUCCESS;
}

API(cuFuncSetSharedSize, , 2000, IN_CONTEXT, (CUfunction, handle), (unsigned, size)) {
    FIND(function, function, handle, OBJECT_FUNCTION);
    function->stored_shared = size;
    return CUDA_SUCCESS;
}

API(cuParamSetSize, , 2000, IN_CONTEXT, (CUfunction, handle), (unsigned, size)) {
    FIND(function, function, handle, OBJECT_FUNCTION);
    function->stored_size = size;
    return CUDA_SUCCESS;
}

API(cuParamSetv, , 2000, IN_CONTEXT, (CUfunction, handle), (int, offset), (void *, value),
    (unsigned, size)) {
    FIND(function, function, handle, OBJECT_FUNCTION);
    VALID(value && offset >= 0 && (size_t)offset + size <= function->signature->size);
    if (!function->stored_arguments)
        function->stored_arguments = must_allocate(function->signature->size);
    memcpy(function->stored_arguments + offset, value, size);
    return CUDA_SUCCESS;
}

API(cuParamSeti, , 2000, IN_CONTEXT, (CUfunction, function), (int, offset), (unsigned, value)) {
    return do_cuParamSetv(function, offset, &value, sizeof value);
}

API(cuLaunchGridAsync, , 2000, IN_CONTEXT, (CUfunction, handle), (int, width), (int, height),
    (CUstream, stream)) {
    FIND(function, function, handle, OBJECT_FUNCTION);
    size_t size = function->stored_size;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, function->stored_arguments,
                     CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    const unsigned *block = function->stored_block;
    return do_cuLaunchKernel(handle, (unsigned)width, (unsigned)height, 1, block[0], block[1],
                             block[2], function->stored_shared, stream, NULL, extra);
}

API(cuLaunchGrid, , 2000, IN_CONTEXT, (CUfunction, function), (int, width), (int, height)) {
    return do_cuLaunchGridAsync(function, width, height, NULL);
}

API(cuLaunch, , 2000, IN_CONTEXT, (CUfunction, function)) {
    return do_cuLaunchGridAsync(function, 1, 1, NULL);
}
