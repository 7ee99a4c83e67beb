// Calls on ranges that are not exactly one whole mapping, and what new memory holds.
#include "tests/conformance/experiments/experiment.h"

#include <stdlib.h>
#include <string.h>

static void map_halves(const char *kind, vmm_handle handle) {
    size_t page = vmm_page();
    say("%s handle of two pages", kind);
    say_result("  its first page", cuMemMap(vmm_reserve(page), page, 0, handle, 0));
    say_result("  its second page", cuMemMap(vmm_reserve(page), page, page, handle, 0));
}

void experiment_prefix_map(void) {
    gpu_open();
    say("a page has %zu KiB", vmm_page() >> 10);
    vmm_handle handle = vmm_create(2 * vmm_page());
    map_halves("own", handle);
    map_halves("imported", vmm_import(vmm_export(handle)));
}

static const char *access_text(CUdeviceptr address) {
    unsigned long long access;
    CUresult result = vmm_get_access(address, &access);
    if (result != CUDA_SUCCESS)
        return result_brief(result);
    return access == READ_WRITE ? "read-write" : access == READ_ONLY ? "read-only" : "none";
}

// The layouts are three pages long, and their first and last pages are mapped.
static CUdeviceptr one_mapping(size_t page) {
    return vmm_map_new(1, 3 * page);
}

static CUdeviceptr with_a_hole(size_t page) {
    CUdeviceptr address = vmm_map_new(3, page);
    REQUIRE_CUDA(cuMemUnmap(address + page, page));
    return address;
}

// Returns 0 if the driver does not put the two side by side.
static CUdeviceptr two_reservations(size_t page) {
    // Sizes that a driver which hands out addresses in large blocks can place exactly.
    CUdeviceptr hint = vmm_reserve(2 * GIB), first, second;
    REQUIRE_CUDA(cuMemAddressFree(hint, 2 * GIB));
    REQUIRE_CUDA(cuMemAddressReserve(&first, GIB, page, hint, 0));
    REQUIRE_CUDA(cuMemAddressReserve(&second, GIB, page, first + GIB, 0));
    if (second != first + GIB && first != second + GIB)
        return 0;
    CUdeviceptr boundary = first > second ? first : second;
    vmm_map_at(boundary - page, page, vmm_create(page), READ_WRITE);
    vmm_map_at(boundary, 2 * page, vmm_create(2 * page), READ_WRITE);
    return boundary - page;
}

static void try_range(const char *title, CUdeviceptr (*lay_out)(size_t page), size_t pages) {
    size_t page = vmm_page();
    say("%s", title);
    for (int unmap = 0; unmap <= 1; unmap++) {
        CUdeviceptr address = lay_out(page);
        if (!address) {
            say("  the driver would not place the reservations side by side");
            return;
        }
        CUresult result = unmap ? cuMemUnmap(address, pages * page)
                                : vmm_set_access(address, pages * page, READ_ONLY);
        say("  %s: %s; then the first page is %s and the last %s",
            unmap ? "unmap" : "make read-only", result_brief(result), access_text(address),
            access_text(address + 2 * page));
    }
}

void experiment_partial_ranges(void) {
    gpu_open();
    try_range("the first page of a three-page mapping", one_mapping, 1);
    try_range("two mappings and the hole between them", with_a_hole, 3);
    try_range("mappings in two adjacent reservations", two_reservations, 3);
    size_t page = vmm_page();
    say_result("freeing a reservation that is still mapped",
               cuMemAddressFree(vmm_map_new(1, page), page));
}

void experiment_fresh_memory(void) {
    enum {
        ROUNDS = 100
    };
    gpu_open();
    size_t page = vmm_page();
    unsigned char *bytes = malloc(page), *zeros = calloc(1, page);
    REQUIRE(bytes && zeros);
    int clean = 0;
    for (int round = 0; round < ROUNDS; round++) {
        CUdeviceptr address = vmm_map_new(1, page);
        REQUIRE_CUDA(cuMemcpyDtoH(bytes, address, page));
        clean += memcmp(bytes, zeros, page) == 0;
        pattern_upload(address, page, 1);
        REQUIRE_CUDA(cuMemUnmap(address, page));
        REQUIRE_CUDA(cuMemAddressFree(address, page));
    }
    say("all zero in %d of %d rounds of create, read, fill and release", clean, ROUNDS);
    free(bytes);
    free(zeros);
}
