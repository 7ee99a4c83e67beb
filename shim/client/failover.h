#include "shim/client/server.h"
