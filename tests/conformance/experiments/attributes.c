// Every pointer attribute, for ordinary memory and for two handles in one reservation.
#include "tests/conformance/experiments/experiment.h"

#include <inttypes.h>
#include <stdio.h>

#define ATTRIBUTE(name)                                                                            \
    { #name, CU_POINTER_ATTRIBUTE_##name }

static const struct {
    const char *name;
    CUpointer_attribute id;
} ATTRIBUTES[] = {
    ATTRIBUTE(CONTEXT),
    ATTRIBUTE(MEMORY_TYPE),
    ATTRIBUTE(DEVICE_POINTER),
    ATTRIBUTE(HOST_POINTER),
    ATTRIBUTE(P2P_TOKENS),
    ATTRIBUTE(SYNC_MEMOPS),
    ATTRIBUTE(BUFFER_ID),
    ATTRIBUTE(IS_MANAGED),
    ATTRIBUTE(DEVICE_ORDINAL),
    ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE),
    ATTRIBUTE(RANGE_START_ADDR),
    ATTRIBUTE(RANGE_SIZE),
    ATTRIBUTE(MAPPED),
    ATTRIBUTE(ALLOWED_HANDLE_TYPES),
    ATTRIBUTE(IS_GPU_DIRECT_RDMA_CAPABLE),
    ATTRIBUTE(ACCESS_FLAGS),
    ATTRIBUTE(MEMPOOL_HANDLE),
    ATTRIBUTE(MAPPING_SIZE),
    ATTRIBUTE(MAPPING_BASE_ADDR),
    ATTRIBUTE(MEMORY_BLOCK_ID),
    ATTRIBUTE(IS_HW_DECOMPRESS_CAPABLE),
};

enum {
    POINTER_ROW = 0,
    BASE_ROW = 1,
    SIZE_ROW = 2,
    FIRST_ATTRIBUTE_ROW = 3,
    ROWS = FIRST_ATTRIBUTE_ROW + COUNT_OF(ATTRIBUTES),
    CELL_SIZE = 20,
};

struct column {
    char cells[ROWS][CELL_SIZE];
};

static void cell_fill(char *cell, CUresult result, uint64_t value) {
    if (result == CUDA_SUCCESS)
        snprintf(cell, CELL_SIZE, "%#" PRIx64, value);
    else
        snprintf(cell, CELL_SIZE, "error %d", result);
}

static struct column column_for(CUdeviceptr address) {
    struct column column;
    CUdeviceptr base = 0;
    size_t size = 0;
    CUresult result = cuMemGetAddressRange(&base, &size, address);
    cell_fill(column.cells[POINTER_ROW], CUDA_SUCCESS, address);
    cell_fill(column.cells[BASE_ROW], result, base);
    cell_fill(column.cells[SIZE_ROW], result, size);
    for (size_t i = 0; i < COUNT_OF(ATTRIBUTES); i++) {
        uint64_t value[2] = {0}; // the tokens take two words
        result = cuPointerGetAttribute(value, ATTRIBUTES[i].id, address);
        cell_fill(column.cells[FIRST_ATTRIBUTE_ROW + i], result, value[0]);
    }
    return column;
}

static void say_row(const char *label, const char *const cells[5]) {
    say("%-26s %14s %14s %14s %14s %14s", label, cells[0], cells[1], cells[2], cells[3], cells[4]);
}

void experiment_pointer_attributes(void) {
    gpu_open();
    size_t page = vmm_page();
    CUdeviceptr ordinary = gpu_allocate(2 * page), first = vmm_map_new(2, page);
    CUdeviceptr second = first + page;
    struct column columns[5] = {column_for(ordinary), column_for(first), column_for(second)};
    REQUIRE_CUDA(cuMemUnmap(second, page));
    vmm_map_at(second, page, vmm_create(page), READ_ONLY);
    columns[3] = column_for(first);
    columns[4] = column_for(second);

    say("\"later\" is after the second handle was replaced by a read-only one");
    say_row("", (const char *[]){"ordinary", "first handle", "second handle", "first, later",
                                 "second, later"});
    static const char *const labels[] = {"pointer", "address range: base", "address range: size"};
    for (size_t row = 0; row < ROWS; row++) {
        const char *cells[COUNT_OF(columns)];
        for (size_t i = 0; i < COUNT_OF(columns); i++)
            cells[i] = columns[i].cells[row];
        say_row(row < FIRST_ATTRIBUTE_ROW ? labels[row]
                                          : ATTRIBUTES[row - FIRST_ATTRIBUTE_ROW].name,
                cells);
    }
    unsigned on = 1;
    say_result("setting SYNC_MEMOPS on VMM memory",
               cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, first));
}
