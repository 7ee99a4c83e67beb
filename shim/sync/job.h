#include "shim/sync/lock.h"
