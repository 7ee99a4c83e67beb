/* Copies and fills that are no first upload: they only need their pages real, and writable. */
#pragma once

#include "shim/gpu/spans.h"
#include "shim/rules/terms.h"

/* Whether the driver can have it as it is. Called inside the gate, without the lock. */
bool access_is_ready(struct span span);

/* Backs its pages, and for a write makes them private. */
CUresult access_prepare(struct span span, struct terms terms);

/* The same, for a copy that may only be `recorded` by a capture. That must not drain, so its pages
 * stay shared until the graph is launched. */
CUresult access_prepare_for(struct span span, bool recorded, struct terms terms);
