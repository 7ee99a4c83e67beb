#include "shim/client/neighbours.h"
