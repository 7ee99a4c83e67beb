#include "shim/calls/mappings/choice.h"

#include <dlfcn.h>
#include <string.h>

#include "shim/rules/page.h"
#include "shim/sync/capture.h"
#include "shim/sync/process.h"

THREAD_LOCAL bool choice_handle_came_first;

/* Their buffers are written by other GPUs and by network cards. */
static bool is_communication_library(const void *caller) {
    static const char *const prefixes[] = {"libnccl", "libnvshmem", "libuct"};
    Dl_info found;
    if (!dladdr(caller, &found) || !found.dli_fname)
        return false;
    const char *slash = strrchr(found.dli_fname, '/'), *name = slash ? slash + 1 : found.dli_fname;
    for (size_t i = 0; i < LENGTH(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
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
