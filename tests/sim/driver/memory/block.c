#include "tests/sim/driver/memory/block.h"

#include "tests/sim/driver/core/switches.h"
#include "tests/sim/driver/host/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE // the tarball is tested with the headers of glibc 2.28
#define MADV_COLLAPSE 25
#endif

enum {
    HUGE_PAGE = 2 << 20,
    NOISE_RUN = 256 << 10,
    PEEK = MSG_PEEK | MSG_DONTWAIT,
    RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
};

// What travels with the memfd.
struct label {
    uint64_t host, serial, size;
    uint32_t index;
    uint16_t gpu;
    uint8_t rdma, decompresses;
};

static uint64_t noise[NOISE_RUN / sizeof(uint64_t) * 2];

static void noise_make(void) {
    uint64_t seed = random_word();
    for (size_t i = 0; i < COUNT_OF(noise); i++)
        noise[i] = mix_word(seed + i);
}

// Each run starts elsewhere in the noise, so that pages differ.
static bool noise_write(int file, size_t size, uint64_t serial) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, noise_make);
    for (size_t done = 0; done < size;) {
        const char *run = (char *)noise + mix_word(mix_word(serial) + done) % NOISE_RUN;
        ssize_t written =
            TEMP_FAILURE_RETRY(write(file, run, size - done < NOISE_RUN ? size - done : NOISE_RUN));
        if (written <= 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

// Huge pages take a third of the time to fill, map and free. Linux gives a memfd one only in place
// of a small page that is there already. If it refuses, the small ones serve.
static void ask_for_huge_pages(int file, size_t size) {
    size_t whole = size / HUGE_PAGE * HUGE_PAGE;
    void *view = whole ? (void *)addresses_reserve(whole, HUGE_PAGE, 0) : NULL;
    if (!view)
        return;
    bool seeded = mmap(view, whole, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) == view;
    for (size_t offset = 0; seeded && offset < whole; offset += HUGE_PAGE)
        seeded = pwrite(file, "", 1, (off_t)offset) == 1;
    if (seeded)
        madvise(view, whole, MADV_COLLAPSE);
    munmap(view, whole);
}

static bool is_spare(int file, size_t size) {
    struct stat status;
    return fcntl(file, F_GET_SEALS) == (F_SEAL_SHRINK | F_SEAL_GROW) && fstat(file, &status) == 0 &&
           (size_t)status.st_size == size;
}

// Pages that a file has already take a fifth of the time of new ones. A lock lasts as long as the
// open file does in any descriptor, mapping or message, so one that can be locked is unused.
static int spare_take(size_t size) {
    if (!switches.spares || switches.sparse || size < HUGE_PAGE)
        return -1;
    size_t rounded = HUGE_PAGE;
    while (rounded < size)
        rounded *= 2;
    for (unsigned number = 0;; number++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%zu-%u", switches.spares, rounded, number);
        int file = open(path, O_RDWR | O_CLOEXEC);
        if (file < 0 || (is_spare(file, rounded) && flock(file, LOCK_EX | LOCK_NB) == 0))
            return file;
        close(file);
    }
}

static CUresult create(unsigned account, CUdevice device, size_t size, struct block **created) {
    struct charge charge;
    if (!capacity_charge(account, size, &charge))
        return CUDA_ERROR_OUT_OF_MEMORY;
    int programs_errno = errno, spare = spare_take(size);
    errno = programs_errno;
    int file = descriptor_keep(spare >= 0 ? spare : memfd_create("cusim", MFD_CLOEXEC));
    driver_unlock();
    bool filled = file >= 0 && (spare >= 0 || ftruncate(file, (off_t)size) == 0);
    if (filled && !switches.sparse) {
        ask_for_huge_pages(file, size);
        filled = noise_write(file, size, charge.serial);
    }
    if (!filled)
        complain("the host cannot back %zu bytes of device memory: %m", size);
    driver_lock();
    if (!filled) {
        descriptor_close(file);
        capacity_drop(charge, true);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    struct block block = {.references = 1,
                          .size = size,
                          .device = device,
                          .charge = charge,
                          .owned = true,
                          .descriptor = file};
    *created = must_copy(&block, sizeof block);
    return CUDA_SUCCESS;
}

CUresult block_create(CUdevice device, size_t size, struct block **created) {
    return create(devices[device].gpu, device, size, created);
}

CUresult block_create_on_host(CUmemLocationType place, size_t size, struct block **created) {
    TRY(create(HOST_OWN_MEMORY, 0, size, created));
    (*created)->host_place = place;
    return CUDA_SUCCESS;
}

void block_release(struct block *block) {
    if (--block->references)
        return;
    descriptor_close(block->descriptor);
    capacity_drop(block->charge, block->owned);
    free(block);
}

static bool block_wrap(struct block *block) {
    uint16_t account = block->host_place ? HOST_OWN_MEMORY : devices[block->device].gpu;
    struct label label = {
        host->identity, block->charge.serial, block->size,        block->charge.index,
        account,        block->rdma,          block->decompresses};
    struct sockaddr_un address = host_socket_address(BLOCK_SOCKET, label.serial);
    int wrapper = descriptor_keep(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (wrapper < 0)
        return false;
    if (!host_socket_bind(wrapper, &address) ||
        !descriptor_send(wrapper, &address, &label, sizeof label, block->descriptor)) {
        complain("the host cannot export device memory: %m");
        descriptor_close(wrapper);
        unlink(address.sun_path);
        return false;
    }
    capacity_mark_exported(block->charge);
    descriptor_close(block->descriptor);
    block->descriptor = wrapper;
    block->exported = true;
    return true;
}

CUresult block_export(struct block *block, int *descriptor) {
    if (!block->exported && !block_wrap(block))
        return CUDA_ERROR_OPERATING_SYSTEM;
    int copy = fcntl(block->descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    *descriptor = copy;
    return CUDA_SUCCESS;
}

CUresult block_import(int descriptor, struct block **imported) {
    struct label label;
    if (recv(descriptor, &label, sizeof label, PEEK | MSG_TRUNC) != sizeof label ||
        label.host != host->identity)
        return CUDA_ERROR_UNKNOWN;
    bool on_host = label.gpu == HOST_OWN_MEMORY;
    CUdevice device = on_host ? 0 : device_of_gpu(label.gpu);
    TRY(device_check(device));
    if (label.serial <= host->gpus[label.gpu].stale_until)
        return CUDA_ERROR_UNKNOWN;
    struct block block = {.references = 1,
                          .size = label.size,
                          .device = device,
                          .host_place = on_host ? CU_MEM_LOCATION_TYPE_HOST_NUMA : 0,
                          .exportable = true,
                          .rdma = label.rdma,
                          .decompresses = label.decompresses,
                          .charge = {label.index, label.serial},
                          .exported = true,
                          .descriptor = descriptor_keep(fcntl(descriptor, F_DUPFD_CLOEXEC, 0))};
    if (block.descriptor < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    block.owned = capacity_adopt(block.charge);
    *imported = must_copy(&block, sizeof block);
    return CUDA_SUCCESS;
}

CUresult block_map(const struct block *block, CUdeviceptr address, int protection) {
    struct label label;
    int file = block->exported ? descriptor_receive(block->descriptor, &label, sizeof label, PEEK)
                               : block->descriptor;
    if (file < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    void *mapped = mmap((void *)address, block->size, protection, MAP_SHARED | MAP_FIXED, file, 0);
    if (block->exported)
        close(file);
    if (mapped == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    madvise(mapped, block->size, MADV_DONTFORK);
    return CUDA_SUCCESS;
}

CUdeviceptr addresses_reserve(size_t size, size_t alignment, CUdeviceptr hint) {
    if (size > SIZE_MAX / 4 || alignment > SIZE_MAX / 4)
        return 0;
    char *found = mmap((void *)hint, size + alignment, PROT_NONE, RESERVED, -1, 0);
    if (found == MAP_FAILED)
        return 0;
    size_t skipped = round_up((uintptr_t)found, alignment) - (uintptr_t)found;
    if (skipped)
        munmap(found, skipped);
    munmap(found + skipped + size, alignment - skipped);
    return (uintptr_t)found + skipped;
}

CUresult addresses_clear(CUdeviceptr address, size_t size) {
    void *cleared = mmap((void *)address, size, PROT_NONE, RESERVED | MAP_FIXED, -1, 0);
    return cleared == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}
