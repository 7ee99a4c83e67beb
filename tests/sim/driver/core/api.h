// How a driver call is defined. One definition gives the exported symbol, the row that
// cuGetProcAddress searches, and a check of the signature against cudaTypedefs.h.
//
// Every call that needs cuInit runs under one lock, and so does all code of the simulator unless
// it says otherwise. Waits and long work let go of it.
#pragma once

#define __CUDA_API_VERSION_INTERNAL // for the types of replaced forms
#include <cuda.h>
#include <cudaTypedefs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult tried = (call);                                                                   \
        if (tried != CUDA_SUCCESS)                                                                 \
            return tried;                                                                          \
    } while (0)

#define VALID(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// What a call requires. Each of the first four includes those before it.
enum {
    ANYTIME = 0,
    AFTER_INIT = 1,
    HEALTHY = 3, // no fault has happened
    IN_CONTEXT = 7,
    UNSAFE = 8, // it breaks a stream capture, unless the thread's capture mode allows it
};

struct entry_point {
    const char *name, *symbol;
    void *function;
    int version;
    unsigned needs;
    bool per_thread;
    unsigned counter; // shared by all forms of one name
};

extern __attribute__((visibility("hidden"))) struct entry_point *const __start_cusim_entries[],
    *const __stop_cusim_entries[];
#define EACH_ENTRY(at)                                                                             \
    for (struct entry_point *const *(at) = __start_cusim_entries; (at) < __stop_cusim_entries;     \
         (at)++)

struct driver {
    pthread_mutex_t lock;
    bool initialised, forked;
    CUresult fault; // sticky, for the whole process
};

struct caller {
    bool per_thread; // the call in progress is a _ptds or _ptsz form
    bool is_worker;  // twins and host functions may not call CUDA
    CUstreamCaptureMode capture_mode;
    uint64_t id;
};

extern struct driver driver;
extern _Thread_local struct caller caller;

CUresult api_enter(const struct entry_point *entry);
void api_leave(const struct entry_point *entry);
void driver_lock(void);
void driver_unlock(void);
void driver_fail(CUresult error); // the first error sticks
void driver_fault(void);
uint64_t caller_id(void);
uint64_t unique_id(void);

// Starts a detached thread that takes no signal but its own faults.
bool thread_spawn(void *(*run)(void *), void *argument);

// Zeroed. A simulator without memory for its own records stops the process.
void *must_allocate(size_t size) __attribute__((returns_nonnull, malloc));
void *must_copy(const void *source, size_t size) __attribute__((returns_nonnull));

static inline size_t round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

// NOLINTBEGIN(bugprone-macro-parentheses): these paste declarations together
#define API_DECLARE(type, name) type name
#define API_PASS(type, name) name
#define API_1(f, p) f p
#define API_2(f, p, ...) f p, API_1(f, __VA_ARGS__)
#define API_3(f, p, ...) f p, API_2(f, __VA_ARGS__)
#define API_4(f, p, ...) f p, API_3(f, __VA_ARGS__)
#define API_5(f, p, ...) f p, API_4(f, __VA_ARGS__)
#define API_6(f, p, ...) f p, API_5(f, __VA_ARGS__)
#define API_7(f, p, ...) f p, API_6(f, __VA_ARGS__)
#define API_8(f, p, ...) f p, API_7(f, __VA_ARGS__)
#define API_9(f, p, ...) f p, API_8(f, __VA_ARGS__)
#define API_10(f, p, ...) f p, API_9(f, __VA_ARGS__)
#define API_11(f, p, ...) f p, API_10(f, __VA_ARGS__)
#define API_12(f, p, ...) f p, API_11(f, __VA_ARGS__)
#define API_COUNT(a, b, c, d, e, f, g, h, i, j, k, l, count, ...) API_##count
#define API_EACH(f, ...)                                                                           \
    API_COUNT(__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)(f, __VA_ARGS__)

#define API_EXPORT(wrapper, body, type, name, symbol, version, needs, per_thread, ...)             \
    static CUresult body(API_EACH(API_DECLARE, __VA_ARGS__));                                      \
    __attribute__((visibility("default")))                                                         \
    CUresult wrapper(API_EACH(API_DECLARE, __VA_ARGS__)) __asm__(symbol);                          \
    _Static_assert(__builtin_types_compatible_p(__typeof__(&wrapper), type), symbol);              \
    static struct entry_point wrapper##_entry = {name,  symbol,     wrapper, version,              \
                                                 needs, per_thread, 0};                            \
    __attribute__((used,                                                                           \
                   section("cusim_entries"))) static struct entry_point *const wrapper##_row =     \
        &wrapper##_entry;                                                                          \
    CUresult wrapper(API_EACH(API_DECLARE, __VA_ARGS__)) {                                         \
        TRY(api_enter(&wrapper##_entry));                                                          \
        CUresult api_result = body(API_EACH(API_PASS, __VA_ARGS__));                               \
        api_leave(&wrapper##_entry);                                                               \
        return api_result;                                                                         \
    }

// API(cuMemFree, _v2, 3020, IN_CONTEXT, (CUdeviceptr, address)) { ... }
// Another form in the same file can call that body as do_cuMemFree_v2.
#define API(name, suffix, version, needs, ...)                                                     \
    API_EXPORT(export_##name##suffix, do_##name##suffix, PFN_##name##_v##version, #name,           \
               #name #suffix, version, needs, false, __VA_ARGS__)                                  \
    static CUresult do_##name##suffix(API_EACH(API_DECLARE, __VA_ARGS__))

// The same for a call that also has a per-thread form, whose symbol ends in `thread`.
#define STREAM_API(name, suffix, thread, version, needs, ...)                                      \
    API_EXPORT(export_##name##suffix, do_##name##suffix, PFN_##name##_v##version, #name,           \
               #name #suffix, version, needs, false, __VA_ARGS__)                                  \
    API_EXPORT(export_##name##suffix##thread, do_##name##suffix, PFN_##name##_v##version, #name,   \
               #name #suffix #thread, (version > 7000 ? version : 7000), needs, true, __VA_ARGS__) \
    static CUresult do_##name##suffix(API_EACH(API_DECLARE, __VA_ARGS__))
// NOLINTEND(bugprone-macro-parentheses)
