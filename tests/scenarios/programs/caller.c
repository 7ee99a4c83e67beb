// Makes a driver call, so that the call comes from a library whose name the test chooses.
#include <stdint.h>

typedef int driver_call(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

int call_from_here(driver_call *call, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e);

int call_from_here(driver_call *call, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e) {
    volatile int result = call(a, b, c, d, e); // a jump would hide this library
    return result;
}
