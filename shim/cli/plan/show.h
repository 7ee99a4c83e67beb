/* A placement, for programs and for people. */
#ifndef WEIGHTPOOL_CLI_PLAN_SHOW_H
#define WEIGHTPOOL_CLI_PLAN_SHOW_H

#include <jansson.h>

#include "shim/cli/plan/placement.h"

json_t *placement_json(const struct placement *placement);

void placement_print(const struct placement *placement);

#endif
