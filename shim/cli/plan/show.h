/* A placement, for programs and for people. */
#pragma once

#include <jansson.h>

#include "shim/cli/plan/placement.h"

json_t *placement_json(const struct placement *placement);

void placement_print(const struct placement *placement);
