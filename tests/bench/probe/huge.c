// Host memory for a model that is larger than this machine. No kernel reads it, so one handle,
// offered with the digests of each place, can stand for all of the pool.
#include "tests/bench/probe/probe.h"
#include "tests/support/pattern.h"

#include <stdlib.h>
#include <string.h>

#include "shim/client/requests.h"

#define TENSOR (11 * MIB + 4096)
// Long enough for the last settle, which frees the buffers.
#define REST_SECONDS 2

static char *make_cell(void) {
    char *bytes = malloc(CELL_SIZE);
    REQUIRE(bytes);
    pattern_fill((void *)bytes, 1, 0, CELL_SIZE);
    return bytes;
}

// Equal pages would be one entry in the keeper.
static void number_pages(char *cell, uint64_t start) {
    for (uint64_t offset = start; offset < start + CELL_SIZE; offset += 64 * KIB)
        memcpy(cell + (offset - start), &offset, sizeof offset);
}

static int export_cell(const char *bytes, size_t *page_size) {
    const CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu_device()};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .requestedHandleTypes =
                                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                            .location = location};
    const CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    int descriptor;
    REQUIRE_CUDA(
        cuMemGetAllocationGranularity(page_size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    REQUIRE_CUDA(cuMemCreate(&handle, CELL_SIZE, &properties, 0));
    REQUIRE_CUDA(cuMemAddressReserve(&address, CELL_SIZE, 0, 0, 0));
    REQUIRE_CUDA(cuMemMap(address, CELL_SIZE, 0, handle, 0));
    REQUIRE_CUDA(cuMemSetAccess(address, CELL_SIZE, &access, 1));
    REQUIRE_CUDA(cuMemcpyHtoD(address, bytes, CELL_SIZE));
    REQUIRE_CUDA(cuCtxSynchronize());
    REQUIRE_CUDA(cuMemExportToShareableHandle(&descriptor, handle,
                                              CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    return descriptor;
}

// Runs without the preload, as a client of the keeper.
void job_stock(char **arguments) {
    struct offer_request offer = {.place.allocation_size = parse_mib(arguments[0]), .origin = 1};
    struct place *place = &offer.place;
    struct failure failure;
    gpu_open();
    settings_load();
    if (!client_connect(false, &failure))
        fatal("%s", failure.text);
    char *bytes = make_cell();
    const int descriptor = export_cell(bytes, &place->page_size);
    CUuuid uuid;
    REQUIRE_CUDA(cuDeviceGetUuid(&uuid, gpu_device()));
    memcpy(place->gpu.bytes, uuid.bytes, sizeof place->gpu.bytes);

    const uint32_t pages = (uint32_t)(CELL_SIZE / place->page_size);
    struct digest digests[MAX_ITEMS];
    while (place->end * place->page_size < place->allocation_size) {
        place->first = place->end;
        place->end += pages;
        number_pages(bytes, place->first * place->page_size);
        for (uint32_t i = 0; i < pages; i++)
            digests[i] =
                digest_bytes(bytes + i * place->page_size, place->page_size, client_seed());
        REQUIRE(request_commit(&offer, digests, descriptor, &(struct found){0}) == COMMIT_STORED);
    }
    free(bytes);
    stay();
}

void job_reload(char **arguments) {
    const size_t size = parse_mib(arguments[0]);
    char *bytes = make_cell();
    gpu_open();
    const double before = own_memory();
    double most = before;
    const CUdeviceptr address = gpu_allocate(size);
    REQUIRE(counters().deferred_bytes == size);
    for (size_t offset = 0, length; offset < size; offset += length) {
        if (offset % CELL_SIZE == 0)
            number_pages(bytes, offset);
        length = MIN(TENSOR, CELL_SIZE - offset % CELL_SIZE);
        REQUIRE_CUDA(cuMemcpyHtoD(address + offset, bytes + offset % CELL_SIZE, length));
        const double now = own_memory();
        most = MAX(most, now);
    }
    REQUIRE(WEIGHTPOOL_COMMIT() == (int64_t)size);
    report("loading", most - before);
    nanosleep(&(struct timespec){.tv_sec = REST_SECONDS}, NULL);
    report("after", own_memory() - before);
    free(bytes);
    stay();
}
