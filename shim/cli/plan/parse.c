/* Turns a YAML document into a plan. */
#include <stdio.h>
#include <string.h>

#include "shim/cli/cli.h"
#include "shim/cli/plan/document.h"

/* The plan's own keys, then a stage's. */
enum key {
    KEY_FRACTION,
    KEY_GPUS,
    KEY_POLICY,
    KEY_STAGES,
    KEY_NAME,
    KEY_GPU,
    KEY_TP_SIZE,
    KEY_REPLICAS,
    KEY_MODEL,
    KEY_WEIGHTS,
    KEY_MEMORY,
    KEY_STREAM_TO,
    KEY_SWAP,
    KEY_COUNT
};

static const char *const key_names[KEY_COUNT] = {"max_memory_fraction",
                                                 "gpus",
                                                 "policy",
                                                 "stages",
                                                 "name",
                                                 "gpu",
                                                 "tp_size",
                                                 "replicas",
                                                 "model",
                                                 "weights",
                                                 "memory",
                                                 "stream_to",
                                                 "swap"};

struct fields {
    const yaml_node_t *values[KEY_COUNT]; /* NULL where a key is absent or null */
    const yaml_node_t *stray;             /* the first key that is unknown, misplaced or repeated */
};

struct reader {
    yaml_document_t document;
    struct plan *plan;
    const struct stage *stage; /* the one being read, or NULL */
    struct plan_error *error;
};

#define REFUSE(reader, node, ...)                                                                  \
    plan_fail((reader)->error, node_line(node), (reader)->stage, __VA_ARGS__)

/* Wherever a list is expected, a lone value is a list of one. */
static size_t item_count(const yaml_node_t *node) {
    if (node->type != YAML_SEQUENCE_NODE)
        return 1;
    return (size_t)(node->data.sequence.items.top - node->data.sequence.items.start);
}

static const yaml_node_t *item_at(struct reader *reader, const yaml_node_t *node, size_t index) {
    if (node->type != YAML_SEQUENCE_NODE)
        return node;
    return yaml_document_get_node(&reader->document, node->data.sequence.items.start[index]);
}

static int key_of(const yaml_node_t *node) {
    return node_text(node) ? value_choice(node_text(node), key_names, KEY_COUNT) : -1;
}

static bool key_belongs(const struct reader *reader, int key) {
    return key >= 0 && (key >= KEY_NAME) == (reader->stage != NULL);
}

/* A mapping's own keys beat those that `<<` merges in, and earlier merges beat later ones. */
static void gather(struct reader *reader, const yaml_node_t *mapping, struct fields *fields) {
    const yaml_node_t *merge = NULL;
    bool seen[KEY_COUNT] = {false};
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *name = yaml_document_get_node(&reader->document, pair->key);
        const yaml_node_t *value = yaml_document_get_node(&reader->document, pair->value);
        int key = key_of(name);
        if (!merge && node_text(name) && strcmp(node_text(name), "<<") == 0) {
            merge = value;
        } else if (!key_belongs(reader, key) || seen[key]) {
            fields->stray = fields->stray ? fields->stray : name;
        } else {
            seen[key] = true;
            fields->values[key] = fields->values[key] ? fields->values[key] : value;
        }
    }
    for (size_t i = 0; merge && i < item_count(merge); i++) {
        const yaml_node_t *source = item_at(reader, merge, i);
        if (source->type == YAML_MAPPING_NODE)
            gather(reader, source, fields);
        else if (!fields->stray)
            fields->stray = source;
    }
}

static struct fields fields_of(struct reader *reader, const yaml_node_t *mapping) {
    struct fields fields = {0};
    gather(reader, mapping, &fields);
    for (int key = 0; key < KEY_COUNT; key++)
        if (fields.values[key] && node_is_null(fields.values[key]))
            fields.values[key] = NULL;
    return fields;
}

static bool refuse_stray(struct reader *reader, const yaml_node_t *stray) {
    int key = key_of(stray);
    if (key_belongs(reader, key))
        return REFUSE(reader, stray, "the key '%s' is repeated", key_names[key]);
    if (key >= 0)
        return REFUSE(reader, stray, "misplaced key '%s': it belongs %s", key_names[key],
                      reader->stage ? "at the top of the file, not in a stage" : "in a stage");
    char known[160] = "";
    for (key = 0; key < KEY_COUNT; key++)
        if (key_belongs(reader, key))
            text_append(known, sizeof known, "%s%s", known[0] ? ", " : "", key_names[key]);
    return REFUSE(reader, stray, "unknown key '%.100s': expected one of %s",
                  node_text(stray) ? node_text(stray) : "...", known);
}

static bool refuse_value(struct reader *reader, const yaml_node_t *node, enum key key,
                         const char *expected) {
    if (node_text(node))
        return REFUSE(reader, node, "%s: '%.100s' is not valid: expected %s", key_names[key],
                      node_text(node), expected);
    return REFUSE(reader, node, "%s: expected %s, not %s", key_names[key], expected,
                  node->type == YAML_SEQUENCE_NODE  ? "a list"
                  : node->type == YAML_MAPPING_NODE ? "a mapping"
                                                    : "binary data");
}

/* "3", or "3.0" as some programs write it. Leaves `out` alone without a node. */
static bool read_count(struct reader *reader, const yaml_node_t *node, enum key key, size_t least,
                       size_t most, size_t *out) {
    if (!node)
        return true;
    char word[16] = "", expected[64];
    bool fits = node_text(node) && value_trim(node_text(node), word, sizeof word);
    const char *rest = word + strspn(word, "0123456789");
    bool whole = rest > word && (!*rest || (*rest == '.' && !rest[1 + strspn(rest + 1, "0")]));
    size_t count = strtoull(word, NULL, 10);
    snprintf(expected, sizeof expected, "a whole number from %zu to %zu", least, most);
    if (!fits || !whole || count < least || count > most)
        return refuse_value(reader, node, key, expected);
    *out = count;
    return true;
}

/* Trimmed as `weightpool run` trims it. Without control characters, it is safe in a terminal. */
static bool read_label(struct reader *reader, const yaml_node_t *node, enum key key,
                       char out[LABEL_CAPACITY]) {
    char label[LABEL_CAPACITY] = "", printable[LABEL_CAPACITY] = "";
    if (node_text(node) && value_trim(node_text(node), label, sizeof label))
        text_printable(printable, sizeof printable, label);
    if (!label[0] || strcmp(label, printable) != 0)
        return refuse_value(reader, node, key, "a name of 1 to 255 bytes, on one line");
    memcpy(out, label, sizeof label);
    return true;
}

static bool read_path(struct reader *reader, const yaml_node_t *node, enum key key,
                      const char *expected, char **out) {
    const char *text = node_text(node);
    if (!text || !*text || strlen(text) >= PATH_MAX)
        return refuse_value(reader, node, key, expected);
    *out = memcpy(cli_allocate(strlen(text) + 1), text, strlen(text) + 1);
    return true;
}

/* Programs that write JSON may put 9.5e-1 for 0.95. */
static bool parse_amount(const char *text, struct amount *amount) {
    if (!text)
        return false;
    char *end = NULL, decimal[48];
    double number = strtod(text, &end);
    bool has_exponent = !*end && strpbrk(text, "eE") && !strpbrk(text, "xX");
    if (!has_exponent || number > (double)INT64_MAX)
        return value_amount(text, amount);
    snprintf(decimal, sizeof decimal, "%.*f", number >= (double)MIB ? 0 : 15, number);
    return value_amount(decimal, amount);
}

/* A bare "80" was hardly meant as bytes, and it is no share of a card here. */
static bool parse_size(const char *text, uint64_t *bytes) {
    struct amount amount = {0};
    if (!parse_amount(text, &amount) || !amount.bytes)
        return false;
    *bytes = amount.bytes;
    return true;
}

static bool read_weights(struct reader *reader, const yaml_node_t *node, struct stage *stage) {
    static const char expected[] = "a size such as 60GiB, a GGUF file or a safetensors folder";
    const char *text = node_text(node);
    stage->has_weights = true;
    stage->weights_line = node_line(node);
    if (parse_size(text, &stage->weights_bytes) ||
        (text && value_size(text, &stage->weights_bytes) && !stage->weights_bytes))
        return true;
    if (text && !text[strspn(text, "0123456789.,-+% ")] && strpbrk(text, "0123456789"))
        return refuse_value(reader, node, KEY_WEIGHTS, "a size with its unit, such as 60GiB");
    return read_path(reader, node, KEY_WEIGHTS, expected, &stage->weights_path);
}

static bool read_ranks(struct reader *reader, const struct fields *fields, struct stage *stage) {
    const yaml_node_t *gpus = fields->values[KEY_GPU];
    size_t ranks = 1;
    if (!read_count(reader, fields->values[KEY_TP_SIZE], KEY_TP_SIZE, 1, MAX_GPUS, &ranks))
        return false;
    if (!gpus)
        return ranks == 1 || REFUSE(reader, fields->values[KEY_TP_SIZE],
                                    "tp_size is %zu, but the stage has no 'gpu'", ranks);
    if (gpus->type == YAML_SCALAR_NODE && ranks > 1)
        return REFUSE(reader, gpus, "gpu is a single GPU, but tp_size %zu needs a list of %zu",
                      ranks, ranks);
    if (item_count(gpus) != ranks && gpus->type == YAML_SEQUENCE_NODE)
        return REFUSE(reader, gpus, "gpu is a list of %zu, but tp_size is %zu", item_count(gpus),
                      ranks);
    bool taken[MAX_GPUS] = {false};
    for (size_t rank = 0; rank < ranks; rank++) {
        size_t gpu = 0;
        if (!read_count(reader, item_at(reader, gpus, rank), KEY_GPU, 0, MAX_GPUS - 1, &gpu))
            return false;
        if (taken[gpu])
            return REFUSE(reader, item_at(reader, gpus, rank), "GPU %zu is repeated", gpu);
        taken[gpu] = true;
        stage->gpus[rank] = (uint16_t)gpu;
    }
    stage->rank_count = ranks;
    stage->gpu_line = node_line(gpus);
    return true;
}

static bool read_demands(struct reader *reader, const struct fields *fields, struct stage *stage) {
    const yaml_node_t *weights = fields->values[KEY_WEIGHTS], *memory = fields->values[KEY_MEMORY];
    if (!stage->rank_count && (weights || memory))
        return REFUSE(reader, weights ? weights : memory,
                      "misplaced key '%s': the stage has no 'gpu'",
                      key_names[weights ? KEY_WEIGHTS : KEY_MEMORY]);
    if (memory && !parse_amount(node_text(memory), &stage->memory))
        return refuse_value(reader, memory, KEY_MEMORY, "an amount such as 24GiB, 0.4 or 40%");
    return !weights || read_weights(reader, weights, stage);
}

static bool read_swap(struct reader *reader, const yaml_node_t *node, struct stage *stage) {
    const struct setting *setting = setting_of_flag("swap");
    struct settings parsed = {0};
    if (node && !(node_text(node) && setting->parse(node_text(node), &parsed)))
        return refuse_value(reader, node, KEY_SWAP, setting->accepted);
    stage->swaps = parsed.swaps;
    stage->swap_after = parsed.swap_after;
    return true;
}

/* Returns the number of stages if there is none of that name. */
static size_t find_stage(const struct plan *plan, const char *name) {
    size_t index = 0;
    while (index < plan->stage_count && strcmp(plan->stages[index].name, name) != 0)
        index++;
    return index;
}

static bool read_stage(struct reader *reader, const yaml_node_t *list, size_t index) {
    const yaml_node_t *node = item_at(reader, list, index);
    struct stage *stage = &reader->plan->stages[index];
    reader->stage = stage;
    if (node->type != YAML_MAPPING_NODE)
        return REFUSE(reader, node, "stage number %zu must be a mapping, such as {name: a, gpu: 0}",
                      index + 1);
    struct fields fields = fields_of(reader, node);
    const yaml_node_t *name = fields.values[KEY_NAME], *model = fields.values[KEY_MODEL];
    if (name && !read_label(reader, name, KEY_NAME, stage->name))
        return false;
    if (fields.stray)
        return refuse_stray(reader, fields.stray);
    if (!name)
        return REFUSE(reader, node, "stage number %zu has no name", index + 1);
    size_t first = find_stage(reader->plan, stage->name);
    if (first < index)
        return REFUSE(reader, node, "the name is repeated: the stage on line %zu has it too",
                      node_line(item_at(reader, list, first)));
    stage->replicas = 1;
    return read_count(reader, fields.values[KEY_REPLICAS], KEY_REPLICAS, 1, MAX_REPLICAS,
                      &stage->replicas) &&
           (!model || read_label(reader, model, KEY_MODEL, stage->model)) &&
           read_ranks(reader, &fields, stage) && read_demands(reader, &fields, stage) &&
           read_swap(reader, fields.values[KEY_SWAP], stage);
}

static bool read_targets(struct reader *reader, const yaml_node_t *list, size_t index) {
    struct stage *stage = &reader->plan->stages[index];
    reader->stage = stage;
    const yaml_node_t *names =
        fields_of(reader, item_at(reader, list, index)).values[KEY_STREAM_TO];
    if (!names)
        return true;
    stage->targets = cli_resize(NULL, item_count(names), sizeof *stage->targets);
    bool taken[MAX_STAGES] = {false};
    for (size_t i = 0; i < item_count(names); i++) {
        const yaml_node_t *node = item_at(reader, names, i);
        char name[LABEL_CAPACITY] = "";
        if (!read_label(reader, node, KEY_STREAM_TO, name))
            return false;
        size_t target = find_stage(reader->plan, name);
        if (target == reader->plan->stage_count)
            return REFUSE(reader, node, "stream_to: unknown target '%s'", name);
        if (target == index)
            return REFUSE(reader, node, "stream_to: a stage cannot stream to itself");
        if (taken[target])
            return REFUSE(reader, node, "stream_to: the target '%s' is repeated", name);
        taken[target] = true;
        stage->targets[stage->target_count++] = target;
    }
    return true;
}

static bool read_stages(struct reader *reader, const yaml_node_t *list) {
    if (list->type != YAML_SEQUENCE_NODE)
        return refuse_value(reader, list, KEY_STAGES, "a list of stages");
    size_t count = item_count(list);
    if (!count || count > MAX_STAGES)
        return REFUSE(reader, list, "stages: expected 1 to %d, not %zu", MAX_STAGES, count);
    reader->plan->stages = cli_allocate(count * sizeof(struct stage));
    reader->plan->stage_count = count;
    bool valid = true;
    for (size_t i = 0; valid && i < count; i++)
        valid = read_stage(reader, list, i);
    for (size_t i = 0; valid && i < count; i++)
        valid = read_targets(reader, list, i);
    return valid;
}

static bool read_cards(struct reader *reader, const yaml_node_t *list) {
    size_t count = item_count(list);
    if (!count || count > MAX_GPUS)
        return REFUSE(reader, list, "gpus: expected 1 to %d sizes, not %zu", MAX_GPUS, count);
    for (size_t i = 0; i < count; i++) {
        const yaml_node_t *size = item_at(reader, list, i);
        if (!parse_size(node_text(size), &reader->plan->cards[i].bytes))
            return refuse_value(reader, size, KEY_GPUS, "each GPU's size, as in [80GiB, 80GiB]");
    }
    reader->plan->card_count = count;
    return true;
}

static bool read_fraction(struct reader *reader, const yaml_node_t *node) {
    struct amount amount = {0};
    if (!parse_amount(node_text(node), &amount) || amount.bytes)
        return refuse_value(reader, node, KEY_FRACTION, "a share of the card, such as 0.95 or 95%");
    reader->plan->max_fraction = amount.fraction;
    return true;
}

static bool read_plan(struct reader *reader, const yaml_node_t *root) {
    if (root->type != YAML_MAPPING_NODE)
        return REFUSE(reader, root, "a plan must be a mapping with the key 'stages'");
    struct fields fields = fields_of(reader, root);
    const yaml_node_t *const *values = fields.values;
    if (fields.stray)
        return refuse_stray(reader, fields.stray);
    if (!values[KEY_STAGES])
        return REFUSE(reader, root, "the plan has no 'stages'");
    reader->plan->max_fraction = 1;
    reader->plan->policy_line = values[KEY_POLICY] ? node_line(values[KEY_POLICY]) : 0;
    return (!values[KEY_FRACTION] || read_fraction(reader, values[KEY_FRACTION])) &&
           (!values[KEY_GPUS] || read_cards(reader, values[KEY_GPUS])) &&
           (!values[KEY_POLICY] || read_path(reader, values[KEY_POLICY], KEY_POLICY,
                                             "the path of a program", &reader->plan->policy)) &&
           read_stages(reader, values[KEY_STAGES]);
}

struct plan *plan_parse(const void *bytes, size_t size, struct plan_error *error) {
    struct reader reader = {.error = error};
    if (!document_load(&reader.document, bytes, size, error))
        return NULL;
    reader.plan = cli_allocate(sizeof *reader.plan);
    bool valid = read_plan(&reader, yaml_document_get_root_node(&reader.document));
    yaml_document_delete(&reader.document);
    if (valid)
        return reader.plan;
    plan_destroy(reader.plan);
    return NULL;
}
