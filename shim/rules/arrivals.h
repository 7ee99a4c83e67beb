#include "shim/rules/turns.h"
