// The functions that a GPU's runtime gives to kernels: printing, and failing an assertion.
#include "tests/sim/ptx/memory.h"
#include "tests/sim/ptx/run/warp.h"

// Prints one conversion, and returns the place after its value. Each value lies at its own
// alignment.
static uintptr_t print_conversion(const char *start, size_t length, uintptr_t values) {
    char format[32], kind = start[length - 1];
    snprintf(format, sizeof format, "%.*s", (int)length, start);
    bool is_double = strchr("aAeEfFgG", kind);
    size_t size = is_double || strchr("sp", kind) || strpbrk(format, "ljzt") ? 8 : 4;
    const void *value = (const void *)aligned_up(values, size);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    if (is_double)
        printf(format, *(const double *)value);
    else if (size == 8)
        printf(format, *(const uint64_t *)value);
    else
        printf(format, *(const uint32_t *)value);
#pragma GCC diagnostic pop
    return (uintptr_t)value + size;
}

// Returns the number of values, as a GPU's printf does.
static uint32_t print(const char *format, uintptr_t values) {
    uint32_t count = 0;
    while (*format) {
        size_t length = *format == '%' ? 2 + strspn(format + 1, "0123456789.+- #hljzt") : 1;
        if (length > 1 && format[length - 1] && strchr("cdiouxXspaAeEfFgG", format[length - 1])) {
            values = print_conversion(format, length, values);
            format += length;
            count++;
        } else {
            putchar(*format);
            format += strncmp(format, "%%", 2) == 0 ? 2 : 1;
        }
    }
    return count;
}

OPERATION(system_vprintf, "system.vprintf") {
    uint32_t counts[LANES] = {0};
    EACH_LANE_OF (i, warp->active)
        counts[i] = print((const char *)lanes64(warp, op, 1)[i], lanes64(warp, op, 2)[i]);
    fflush(stdout);
    store32(warp, op, 0, counts);
    return op + 1;
}

// The output is unused. The inputs are the condition, the file, the line and the function.
OPERATION(system_assertfail, "system.__assertfail") {
    unsigned lane = (unsigned)__builtin_ctz(warp->active);
    fprintf(stderr, "%s:%u: %s: Assertion `%s` failed.\n", (const char *)lanes64(warp, op, 2)[lane],
            lanes32(warp, op, 3)[lane], (const char *)lanes64(warp, op, 4)[lane],
            (const char *)lanes64(warp, op, 1)[lane]);
    return warp_fail(warp, PTX_ASSERTION_FAILED);
}
