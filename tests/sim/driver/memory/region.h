// The address space: every range that the driver knows, and who may touch it.
#pragma once

#include "tests/sim/driver/core/context.h"
#include "tests/sim/driver/memory/block.h"

enum region_kind {
    REGION_ORDINARY,
    REGION_POOLED,
    REGION_OPENED, // another process's, through legacy IPC
    REGION_MAPPING,
    REGION_MANAGED,
    REGION_PINNED,
    REGION_REGISTERED,
    REGION_VARIABLE, // of a module
};

struct range {
    CUdeviceptr start;
    size_t size;
};

// The devices that may read, and write, as bits.
struct rights {
    uint32_t read, write;
};

struct reservation {
    struct range range;
    size_t mappings;
};

struct region {
    struct range range;
    enum region_kind kind;
    uint64_t id;
    CUdevice device;
    struct context *context; // its owner; none for a mapping or pool memory
    struct block *block;
    CUdeviceptr block_start;
    struct slab *slab; // if it shares its block
    unsigned host_flags, opens;
    bool sync_memops;

    struct reservation *reservation; // a mapping's
    struct rights rights;            // a mapping's

    struct pool *pool;
    struct stream *freed_on; // set once its free is queued
    uint64_t freed_after;

    struct region *prev, *next;
    struct region *next_freed;
};

enum access {
    ACCESS_UNMAPPED,
    ACCESS_NONE,
    ACCESS_READ,
    ACCESS_WRITE,
};

extern struct region *regions;

// These two find something that overlaps the range.
struct region *region_overlapping(CUdeviceptr start, size_t size);
struct reservation *reservation_overlapping(CUdeviceptr start, size_t size);

// What the program may name now. Memory whose free is queued is there only for earlier work.
struct region *region_at(CUdeviceptr address);

// Adds a copy, with a new id.
struct region *region_add(const struct region *model);
void region_remove(struct region *region);
void reservation_add(struct range range);
void reservation_remove(struct reservation *reservation);

bool region_is_on_device(const struct region *region);
enum access region_kernel_access(const struct region *region, const struct context *context);

// The least access that a copy or fill by that device has anywhere in the range. Only mappings of
// one reservation can be crossed.
enum access range_access(CUdeviceptr start, size_t size, CUdevice device);

CUresult rights_check(const CUmemAccessDesc *changes, size_t count);
void rights_change(struct rights *rights, const CUmemAccessDesc *changes, size_t count);
CUmemAccess_flags rights_flags(struct rights rights, CUdevice device);
