// A plugin that is linked with one library made from hooked.c.
#include "tests/scenarios/programs/hooked.h"

int multiply(work *tell);
int multiply(work *tell) {
    return cublasSgemm_v2(tell) + 1; // no tail call, which would hide the caller
}
