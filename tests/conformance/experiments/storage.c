// GPUDirect Storage reads into VMM memory. cuFile is optional, so its header is not used.
#include "tests/conformance/experiments/experiment.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CUFILE "libcufile.so.0"
#define FILE_SIZE (4 * MIB)

enum {
    CUFILE_OPAQUE_DESCRIPTOR = 1
};

struct cufile_status {
    int error;
    CUresult driver_error;
};

struct cufile_description {
    int type;
    union {
        int descriptor;
        void *pointer;
    };
    const void *operations;
};

static int pattern_file(uint32_t seed) {
    FILE *file = tmpfile();
    void *contents = malloc(FILE_SIZE);
    REQUIRE(file && contents);
    pattern_make(contents, FILE_SIZE, seed);
    REQUIRE(fwrite(contents, FILE_SIZE, 1, file) == 1 && fflush(file) == 0);
    free(contents);
    int descriptor = dup(fileno(file));
    REQUIRE(descriptor >= 0);
    fclose(file);
    if (fcntl(descriptor, F_SETFL, O_DIRECT) != 0)
        say("the file system has no direct I/O, so cuFile will copy through the host");
    return descriptor;
}

static void read_into(int channel, const void *access) {
    (void)channel;
    struct cufile_status (*register_file)(void **, struct cufile_description *) =
        optional_symbol(CUFILE, "cuFileHandleRegister");
    ssize_t (*read_file)(void *, void *, size_t, off_t, off_t) =
        optional_symbol(CUFILE, "cuFileRead");
    gpu_open();
    CUdeviceptr address = vmm_map_new(2, SHARED_SIZE), target = address + SHARED_SIZE - 2 * MIB;
    pattern_upload(target, FILE_SIZE, 1);
    REQUIRE_CUDA(vmm_set_access(address, 2 * SHARED_SIZE, *(const CUmemAccess_flags *)access));

    struct cufile_description description = {.type = CUFILE_OPAQUE_DESCRIPTOR,
                                             .descriptor = pattern_file(2)};
    void *file;
    struct cufile_status status = register_file(&file, &description);
    if (status.error != 0)
        child_skip("cuFile refuses the file (error %d)", status.error);
    say("  cuFileRead of %zu bytes returns %zd", FILE_SIZE,
        read_file(file, (void *)target, FILE_SIZE, 0, 0));
    if (say_result("  next synchronise", cuCtxSynchronize()))
        say("  the memory holds the file: %s; its old bytes: %s",
            yes_or_no(copy_sees_pattern(target, FILE_SIZE, 2)),
            yes_or_no(copy_sees_pattern(target, FILE_SIZE, 1)));
}

void experiment_storage(void) {
    REQUIRE(setenv("CUFILE_LOGFILE_PATH", "/dev/null", 0) == 0); // or it litters the directory
    say("into two writable handles");
    trial_run(read_into, &(CUmemAccess_flags){READ_WRITE});
    say("into two read-only handles");
    trial_run(read_into, &(CUmemAccess_flags){READ_ONLY});
}
