/* Examines a run of whole pages in host memory, on several threads. Needs no lock. */
#pragma once

#include "shim/rules/page.h"

struct hashing {
    const char *bytes;
    size_t page_size, count;
    uint64_t seed;
    struct page_facts *facts; /* one for each page; those with a digest are left alone */
    _Atomic size_t next;
};

/* Other threads start on it, while the caller is free to copy the same bytes. */
void hashing_begin(struct hashing *hashing);

/* Does what is left, and returns when all of `facts` is filled. */
void hashing_end(struct hashing *hashing);
