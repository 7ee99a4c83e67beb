#include "shim/cli/plan/prefix.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "shim/cli/cli.h"
#include "shim/cli/gpus/visible.h"

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_"
#define QUOTED_QUOTE "'\\''"

static struct short_text amount_text(struct amount amount) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    struct short_text out = {""};
    if (amount.bytes) {
        size_t unit = 0;
        for (; amount.bytes % KIB == 0 && unit + 1 < LENGTH(units); unit++)
            amount.bytes /= KIB;
        snprintf(out.text, sizeof out.text, "%" PRIu64 "%s", amount.bytes, units[unit]);
        return out;
    }
    /* Not %g, whose exponent the setting does not take. */
    int length = snprintf(out.text, sizeof out.text, "%.12f", MAX(100 * amount.fraction, 1e-12));
    while (out.text[length - 1] == '0')
        length--;
    out.text[length - (out.text[length - 1] == '.')] = '\0';
    text_append(out.text, sizeof out.text, "%%");
    return out;
}

static struct short_text time_text(int64_t time) {
    struct short_text out = {"forever"};
    if (time < FOREVER)
        snprintf(out.text, sizeof out.text, "%" PRId64 "%s", time % SECOND ? time : time / SECOND,
                 time % SECOND ? "ms" : "s");
    return out;
}

/* A UUID means the same GPU under any mask and any CUDA_DEVICE_ORDER. */
static json_t *mask_word(const struct plan *plan, const struct stage *stage) {
    char word[sizeof MASK_VARIABLE + (size_t)MAX_GPUS * GPU_TEXT_CAPACITY] = MASK_VARIABLE "=";
    for (size_t rank = 0; rank < stage->rank_count; rank++) {
        const char *uuid = plan->cards[stage->gpus[rank]].uuid;
        if (*uuid)
            text_append(word, sizeof word, "%s%s", rank ? "," : "", uuid);
        else
            text_append(word, sizeof word, "%s%d", rank ? "," : "", stage->gpus[rank]);
    }
    return cli_json_text(word);
}

/* A value that looks like an option has to be joined to its flag. */
static void append_option(json_t *words, const char *flag, const char *value) {
    if (value[0] == '-') {
        json_array_append_new(words, json_sprintf("%s=%s", flag, value));
        return;
    }
    json_array_append_new(words, json_string(flag));
    json_array_append_new(words, json_string(value));
}

json_t *prefix_words(const struct plan *plan, const struct stage *stage) {
    json_t *words = json_pack("[soss]", "env", mask_word(plan, stage), "weightpool", "run");
    if (stage->model[0])
        append_option(words, "--model", stage->model);
    if (stage_has_budget(stage))
        append_option(words, "--memory-limit", amount_text(stage->memory).text);
    if (stage->swaps)
        append_option(words, "--swap", time_text(stage->swap_after).text);
    json_array_append_new(words, json_string("--"));
    return words;
}

static char *append_quoted(char *end, const char *word) {
    if (*word && !word[strspn(word, PLAIN_CHARACTERS)] && *word != '=') /* zsh expands =name */
        return stpcpy(end, word);
    *end++ = '\'';
    for (; *word; word++) {
        if (*word == '\'')
            end = stpcpy(end, QUOTED_QUOTE);
        else
            *end++ = *word;
    }
    return stpcpy(end, "'");
}

char *prefix_quote(const json_t *words) {
    size_t capacity = 1;
    for (size_t i = 0; i < json_array_size(words); i++)
        capacity +=
            json_string_length(json_array_get(words, i)) * strlen(QUOTED_QUOTE) + strlen(" ''");
    char *line = cli_allocate(capacity), *end = line;
    for (size_t i = 0; i < json_array_size(words); i++)
        end =
            append_quoted(i ? stpcpy(end, " ") : end, json_string_value(json_array_get(words, i)));
    return line;
}
