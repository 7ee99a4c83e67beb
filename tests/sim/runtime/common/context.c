#include "tests/sim/runtime/common/context.h"

#include <stdatomic.h>

#include "tests/sim/runtime/common/driver.h"

enum {
    MAX_DEVICES = 64
};

static _Atomic(CUcontext) primaries[MAX_DEVICES];
static _Thread_local int chosen_device;

CUresult context_get_primary(int device, CUcontext *context) {
    TRY(driver_start());
    if (device < 0 || device >= MAX_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    *context = atomic_load(&primaries[device]);
    if (*context)
        return CUDA_SUCCESS;
    TRY(DRIVER(cuDevicePrimaryCtxRetain, context, device));
    /* Of threads that race here, one keeps its reference. */
    CUcontext none = NULL;
    if (!atomic_compare_exchange_strong(&primaries[device], &none, *context))
        return DRIVER(cuDevicePrimaryCtxRelease, device);
    return CUDA_SUCCESS;
}

CUresult context_set_device(int device) {
    CUcontext context = NULL;
    TRY(context_get_primary(device, &context));
    chosen_device = device;
    return DRIVER(cuCtxSetCurrent, context);
}

CUresult context_enter(void) {
    TRY(driver_start());
    CUcontext current = NULL;
    TRY(DRIVER(cuCtxGetCurrent, &current));
    return current ? CUDA_SUCCESS : context_set_device(chosen_device);
}

CUresult context_get_device(int *device) {
    if (!device)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(driver_start());
    CUcontext current = NULL;
    TRY(DRIVER(cuCtxGetCurrent, &current));
    *device = chosen_device;
    return current ? DRIVER(cuCtxGetDevice, device) : CUDA_SUCCESS;
}

CUresult context_reset(void) {
    int device = 0;
    TRY(context_get_device(&device));
    TRY(DRIVER(cuDevicePrimaryCtxReset, device));
    if (device < MAX_DEVICES && atomic_exchange(&primaries[device], NULL))
        TRY(DRIVER(cuDevicePrimaryCtxRelease, device));
    chosen_device = device;
    return DRIVER(cuCtxSetCurrent, NULL);
}
