#include "shim/client/client.h"
