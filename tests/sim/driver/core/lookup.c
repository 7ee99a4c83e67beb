// Which calls a driver of the presented version has, by symbol and through cuGetProcAddress.
#include "tests/sim/driver/core/switches.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// The loader passes over a local symbol, so dlsym then fails just as it does on an older driver.
static void symbol_hide(const struct entry_point *entry) {
    Dl_info information;
    ElfW(Sym) *symbol = NULL;
    if (!dladdr1(entry->function, &information, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
        return;
    size_t page_size = (size_t)getpagesize();
    void *page = (void *)((uintptr_t)&symbol->st_info & ~(page_size - 1));
    // Some linkers put code on the same page.
    if (mprotect(page, page_size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) {
        complain("cannot hide %s: %m", entry->symbol);
        return;
    }
    symbol->st_info = ELF64_ST_INFO(STB_LOCAL, STT_FUNC);
    mprotect(page, page_size, PROT_READ | PROT_EXEC);
}

__attribute__((constructor)) static void hide_newer_symbols(void) {
    const char *text = setting_text("CUSIM_DRIVER_VERSION");
    long version = text ? strtol(text, NULL, 10) : 0;
    if (version < 11080) // the first call complains of a bad value
        return;
    EACH_ENTRY(at) {
        if ((*at)->version > version)
            symbol_hide(*at);
    }
}

// A future variant behaves as the newest form, from an address that no symbol has. Every parameter
// of every call is made of integers, so forwarding more words than any of them takes is enough.
#define WORDS(f) f(a), f(b), f(c), f(d), f(e), f(g), f(h), f(i), f(j), f(k), f(l), f(m), f(n), f(o)
#define WORD_DECLARE(name) uintptr_t name
#define WORD_PASS(name) name
static CUresult (*_Atomic future_targets[2])(WORDS(WORD_DECLARE));

static CUresult future_legacy(WORDS(WORD_DECLARE)) {
    return future_targets[0](WORDS(WORD_PASS));
}

static CUresult future_per_thread(WORDS(WORD_DECLARE)) {
    return future_targets[1](WORDS(WORD_PASS));
}

static void *function_for(const struct entry_point *entry, int version) {
    if (!switches.future_variant || version < switches.version ||
        strcmp(entry->name, switches.future_variant) != 0)
        return entry->function;
    future_targets[entry->per_thread] = entry->function;
    return entry->per_thread ? future_per_thread : future_legacy;
}

API(cuGetProcAddress, _v2, 12000, ANYTIME, (const char *, name), (void **, function),
    (int, version), (cuuint64_t, flags), (CUdriverProcAddressQueryResult *, status)) {
    VALID(name && function && version <= switches.version);
    VALID(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, known = false;
    const struct entry_point *best = NULL;
    EACH_ENTRY(at) {
        const struct entry_point *entry = *at;
        if (entry->version > switches.version || strcmp(entry->name, name) != 0)
            continue;
        known = true;
        if (entry->version > version || (entry->per_thread && !per_thread))
            continue;
        if (!best || entry->version > best->version ||
            (entry->version == best->version && entry->per_thread))
            best = entry;
    }
    *function = best ? function_for(best, version) : NULL;
    if (status)
        *status = best    ? CU_GET_PROC_ADDRESS_SUCCESS
                  : known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                          : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    // Drivers differ here. So that callers meet both ways, those before 12.0 give an error.
    return best || switches.version >= 12000 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

API(cuGetProcAddress, , 11030, ANYTIME, (const char *, name), (void **, function), (int, version),
    (cuuint64_t, flags)) {
    return do_cuGetProcAddress_v2(name, function, version, flags, NULL);
}

API(cuDriverGetVersion, , 2020, ANYTIME, (int *, version)) {
    VALID(version);
    *version = switches.version;
    return CUDA_SUCCESS;
}

// The tables behind this call are private to NVIDIA.
API(cuGetExportTable, , 3000, ANYTIME, (const void **, table), (const CUuuid *, id)) {
    VALID(table && id);
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}
