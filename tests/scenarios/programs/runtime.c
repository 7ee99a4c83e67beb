// Linked with NVIDIA's own runtime. Prints what cudaMalloc returns, and then the file of every
// cuMemAlloc_v2 that the runtime holds a pointer to.
//
// On the simulator the runtime gives up after it has looked up its entry points, so the pointers
// in its variables are the only evidence of what it would call.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool contains(const struct dl_phdr_info *object, ElfW(Addr) address) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (address - (object->dlpi_addr + segment->p_vaddr) < segment->p_memsz)
            return true;
    }
    return false;
}

static void print_allocators(void *const *variables, size_t count) {
    for (size_t i = 0; i < count; i++) {
        Dl_info found;
        if (variables[i] && dladdr(variables[i], &found) && found.dli_saddr == variables[i] &&
            strcmp(found.dli_sname, "cuMemAlloc_v2") == 0)
            puts(found.dli_fname);
    }
}

static int visit(struct dl_phdr_info *object, size_t size, void *runtime_function) {
    (void)size;
    if (!contains(object, (ElfW(Addr))runtime_function))
        return 0;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_W))
            print_allocators((void **)(object->dlpi_addr + segment->p_vaddr),
                             segment->p_memsz / sizeof(void *));
    }
    return 1;
}

int main(void) {
    // A runtime that gives up unloads the driver, after which its addresses have no names.
    dlopen("libcuda.so.1", RTLD_LAZY);
    void *memory;
    printf("%d\n", cudaMalloc(&memory, 8 << 20));
    dl_iterate_phdr(visit, cudaMalloc);
    return 0;
}
