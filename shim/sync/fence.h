#include "shim/sync/drain.h"
