/* Prints the free, used and total bytes of GPU 0, from each version of NVML's query.
 *
 *   nvml-linked symbol     calls them by name
 *   nvml-loaded handle     looks them up in the library, which it closes and opens again in between
 *   nvml-loaded global     looks them up in the global scope
 *   nvml-loaded absent     exits with 0 if they cannot be found while NVML is not loaded */
#include <dlfcn.h>
#include <nvml.h>
#include <stdio.h>
#include <string.h>

#pragma weak nvmlDeviceGetMemoryInfo
#pragma weak nvmlDeviceGetMemoryInfo_v2

#define FIND(where, name) ((__typeof__(name) *)dlsym(where, #name))
#define REACH(name) (by_symbol ? (name) : FIND(global ? RTLD_DEFAULT : library, name))

static int print_memory(const char *way, int version) {
    const int by_symbol = strcmp(way, "symbol") == 0, global = strcmp(way, "global") == 0;
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | (global ? RTLD_GLOBAL : RTLD_LOCAL));
    nvmlDevice_t device = NULL;
    nvmlMemory_t first = {0};
    nvmlMemory_v2_t second = {.version = nvmlMemory_v2};
    if (!library || FIND(library, nvmlInit_v2)() ||
        FIND(library, nvmlDeviceGetHandleByIndex_v2)(0, &device))
        return 1;
    const nvmlReturn_t result = version == 1 ? REACH(nvmlDeviceGetMemoryInfo)(device, &first)
                                             : REACH(nvmlDeviceGetMemoryInfo_v2)(device, &second);
    printf("%llu %llu %llu\n", first.free + second.free, first.used + second.used,
           first.total + second.total);
    FIND(library, nvmlShutdown)();
    dlclose(library);
    return (int)result;
}

int main(int count, char **words) {
    if (count < 2)
        return 2;
    if (strcmp(words[1], "absent") == 0)
        return FIND(RTLD_DEFAULT, nvmlDeviceGetMemoryInfo) ||
               FIND(dlopen(NULL, RTLD_LAZY), nvmlDeviceGetMemoryInfo_v2) || !dlerror();
    const int status = print_memory(words[1], 1);
    return status ? status : print_memory(words[1], 2);
}
