#include "shim/cli/target.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "shim/base/descriptor.h"

/* As in the kernel. */
#define SCRIPT_DEPTH 4
#define SCRIPT_LINE 256

struct elf {
    bool is_64_bit;
    uint16_t machine;
    char loader[PATH_MAX]; /* empty in a static program */
};

static bool is_program(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static bool find_program(const char *name, char path[PATH_MAX]) {
    if (strchr(name, '/'))
        return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && is_program(path);
    const char *folders = getenv("PATH");
    for (folders = folders ? folders : "/bin:/usr/bin";; folders++) {
        int length = (int)strcspn(folders, ":");
        if (snprintf(path, PATH_MAX, "%.*s%s/%s", length, folders, length ? "" : ".", name) <
                PATH_MAX &&
            is_program(path))
            return true;
        folders += length;
        if (!*folders)
            return false;
    }
}

static bool follow_scripts(char path[PATH_MAX]) {
    for (int depth = 0; depth <= SCRIPT_DEPTH; depth++) {
        char line[SCRIPT_LINE] = "";
        descriptor_read_file(path, line, sizeof line);
        if (strncmp(line, "#!", 2) != 0)
            return true;
        const char *interpreter = line + 2 + strspn(line + 2, " \t");
        snprintf(path, PATH_MAX, "%.*s", (int)strcspn(interpreter, " \t\n"), interpreter);
        if (!is_program(path))
            return false;
    }
    return false;
}

static bool read_at(int file, void *into, size_t size, uint64_t offset) {
    return pread(file, into, size, (off_t)offset) == (ssize_t)size;
}

static bool read_elf(const char *path, struct elf *elf) {
    *elf = (struct elf){0};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    Elf64_Ehdr header = {0};
    bool valid =
        read_at(file, &header, sizeof header, 0) && memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
    elf->is_64_bit = header.e_ident[EI_CLASS] == ELFCLASS64;
    elf->machine = header.e_machine;
    for (uint64_t i = 0; valid && elf->is_64_bit && i < header.e_phnum; i++) {
        Elf64_Phdr segment = {0};
        valid = read_at(file, &segment, sizeof segment, header.e_phoff + i * header.e_phentsize);
        if (valid && segment.p_type == PT_INTERP)
            valid = segment.p_filesz < sizeof elf->loader &&
                    read_at(file, elf->loader, segment.p_filesz, segment.p_offset);
    }
    close(file);
    return valid;
}

static bool gains_privileges(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 &&
           (((status.st_mode & S_ISUID) && status.st_uid != getuid()) ||
            ((status.st_mode & S_ISGID) && status.st_gid != getgid()) ||
            (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0));
}

/* What ldd does: glibc's loader maps everything, checks the versions, and stops there. */
static _Noreturn void rehearse(const char *loader, const char *program, const char *library,
                               int complaints) {
    /* In this order, since the standard descriptors may have been closed. */
    if (dup2(complaints, STDERR_FILENO) < 0 || !freopen("/dev/null", "w", stdout) ||
        setenv("LD_PRELOAD", library, 1) != 0 || setenv("LD_TRACE_LOADED_OBJECTS", "1", 1) != 0 ||
        unsetenv("LD_DEBUG") != 0)
        _exit(EXIT_FAILURE);
    execl(loader, loader, program, (char *)NULL);
    _exit(EXIT_FAILURE);
}

static bool loader_accepts(const char *loader, const char *program, const char *library,
                           struct failure *failure) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return true;
    ends[1] = descriptor_raise(ends[1]);
    pid_t child = fork();
    if (child == 0)
        rehearse(loader, program, library, ends[1]);
    close(ends[1]);

    bool accepted = true;
    FILE *complaints = fdopen(ends[0], "r");
    for (char line[2 * PATH_MAX]; complaints && fgets(line, sizeof line, complaints);)
        if (accepted && strstr(line, library))
            accepted = fail(failure, "%s cannot load the library%s: %.*s", program,
                            strstr(line, "GLIBC_") ? ", because its glibc is too old (the release "
                                                     "tarball needs only 2.28)"
                                                   : "",
                            (int)strcspn(line, "\n"), line);
    if (complaints)
        fclose(complaints);
    else
        close(ends[0]);
    int status = 0;
    if (child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status) && accepted)
        return fail(failure, "the loader of %s crashes on %s (%s); is the file cut short?", program,
                    library, strsignal(WTERMSIG(status)));
    return accepted;
}

static bool can_load(const char *path, const struct elf *program, const char *library,
                     struct failure *failure) {
    struct elf ours;
    if (!read_elf(library, &ours))
        return fail(failure, "%s is unreadable, or no shared library", library);
    if (!program->is_64_bit || program->machine != ours.machine)
        return fail(failure, "%s is built for another processor than %s", path, library);
    if (strstr(program->loader, "musl"))
        return fail(failure,
                    "%s is built for musl, and the library needs glibc, as NVIDIA's driver does; "
                    "use an image that is not Alpine",
                    path);
    /* Another loader would not know the request, and would run the program. */
    return !strstr(program->loader, "/ld-linux") ||
           loader_accepts(program->loader, path, library, failure);
}

enum target_verdict target_check(const char *name, const char *library, struct failure *failure) {
    char path[PATH_MAX];
    struct elf program;
    if (strpbrk(library, PRELOAD_SEPARATORS)) {
        fail(
            failure,
            "LD_PRELOAD cannot name %.350s, whose path has a space or a colon; `weightpool install "
            "DIRECTORY` makes a copy elsewhere",
            library);
        return TARGET_CANNOT_LOAD;
    }
    if (!find_program(name, path) || !follow_scripts(path) || !read_elf(path, &program))
        return TARGET_LOADS;
    if (program.is_64_bit && !program.loader[0]) {
        fail(failure, "%s is linked statically, so only the programs that it starts can share",
             path);
        return TARGET_IGNORES;
    }
    if (gains_privileges(path)) {
        fail(failure, "%s gains privileges when it starts, so the loader ignores LD_PRELOAD", path);
        return TARGET_IGNORES;
    }
    return can_load(path, &program, library, failure) ? TARGET_LOADS : TARGET_CANNOT_LOAD;
}

void target_explain(const char *name, int error, struct failure *cause) {
    char path[PATH_MAX];
    if (!find_program(name, path) || follow_scripts(path))
        fail(cause, "%s", strerror(error));
    else
        fail(cause, "its interpreter %.300s: %s%s", path, strerror(error),
             strchr(path, '\r') ? "; the script has Windows line ends" : "");
}
