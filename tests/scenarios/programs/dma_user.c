// A plugin that is linked with the RDMA library, and knows every way to its registration.
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

#define LIBRARY "libibverbs.so.1" // which is also the version of its symbols

void *ibv_reg_mr(void *domain, void *address, size_t size, int access);
int register_by(const char *way, void *address, size_t size);

int register_by(const char *way, void *address, size_t size) {
    void *scope = strstr(way, "handle")    ? dlopen(LIBRARY, RTLD_LAZY)
                  : strstr(way, "default") ? RTLD_DEFAULT
                                           : RTLD_NEXT;
    __typeof__(ibv_reg_mr) *call = ibv_reg_mr;
    if (strstr(way, "dlsym"))
        call = dlsym(scope, "ibv_reg_mr");
    else if (strstr(way, "dlvsym"))
        call = dlvsym(scope, "ibv_reg_mr", LIBRARY);
    return call && call(NULL, address, size, 0);
}
