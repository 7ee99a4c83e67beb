#include "shim/calls/memory/caller.h"

#include <dlfcn.h>
#include <string.h>

/* Empty for code that lies in no file. */
static const char *file_name_of(const void *caller) {
    Dl_info found;
    if (!dladdr(caller, &found) || !found.dli_fname)
        return "";
    const char *slash = strrchr(found.dli_fname, '/');
    return slash ? slash + 1 : found.dli_fname;
}

static bool begins_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

bool caller_is_in(const void *caller, const char *prefix) {
    return begins_with(file_name_of(caller), prefix);
}

bool caller_communicates(const void *caller) {
    const char *name = file_name_of(caller);
    return begins_with(name, "libnccl") || begins_with(name, "libnvshmem") ||
           begins_with(name, "libuct");
}
