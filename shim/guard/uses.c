#include "shim/guard/uses.h"

#include <stdlib.h>

struct collection {
    struct uses *uses;
    struct kernel *kernel;
    const void *node;
    size_t first;
    const char *first_parameter;
};

static void append(struct uses *uses, struct use use) {
    if (uses->count == uses->capacity) {
        size_t capacity = MAX(16, 2 * uses->capacity);
        struct use *grown = realloc(uses->items, capacity * sizeof *grown);
        uses->starved |= !grown;
        if (!grown)
            return;
        uses->items = grown;
        uses->capacity = capacity;
    }
    uses->items[uses->count++] = use;
}

/* A kernel may hold one operand in several maps, for tiles of several shapes. */
static bool is_tensor_map(const struct use *use) {
    const struct parameter *parameter = use->kernel->parameters;
    const struct parameter *last = parameter + use->kernel->parameter_count - 1;
    while (parameter < last && parameter[1].first_word <= use->word)
        parameter++;
    return use->word + MAP_WORDS <= (size_t)parameter->first_word + parameter->word_count &&
           tensor_map_has(use->span.address);
}

static bool collect(void *argument, uint16_t word, CUdeviceptr address) {
    const struct collection *collection = argument;
    struct uses *uses = collection->uses;
    const struct tensor_lists *lists = collection->kernel->lists;
    if (lists && collection->first_parameter &&
        tensor_lists_leave_unused(lists, collection->first_parameter, word))
        return true;
    struct use use = {collection->kernel, word, .span.address = address, .node = collection->node};
    if (use.node)
        use.claim = contract_kept_claim(use.kernel, word, address);
    else if (contract_in_force)
        use.claim = contract_claim(contract_in_force, address);
    for (size_t i = collection->first; i < uses->count; i++)
        if (uses->items[i].span.address == address && !is_tensor_map(&use) &&
            !is_tensor_map(&uses->items[i]))
            use.twice = uses->items[i].twice = true;
    append(uses, use);
    return true;
}

void uses_add(struct uses *uses, const struct node_work *work, const void *node) {
    uses->opaque |= work->opaque;
    for (size_t i = 0; i < work->spans.count; i++) {
        struct span span = work->spans.at(work->spans.source, i);
        if (arena_contains(span.address))
            append(uses, (struct use){.span = span, .node = node});
    }
    if (!work->function)
        return;
    struct collection collection = {uses, kernel_of(work->function), node, uses->count, NULL};
    uses->starved |= !collection.kernel;
    if (!collection.kernel)
        return;
    uses->opaque |= collection.kernel->opaque;
    if (collection.kernel->lists && work->parameters)
        collection.first_parameter = work->parameters[0];
    kernel_scan(collection.kernel, work->parameters, work->extra, collect, &collection);
}

void uses_remove(struct uses *uses, const void *node) {
    const size_t before = uses->count;
    uses->count = 0;
    for (size_t i = 0; i < before; i++)
        if (uses->items[i].node != node)
            uses->items[uses->count++] = uses->items[i];
}

void uses_finish(struct uses *uses) {
    free(uses->items);
    *uses = (struct uses){0};
}
