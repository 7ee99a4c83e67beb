/* A GGUF file is a header, key-value pairs, a description of each tensor, and the tensors. They
 * take the rest of the file, so their size needs no table of ggml's ever-growing list of types. */
#include <inttypes.h>
#include <string.h>

#include "shim/cli/plan/headers.h"

#define MAGIC "GGUF"
#define DEFAULT_ALIGNMENT 32
#define MAX_ARRAY_LEVELS 8
#define TYPE_STRING 8
#define TYPE_ARRAY 9

/* Once `broken`, it gives zeros and stays so. */
struct cursor {
    const uint8_t *next;
    size_t left;
    bool broken;
};

static void skip(struct cursor *cursor, uint64_t count, size_t width) {
    cursor->broken |= count > cursor->left / width;
    size_t size = cursor->broken ? cursor->left : count * width;
    cursor->next += size;
    cursor->left -= size;
}

static uint64_t take_number(struct cursor *cursor, size_t width) {
    const uint8_t *start = cursor->next;
    skip(cursor, 1, width);
    return cursor->broken ? 0 : little_endian(start, width);
}

/* 0 for a string, an array or an unknown type. */
static size_t width_of(uint64_t type) {
    static const uint8_t widths[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    return type < LENGTH(widths) ? widths[type] : 0;
}

static void skip_values(struct cursor *cursor, uint64_t type, uint64_t count, int level) {
    if (width_of(type)) {
        skip(cursor, count, width_of(type));
        return;
    }
    cursor->broken |= (type != TYPE_STRING && type != TYPE_ARRAY) || level > MAX_ARRAY_LEVELS;
    for (uint64_t i = 0; i < count && !cursor->broken; i++) {
        uint64_t item_type = type == TYPE_ARRAY ? take_number(cursor, 4) : 0;
        skip_values(cursor, item_type, take_number(cursor, 8), level + 1);
    }
}

static bool is_key(const uint8_t *key, uint64_t length, const char *name) {
    return length == strlen(name) && memcmp(key, name, length) == 0;
}

static void take_pair(struct cursor *cursor, uint64_t *alignment, uint64_t *part_count) {
    uint64_t length = take_number(cursor, 8);
    const uint8_t *key = cursor->next;
    skip(cursor, length, 1);
    uint64_t type = take_number(cursor, 4);
    if (cursor->broken || !width_of(type)) {
        skip_values(cursor, type, 1, 0);
        return;
    }
    uint64_t value = take_number(cursor, width_of(type));
    if (is_key(key, length, "general.alignment"))
        *alignment = value;
    else if (is_key(key, length, "split.count"))
        *part_count = value;
}

/* Returns the tensor's offset among the tensors. */
static uint64_t take_tensor(struct cursor *cursor) {
    skip(cursor, take_number(cursor, 8), 1); /* its name */
    skip(cursor, take_number(cursor, 4), 8); /* its dimensions */
    skip(cursor, 1, 4);                      /* its type */
    return take_number(cursor, 8);
}

bool gguf_has_magic(const void *bytes, size_t size) {
    return size >= strlen(MAGIC) && memcmp(bytes, MAGIC, strlen(MAGIC)) == 0;
}

bool gguf_summarize(const void *bytes, size_t size, struct gguf_summary *summary,
                    struct failure *failure) {
    if (!gguf_has_magic(bytes, size))
        return fail(failure, "it is not a GGUF file");
    struct cursor cursor = {bytes, size, false};
    skip(&cursor, strlen(MAGIC), 1);
    uint64_t version = take_number(&cursor, 4);
    if (!cursor.broken && version != 2 && version != 3)
        return fail(failure, "its GGUF version is %" PRIu64 ", not 2 or 3", version);
    uint64_t tensors = take_number(&cursor, 8), pairs = take_number(&cursor, 8);
    uint64_t alignment = DEFAULT_ALIGNMENT, part_count = 1, last_offset = 0;
    for (uint64_t i = 0; i < pairs && !cursor.broken; i++)
        take_pair(&cursor, &alignment, &part_count);
    for (uint64_t i = 0; i < tensors && !cursor.broken; i++) {
        uint64_t offset = take_tensor(&cursor);
        last_offset = MAX(last_offset, offset);
    }
    if (cursor.broken || !alignment)
        return fail(failure, "its GGUF header is damaged or cut short");
    uint64_t padding = (alignment - (size - cursor.left) % alignment) % alignment;
    uint64_t tensor_bytes = tensors ? excess(cursor.left, padding) : 0;
    if (tensors && last_offset >= tensor_bytes)
        return fail(failure, "it is cut short: a tensor starts after its end");
    *summary = (struct gguf_summary){tensor_bytes, part_count};
    return true;
}
