#include "tests/loader/plugin.h"

#include <cuda.h>

void *plugin_allocator(void) {
    return cuMemAlloc;
}
