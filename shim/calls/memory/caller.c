#include "shim/calls/memory/caller.h"

#include <dlfcn.h>
#include <string.h>

bool caller_is_in(const void *caller, const char *prefix) {
    Dl_info found;
    if (!dladdr(caller, &found) || !found.dli_fname)
        return false;
    const char *slash = strrchr(found.dli_fname, '/'), *name = slash ? slash + 1 : found.dli_fname;
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

bool caller_communicates(const void *caller) {
    return caller_is_in(caller, "libnccl") || caller_is_in(caller, "libnvshmem") ||
           caller_is_in(caller, "libuct");
}
