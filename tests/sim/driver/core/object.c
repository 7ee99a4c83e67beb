#include "tests/sim/driver/core/object.h"

#include "tests/sim/driver/core/api.h"

static struct object *objects;

void object_add(struct object *object, enum object_kind kind) {
    object_add_owned(object, kind, NULL, NULL);
}

void object_add_owned(struct object *object, enum object_kind kind, struct context *owner,
                      void (*destroy)(void *object)) {
    *object = (struct object){.handle = object, .kind = kind, .owner = owner, .destroy = destroy};
    HASH_ADD_PTR(objects, handle, object);
}

void object_remove(struct object *object) {
    HASH_DEL(objects, object);
}

void object_free(void *object) {
    object_remove(object);
    free(object);
}

void *object_find(const void *handle, enum object_kind kind) {
    struct object *object;
    HASH_FIND_PTR(objects, &handle, object);
    return object && object->kind == kind ? object : NULL;
}

void objects_destroy_owned(const struct context *owner) {
    // Listed first, because one object may take others with it.
    void **owned = must_allocate(HASH_COUNT(objects) * sizeof *owned);
    size_t count = 0;
    for (struct object *object = objects; object; object = object->hh.next)
        if (object->owner == owner)
            owned[count++] = object;
    for (size_t i = 0; i < count; i++) {
        struct object *object;
        HASH_FIND_PTR(objects, &owned[i], object);
        if (object)
            object->destroy(object);
    }
    free(owned);
}
