#include "shim/base/log.h"
