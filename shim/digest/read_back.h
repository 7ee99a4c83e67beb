/* Digests pages of a GPU on the host, at the speed of the bus. */
#pragma once

#include "shim/digest/pages.h"

/* Fills in a page's facts for each address. Other threads digest one chunk while the next is
 * copied. Nothing of it is left running when it returns. */
CUresult digest_by_reading_back(struct gpu_pages pages, struct page_facts *facts);
