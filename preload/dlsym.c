/* The second door: dlsym, and dlvsym for libraries whose symbols have versions.
 *
 * glibc knows its caller by the return address, and RTLD_NEXT and RTLD_DEFAULT depend on the
 * caller. So whatever we do not answer ourselves is passed on by a jump, which only assembly can
 * promise. */
#include <dlfcn.h>
#include <string.h>

#include "preload/binding.h"
#include "preload/original.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

typedef void *versioned_function(void *handle, const char *symbol, const char *version);

/* Comes back in two registers. */
struct decision {
    void *jump; /* or NULL, to return the value */
    void *value;
};

struct decision dlsym_decide(void *handle, const char *symbol);
struct decision dlvsym_decide(void *handle, const char *symbol, const char *version);

/* libc's, or another interposer's. */
static lookup_function *next_dlsym(void) {
    static lookup_function *_Atomic next;
    if (!next)
        next = binding_lookup(RTLD_NEXT, "dlsym");
    return next;
}

static int entry_of(const char *symbol) {
    for (int id = 0; id < ENTRY_COUNT; id++)
        if (strcmp(entries[id].symbol, symbol) == 0)
            return id;
    return -1;
}

/* A sanitizer's runtime looks its own symbols up through us, before the other files can run. */
static struct original *original_named(const char *symbol) {
    static const char *const prefixes[] = {"cublas",  "_ZN3c10", "nvml",  "ibv_",
                                           "mlx5dv_", "gdr_",    "cuFile"};
    for (size_t i = 0; symbol && i < LENGTH(prefixes); i++)
        if (binding_past_prefix(symbol, prefixes[i]))
            return original_with_symbol(symbol);
    return NULL;
}

/* For a symbol that is not the driver's. Our hook must not make its library seem to be there. */
static struct decision decide_for_library(void *handle, const char *symbol) {
    struct original *original = original_named(symbol);
    if (original && original_is_missing(original, handle))
        return (struct decision){.value = binding_lookup(RTLD_NEXT, symbol)};
    if (original && original->hook && handle != RTLD_NEXT && handle != RTLD_DEFAULT)
        return (struct decision){.value = original_replace(original, next_dlsym()(handle, symbol))};
    return (struct decision){.jump = next_dlsym()};
}

/* Our exports have no version, so dlvsym passes them by. NCCL finds the RDMA library that way. */
__attribute__((used)) struct decision dlvsym_decide(void *handle, const char *symbol,
                                                    const char *version) {
    static versioned_function *_Atomic next;
    /* Another interposer's, or libc's. */
    if (!next)
        next = binding_lookup(RTLD_NEXT, "dlvsym");
    struct original *original = original_named(symbol);
    if (!original || !original->hook)
        return (struct decision){.jump = next};
    /* A search from here would miss the caller's own scope. */
    if (handle == RTLD_NEXT || handle == RTLD_DEFAULT)
        handle = original_library(original);
    if (!handle)
        return (struct decision){.jump = next};
    return (struct decision){.value = original_replace(original, next(handle, symbol, version))};
}

/* A look-up comes last on every path, so that dlerror() tells of the program's and not of ours. */
__attribute__((used)) struct decision dlsym_decide(void *handle, const char *symbol) {
    const struct decision pass_on = {.jump = next_dlsym()};
    const int id = binding_may_be_hooked(symbol) ? entry_of(symbol) : -1;
    if (id < 0)
        return decide_for_library(handle, symbol);
    binding_establish();
    const bool searches = handle == RTLD_NEXT || handle == RTLD_DEFAULT;
    /* The global scope by its handle: for a library linked as we are, RTLD_DEFAULT starts here. */
    void *found = binding_lookup(searches ? dlopen(NULL, RTLD_LAZY) : handle, symbol);
    /* Our export must not make a driver seem to be there, or newer than it is. But a library after
     * us that defines the symbol may be the one that asks for the next. */
    if (!binding_driver[id] && found == entries[id].hook) {
        void *following = binding_lookup(RTLD_NEXT, symbol);
        return following && handle == RTLD_NEXT ? pass_on : (struct decision){.value = following};
    }
    if (searches || !found || found != binding_driver[id] || !memory_active || binding_in_hook)
        return pass_on;

    if (trace_enabled)
        trace_lookup(symbol, "dlsym", entries[id].version, true);
    void *wrapped = next_dlsym()(handle, symbol);
    if (wrapped && wrapped != found && wrapped != entries[id].hook)
        binding_next[id] = wrapped;
    return (struct decision){.value = wrapped ? entries[id].hook : NULL};
}

/* Calls `name`_decide with the same three registers of arguments. */
#if defined(__x86_64__)
#define DOOR_BODY(name)                                                                            \
    "  endbr64\n"                                                                                  \
    "  sub $24, %rsp\n"                                                                            \
    "  .cfi_adjust_cfa_offset 24\n"                                                                \
    "  mov %rdi, (%rsp)\n"                                                                         \
    "  mov %rsi, 8(%rsp)\n"                                                                        \
    "  mov %rdx, 16(%rsp)\n"                                                                       \
    "  call " name "_decide\n"                                                                     \
    "  mov %rdx, %rcx\n"                                                                           \
    "  mov (%rsp), %rdi\n"                                                                         \
    "  mov 8(%rsp), %rsi\n"                                                                        \
    "  mov 16(%rsp), %rdx\n"                                                                       \
    "  add $24, %rsp\n"                                                                            \
    "  .cfi_adjust_cfa_offset -24\n"                                                               \
    "  test %rax, %rax\n"                                                                          \
    "  jz 1f\n"                                                                                    \
    "  jmp *%rax\n"                                                                                \
    "1:\n"                                                                                         \
    "  mov %rcx, %rax\n"                                                                           \
    "  ret\n"
#elif defined(__aarch64__)
#define DOOR_BODY(name)                                                                            \
    "  hint 34\n" /* bti c */                                                                      \
    "  stp x29, x30, [sp, -48]!\n"                                                                 \
    "  .cfi_adjust_cfa_offset 48\n"                                                                \
    "  .cfi_rel_offset x29, 0\n"                                                                   \
    "  .cfi_rel_offset x30, 8\n"                                                                   \
    "  mov x29, sp\n"                                                                              \
    "  stp x0, x1, [sp, 16]\n"                                                                     \
    "  str x2, [sp, 32]\n"                                                                         \
    "  bl " name "_decide\n"                                                                       \
    "  mov x16, x0\n"                                                                              \
    "  mov x17, x1\n"                                                                              \
    "  ldp x0, x1, [sp, 16]\n"                                                                     \
    "  ldr x2, [sp, 32]\n"                                                                         \
    "  ldp x29, x30, [sp], 48\n"                                                                   \
    "  .cfi_adjust_cfa_offset -48\n"                                                               \
    "  .cfi_restore x29\n"                                                                         \
    "  .cfi_restore x30\n"                                                                         \
    "  cbz x16, 1f\n"                                                                              \
    "  br x16\n"                                                                                   \
    "1:\n"                                                                                         \
    "  mov x0, x17\n"                                                                              \
    "  ret\n"
#else
#error "weightpool supports x86-64 and aarch64"
#endif

#define DOOR_START(name)                                                                           \
    ".pushsection .text\n"                                                                         \
    ".balign 4\n"                                                                                  \
    ".globl " name "\n"                                                                            \
    ".type " name ", %function\n" name ":\n"                                                       \
    "  .cfi_startproc\n"
#define DOOR_END(name)                                                                             \
    "  .cfi_endproc\n"                                                                             \
    ".size " name ", . - " name "\n"                                                               \
    ".popsection\n"

__asm__(DOOR_START("dlsym") DOOR_BODY("dlsym") DOOR_END("dlsym"));
__asm__(DOOR_START("dlvsym") DOOR_BODY("dlvsym") DOOR_END("dlvsym"));
