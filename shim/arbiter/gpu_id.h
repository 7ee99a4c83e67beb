#include "shim/arbiter/protocol.h"
