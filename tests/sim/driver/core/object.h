// The live objects that a program holds handles to. A handle is the object's address, so as on a
// real driver a new object may get the handle of a destroyed one.
#pragma once

#include <uthash.h>

struct context;

enum object_kind {
    OBJECT_CONTEXT,
    OBJECT_STREAM,
    OBJECT_EVENT,
    OBJECT_HANDLE,
    OBJECT_POOL,
    OBJECT_ARRAY,
    OBJECT_TEXTURE,
    OBJECT_MODULE,
    OBJECT_FUNCTION,
    OBJECT_LIBRARY,
    OBJECT_KERNEL,
    OBJECT_GRAPH,
    OBJECT_NODE,
    OBJECT_EXECUTABLE,
};

// The first member of each such object.
struct object {
    const void *handle;
    enum object_kind kind;
    struct context *owner;
    void (*destroy)(void *object); // called when the owner is destroyed; it removes the object
    UT_hash_handle hh;
};

void object_add(struct object *object, enum object_kind kind);
void object_add_owned(struct object *object, enum object_kind kind, struct context *owner,
                      void (*destroy)(void *object));
void object_remove(struct object *object);

// Removes and frees an object that holds nothing else.
void object_free(void *object);

// NULL unless the handle names a live object of that kind.
void *object_find(const void *handle, enum object_kind kind);
void objects_destroy_owned(const struct context *owner);

// Declares `variable`, or returns the error for a bad handle.
#define FIND(type, variable, handle, kind)                                                         \
    struct type *(variable) = object_find(handle, kind);                                           \
    TRY((variable) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE)
