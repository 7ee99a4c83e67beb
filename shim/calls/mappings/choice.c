#include "shim/calls/mappings/choice.h"

#include <dlfcn.h>
#include <string.h>

#include "shim/rules/page.h"
#include "shim/sync/capture.h"
#include "shim/sync/process.h"

THREAD_LOCAL bool choice_handle_came_first;

static bool library_begins_with(const void *caller, const char *prefix) {
    Dl_info found;
    if (!dladdr(caller, &found) || !found.dli_fname)
        return false;
    const char *slash = strrchr(found.dli_fname, '/'), *name = slash ? slash + 1 : found.dli_fname;
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

/* Their buffers are written by other GPUs and by network cards. */
static bool is_communication_library(const void *caller) {
    return library_begins_with(caller, "libnccl") || library_begins_with(caller, "libnvshmem") ||
           library_begins_with(caller, "libuct");
}

bool choice_creates_tensors_first(const void *caller) {
    return library_begins_with(caller, "torch_memory_saver");
}

bool choice_considers(size_t size, const void *caller) {
    return process.sharing && size_gets_pages(size) && !capture_forbids_allocation() &&
           !is_communication_library(caller);
}

bool choice_understands(const CUmemAllocationProp *properties) {
    static const CUmemAllocationProp plain;
    return properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
           properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           !properties->win32HandleMetaData && !properties->allocFlags.compressionType &&
           !properties->allocFlags.usage &&
           memcmp(properties->allocFlags.reserved, plain.allocFlags.reserved,
                  sizeof plain.allocFlags.reserved) == 0;
}
