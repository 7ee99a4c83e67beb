/* Copies and fills that are no first upload: they only need their pages real, and writable. */
#pragma once

#include "shim/gpu/spans.h"
#include "shim/rules/page.h"
#include "shim/rules/terms.h"
#include "shim/space/allocation.h"

/* Whether the driver can have it as it is. Called inside the gate, without the lock. */
bool access_is_ready(struct span span);

/* Backs its pages, and for a write makes them private. */
CUresult access_prepare(struct span span, struct terms terms);

/* The same, for a copy that may only be `recorded` by a capture. That must not drain, so its pages
 * stay shared until the graph is launched. */
CUresult access_prepare_for(struct span span, bool recorded, struct terms terms);

/* Writing the bytes that are there already is no write. A program does that when it loads its model
 * again, or a checkpoint of the same weights. */
bool rewrite_is_worth_comparing(const struct page *page);

/* Whether such a page holds these bytes, so that their copy is skipped. `facts` are those of the
 * bytes if they are a whole page, and may be NULL. The program's stream must be at rest. */
bool rewrite_skip(struct allocation *allocation, uint32_t index, struct piece piece,
                  const char *bytes, const struct page_facts *facts);
