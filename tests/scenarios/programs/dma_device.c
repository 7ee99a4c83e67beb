// Stands for the libraries of RDMA, GPUDirect Storage and gdrcopy, under each one's name. Like a
// device, it holds on to the physical pages that it was given, and ignores their protection.
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/types.h>
#include <sys/uio.h>

#define CALL(type, name, ...)                                                                      \
    type name(__VA_ARGS__);                                                                        \
    type name(__VA_ARGS__)

enum {
    PAGE = 2 << 20,
    MOST_PAGES = 64
};

struct status {
    int error, cause;
};

static char *pages[MOST_PAGES];

// A second mapping of the same pages. It fails where the simulator has none.
static bool hold(char *address, size_t size) {
    for (size_t i = 0; i < size / PAGE && i < MOST_PAGES; i++) {
        pages[i] = mremap(address + i * PAGE, 0, PAGE, MREMAP_MAYMOVE);
        if (pages[i] == MAP_FAILED || mprotect(pages[i], PAGE, PROT_READ | PROT_WRITE) != 0) {
            errno = EFAULT;
            return false;
        }
    }
    return true;
}

CALL(void, device_clear_word, size_t offset) {
    memset(pages[offset / PAGE] + offset % PAGE, 0, sizeof(uint64_t));
}

static void *region(char *address, size_t size) {
    return hold(address, size) ? pages : NULL;
}

CALL(void *, ibv_reg_mr, void *domain, char *address, size_t size) {
    return region(address, size);
}

CALL(void *, ibv_reg_mr_iova, void *domain, char *address, size_t size) {
    return region(address, size);
}

CALL(void *, ibv_reg_mr_iova2, void *domain, char *address, size_t size) {
    return region(address, size);
}

CALL(void *, ibv_reg_mr_ex, void *domain, const uintptr_t *words) {
    return region((char *)words[4], words[0]);
}

CALL(int, ibv_rereg_mr, void *old, int changes, void *domain, char *address, size_t size) {
    return hold(address, size) ? 0 : -1;
}

CALL(void *, mlx5dv_devx_umem_reg, void *card, char *address, size_t size) {
    return region(address, size);
}

CALL(void *, mlx5dv_devx_umem_reg_ex, void *card, const struct iovec *range) {
    return region(range->iov_base, range->iov_len);
}

CALL(int, gdr_pin_buffer, void *gdr, char *address, size_t size) {
    return hold(address, size) ? 0 : errno;
}

CALL(int, gdr_pin_buffer_v2, void *gdr, char *address, size_t size) {
    return hold(address, size) ? 0 : errno;
}

CALL(struct status, cuFileBufRegister, char *address, size_t size) {
    return (struct status){!hold(address, size), 0};
}

CALL(ssize_t, cuFileRead, void *file, char *base, size_t size, off_t from, off_t offset) {
    return hold(base + offset, size) ? (ssize_t)size : -1;
}

CALL(ssize_t, cuFileReadv, void *file, const struct iovec *range) {
    return hold(range->iov_base, range->iov_len) ? (ssize_t)range->iov_len : -1;
}

CALL(struct status, cuFileReadAsync, void *file, char *base, const size_t *size) {
    return (struct status){!hold(base, *size), 0};
}

CALL(struct status, cuFileBatchIOSubmit, void *batch, unsigned count, const uintptr_t *words) {
    return (struct status){!hold((char *)words[1] + words[3], words[4]), 0};
}
