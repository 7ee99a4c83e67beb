#include "shim/cli/plan/document.h"

#include <ctype.h>
#include <string.h>

#include "shim/cli/cli.h"

#define TOO_DEEP "it is nested more than %d levels deep"

struct walk {
    yaml_document_t *document;
    bool *visited;
    size_t expansions;
    struct plan_error *error;
};

const char *node_text(const yaml_node_t *node) {
    if (node->type != YAML_SCALAR_NODE)
        return NULL;
    const char *text = (const char *)node->data.scalar.value;
    return strlen(text) == node->data.scalar.length ? text : NULL;
}

bool node_is_null(const yaml_node_t *node) {
    const char *text = node_text(node);
    return text && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
}

static void open_parser(yaml_parser_t *parser, const void *bytes, size_t size) {
    if (!yaml_parser_initialize(parser))
        cli_die("out of memory");
    yaml_parser_set_input_string(parser, size ? bytes : "", size);
}

static size_t line_at(const char *bytes, const char *place) {
    size_t line = 1;
    for (; bytes < place; bytes++)
        line += *bytes == '\n';
    return line;
}

/* Pasted text brings things along that libyaml's messages do not name, and that may be invisible.
 */
static void add_hint(const char *bytes, size_t size, struct plan_error *error) {
    static const struct {
        const char *bytes, *name;
    } suspects[] = {{"\xc2\xa0", "a no-break space"},
                    {"```", "a Markdown fence"},
                    {"\n\t", "a tab for indentation"},
                    {"// ", "a // comment, which must start with # instead"}};
    for (size_t i = 0; i < LENGTH(suspects); i++) {
        size_t length = strlen(suspects[i].bytes);
        const char *found = memmem(bytes, size, suspects[i].bytes, length);
        size_t line = found ? line_at(bytes, found + length) : 0;
        if (found && line <= error->line)
            text_append(error->failure.text, sizeof error->failure.text, "; line %zu has %s", line,
                        suspects[i].name);
    }
}

static bool fail_as_parser(const yaml_parser_t *parser, struct plan_error *error) {
    const char *bytes = (const char *)parser->input.string.start;
    const char *problem = parser->problem ? parser->problem : "out of memory";
    if (parser->error == YAML_READER_ERROR)
        return plan_fail(error, line_at(bytes, bytes + parser->problem_offset), NULL,
                         "not UTF-8 text: %s", problem);
    plan_fail(error, parser->problem_mark.line + 1, NULL, "not valid YAML: %s", problem);
    if (parser->context && parser->context_mark.line != parser->problem_mark.line)
        text_append(error->failure.text, sizeof error->failure.text, " (%s from line %zu)",
                    parser->context, parser->context_mark.line + 1);
    add_hint(bytes, (size_t)(parser->input.string.end - parser->input.string.start), error);
    return false;
}

static int level_change(yaml_token_type_t type) {
    switch (type) {
    case YAML_BLOCK_SEQUENCE_START_TOKEN:
    case YAML_BLOCK_MAPPING_START_TOKEN:
    case YAML_FLOW_SEQUENCE_START_TOKEN:
    case YAML_FLOW_MAPPING_START_TOKEN:
        return 1;
    case YAML_BLOCK_END_TOKEN:
    case YAML_FLOW_SEQUENCE_END_TOKEN:
    case YAML_FLOW_MAPPING_END_TOKEN:
        return -1;
    default:
        return 0;
    }
}

/* libyaml's time is quadratic in nesting, anchors and tag directives, so these are counted before
 * it loads anything. Other mistakes are left to the loader, which meets them in the file's order.
 */
static bool check_tokens(const void *bytes, size_t size, struct plan_error *error) {
    yaml_parser_t parser;
    yaml_token_t token;
    open_parser(&parser, bytes, size);
    int level = 0, anchors = 0, aliases = 0;
    bool valid = true, ended = false;
    while (valid && !ended && yaml_parser_scan(&parser, &token)) {
        size_t line = token.start_mark.line + 1;
        level += level_change(token.type);
        anchors += token.type == YAML_ANCHOR_TOKEN;
        aliases += token.type == YAML_ALIAS_TOKEN;
        ended = token.type == YAML_STREAM_END_TOKEN || level < 0;
        if (level > MAX_LEVELS)
            valid = plan_fail(error, line, NULL, TOO_DEEP, MAX_LEVELS);
        else if (anchors > MAX_ANCHORS)
            valid = plan_fail(error, line, NULL, "it has more than %d anchors", MAX_ANCHORS);
        else if (aliases > MAX_EXPANSIONS)
            valid = plan_fail(error, line, NULL, "it has more than %d aliases", MAX_EXPANSIONS);
        else if (token.type == YAML_TAG_DIRECTIVE_TOKEN)
            valid = plan_fail(error, line, NULL, "a plan has no use for %%TAG");
        yaml_token_delete(&token);
    }
    yaml_parser_delete(&parser);
    return valid;
}

/* An alias is a second way to a node. One that leads back to itself ends as too deep. */
static bool walk_node(struct walk *walk, int index, int level) {
    const yaml_node_t *node = yaml_document_get_node(walk->document, index);
    walk->expansions += walk->visited[index];
    walk->visited[index] = true;
    if (walk->expansions > MAX_EXPANSIONS)
        return plan_fail(walk->error, node_line(node), NULL,
                         "its aliases expand to more than %d values", MAX_EXPANSIONS);
    if (node->type == YAML_SCALAR_NODE)
        return true;
    if (level > MAX_LEVELS)
        return plan_fail(walk->error, node_line(node), NULL, TOO_DEEP, MAX_LEVELS);
    bool valid = true;
    if (node->type == YAML_SEQUENCE_NODE)
        for (const yaml_node_item_t *item = node->data.sequence.items.start;
             valid && item < node->data.sequence.items.top; item++)
            valid = walk_node(walk, *item, level + 1);
    else
        for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
             valid && pair < node->data.mapping.pairs.top; pair++)
            valid =
                walk_node(walk, pair->key, level + 1) && walk_node(walk, pair->value, level + 1);
    return valid;
}

static bool check_tree(yaml_document_t *document, struct plan_error *error) {
    const yaml_node_t *root = yaml_document_get_root_node(document);
    if (!root || node_is_null(root))
        return plan_fail(error, 0, NULL, "it is empty: a plan needs 'stages'");
    size_t count = (size_t)(document->nodes.top - document->nodes.start);
    struct walk walk = {document, cli_allocate((count + 1) * sizeof(bool)), 0, error};
    bool valid = walk_node(&walk, 1, 1);
    free(walk.visited);
    return valid;
}

/* A closing `---` starts an empty document, which does no harm. */
static bool check_rest_is_empty(yaml_parser_t *parser, struct plan_error *error) {
    for (;;) {
        yaml_document_t next;
        if (!yaml_parser_load(parser, &next))
            return fail_as_parser(parser, error);
        const yaml_node_t *root = yaml_document_get_root_node(&next);
        bool ended = !root;
        size_t line = root && !node_is_null(root) ? node_line(root) : 0;
        yaml_document_delete(&next);
        if (line)
            return plan_fail(error, line, NULL, "a second document starts here; a plan is one");
        if (ended)
            return true;
    }
}

static bool load_yaml(yaml_document_t *document, const void *bytes, size_t size,
                      struct plan_error *error) {
    if (!check_tokens(bytes, size, error))
        return false;
    yaml_parser_t parser;
    open_parser(&parser, bytes, size);
    bool loaded = yaml_parser_load(&parser, document) || fail_as_parser(&parser, error);
    bool valid = loaded && check_tree(document, error) && check_rest_is_empty(&parser, error);
    if (loaded && !valid)
        yaml_document_delete(document);
    yaml_parser_delete(&parser);
    return valid;
}

/* `stop` is the offset of the last byte that was read. */
static bool is_json(const char *bytes, size_t size, size_t *stop) {
    const size_t mark = size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error = {0};
    json_t *value = size ? json_loadb(bytes + mark, size - mark, 0, &error) : NULL;
    json_decref(value);
    *stop = mark + (size_t)MAX(error.position - 1, 0);
    return value != NULL;
}

/* YAML would make such a comment part of the next key or the last value. Straight after a key,
 * `//host/file` is a path that YAML lets go without quotes. */
static bool starts_comment(const char *bytes, size_t size, size_t at) {
    if (at + 2 > size || bytes[at] != '/' || (bytes[at + 1] != '/' && bytes[at + 1] != '*'))
        return false;
    const bool is_word = at + 2 < size && isalnum((unsigned char)bytes[at + 2]);
    return !(is_word && at >= 2 && memcmp(bytes + at - 2, ": ", 2) == 0);
}

static unsigned long escaped_unit(const char *escape) {
    char digits[5] = "";
    memcpy(digits, escape + 2, 4);
    return strtoul(digits, NULL, 16);
}

/* JSON escapes an emoji as two surrogates, which libyaml refuses. In valid JSON every backslash
 * starts an escape, and a high surrogate has its low one. Returns the new size, which is no larger.
 */
static size_t join_surrogates(char *out, const char *json, size_t size) {
    const size_t escape_size = strlen("\\u0000");
    size_t used = 0;
    for (const char *next = json; next < json + size;) {
        const unsigned long high = next[0] == '\\' && next[1] == 'u' ? escaped_unit(next) : 0;
        if (high >= 0xd800 && high < 0xdc00) {
            const unsigned long low = escaped_unit(next + escape_size);
            used += (size_t)snprintf(out + used, 2 * escape_size, "\\U%08lx",
                                     0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff)));
            next += 2 * escape_size;
            continue;
        }
        if (*next == '\\')
            out[used++] = *next++;
        out[used++] = *next++;
    }
    return used;
}

bool document_load(yaml_document_t *document, const void *bytes, size_t size,
                   struct plan_error *error) {
    if (size > MAX_DOCUMENT_SIZE)
        return plan_fail(error, 0, NULL, "it is larger than 1 MiB");
    const char *text = bytes;
    size_t stop = 0;
    if (!is_json(text, size, &stop)) {
        if (starts_comment(text, size, stop))
            return plan_fail(error, line_at(text, text + stop), NULL,
                             "JSON allows no %.2s comment: remove it, or start it with # instead",
                             text + stop);
        return load_yaml(document, bytes, size, error);
    }
    char *yaml = cli_allocate(size);
    const bool loaded = load_yaml(document, yaml, join_surrogates(yaml, bytes, size), error);
    free(yaml);
    return loaded;
}
