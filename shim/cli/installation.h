/* Where this command and its library are. */
#pragma once

#include <limits.h>

#include "shim/base/log.h"

#define COMMAND_NAME "weightpool"
#define LIBRARY_NAME "libweightpool.so"

bool installation_find_command(char path[PATH_MAX], struct failure *failure);

/* Looks beside the command, then in ../lib. The path is absolute. */
bool installation_find_library(char path[PATH_MAX], struct failure *failure);
