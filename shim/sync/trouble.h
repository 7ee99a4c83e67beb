#include "shim/sync/process.h"
