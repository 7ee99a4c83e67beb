/* Writing the bytes that are there already is no write. A program does that when it loads its model
 * again, or a checkpoint of the same weights. */
#pragma once

#include "shim/rules/page.h"
#include "shim/rules/pieces.h"
#include "shim/space/allocation.h"

bool rewrite_is_worth_comparing(const struct page *page);

/* Whether such a page holds these bytes, so that their copy is skipped. `facts` are those of the
 * bytes if they are a whole page, and may be NULL. The program's stream must be at rest. */
bool rewrite_skip(struct allocation *allocation, uint32_t index, struct piece piece,
                  const char *bytes, const struct page_facts *facts);
