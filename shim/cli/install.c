/* `weightpool install`. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim/base/descriptor.h"
#include "shim/cli/cli.h"
#include "shim/cli/installation.h"

#define MODE 0755

static void make_folders(char *path) {
    for (char *end = path + 1;; end++) {
        char saved = *end;
        if (saved && saved != '/')
            continue;
        *end = '\0';
        struct stat status;
        if (mkdir(path, MODE) != 0 && (errno != EEXIST || stat(path, &status) != 0))
            cli_die("cannot create the directory %s: %m", path);
        *end = saved;
        if (!saved)
            return;
    }
}

static bool copy_contents(int from, int to) {
    static char block[64 * KIB];
    ssize_t size = 0;
    while ((size = read(from, block, sizeof block)) > 0)
        if (!descriptor_write(to, block, (size_t)size))
            return false;
    return size == 0 && fchmod(to, MODE) == 0 && fsync(to) == 0;
}

/* Running processes have the old file mapped, so it is replaced and never written to. */
static void install_file(const char *source, const char *folder, const char *name) {
    char path[PATH_MAX], partial[PATH_MAX];
    if (snprintf(partial, sizeof partial, "%s/.%s.XXXXXX", folder, name) >= PATH_MAX ||
        snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX)
        cli_die("the path %s is too long", folder);
    int from = open(source, O_RDONLY | O_CLOEXEC);
    if (from < 0)
        cli_die("cannot read %s: %m", source);
    int to = mkostemp(partial, O_CLOEXEC);
    if (to < 0)
        cli_die("cannot write to %s: %m", folder);
    if (!copy_contents(from, to) || close(to) != 0 || rename(partial, path) != 0) {
        int error = errno;
        unlink(partial);
        cli_die("cannot write %s: %s", path, strerror(error));
    }
    close(from);
    cli_print("installed %s", path);
}

static int install(struct cli_arguments *arguments) {
    while (cli_next_option(arguments) >= 0)
        continue;
    if (arguments->operand_count != 1 || !arguments->operands[0][0])
        cli_usage_error(arguments, "name one directory to install into");
    char command[PATH_MAX], library[PATH_MAX];
    struct failure failure;
    if (!installation_find_command(command, &failure) ||
        !installation_find_library(library, &failure))
        cli_die("%s", failure.text);
    /* The server that uses the files may run as another user. */
    umask(0022);
    make_folders(arguments->operands[0]);
    /* The library goes first, so that whoever finds the command finds both. */
    install_file(library, arguments->operands[0], LIBRARY_NAME);
    install_file(command, arguments->operands[0], COMMAND_NAME);
    return EXIT_SUCCESS;
}

const struct cli_command install_command = {
    .name = "install",
    .summary = "copy this command and its library into a directory",
    .operands = "DIRECTORY",
    .description =
        "Copies weightpool and libweightpool.so into DIRECTORY, which it makes if need be.\n"
        "Each file appears whole, and programs that run from older copies go on. It\n"
        "needs no shell, which suits an init container.\n",
    .examples = "  weightpool install /opt/weightpool\n",
    .run = install,
};
