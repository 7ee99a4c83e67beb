#ifndef STANDIN_LAYOUT_H
#define STANDIN_LAYOUT_H

enum {
    LAYOUT_MAX_PARAMETERS = 256
};

/* Where a kernel's parameters lie in its argument block, in bytes and in declaration order. */
struct layout {
    unsigned count;
    struct parameter {
        unsigned offset, size;
    } parameters[LAYOUT_MAX_PARAMETERS];
};

#endif
