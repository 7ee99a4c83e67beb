#include "shim/cli/installation.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>

bool installation_find_command(char path[PATH_MAX], struct failure *failure) {
    /* Started as `ld.so weightpool`, /proc names the loader. A sandbox may have no /proc. */
    const char *started = (const char *)getauxval(AT_EXECFN);
    bool through_loader = !getauxval(AT_BASE);
    return (!through_loader && realpath("/proc/self/exe", path)) ||
           realpath(through_loader ? program_invocation_name : started, path) ||
           fail(failure, "cannot tell where this command is: %m");
}

bool installation_find_library(char path[PATH_MAX], struct failure *failure) {
    static const char *const places[] = {".", "../lib"};
    char command[PATH_MAX];
    if (!installation_find_command(command, failure))
        return false;
    const char *folder = dirname(command);
    for (size_t i = 0; i < LENGTH(places); i++) {
        char candidate[2 * PATH_MAX];
        snprintf(candidate, sizeof candidate, "%s/%s/" LIBRARY_NAME, folder, places[i]);
        if (realpath(candidate, path))
            return true;
    }
    return fail(failure, "cannot find " LIBRARY_NAME " in %s or in %s/../lib", folder, folder);
}
