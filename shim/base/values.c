#include "shim/base/values.h"

#include "shim/base/clock.h"

#define WORD_CAPACITY 64
#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define LARGEST_SIZE 0x1p62

static bool is_space(char character) {
    return character == ' ' || (character >= '\t' && character <= '\r');
}

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

bool value_trim(const char *text, char *out, size_t capacity) {
    const char *end = text + strlen(text);
    for (;;) {
        while (text < end && is_space(*text))
            text++;
        while (text < end && is_space(end[-1]))
            end--;
        if (end - text < 2 || (*text != '"' && *text != '\'') || end[-1] != *text)
            break;
        text++;
        end--;
    }
    size_t length = (size_t)(end - text);
    if (length >= capacity)
        return false;
    memcpy(out, text, length);
    out[length] = '\0';
    return true;
}

static bool normalise(const char *text, char word[WORD_CAPACITY]) {
    if (!value_trim(text, word, WORD_CAPACITY))
        return false;
    for (char *next = word; *next; next++)
        if (*next >= 'A' && *next <= 'Z')
            *next += 'a' - 'A';
    return true;
}

/* Reads a decimal number and the spaces after it. */
static bool take_number(const char **text, double *out) {
    const char *next = *text;
    double digits = 0, divisor = 1;
    bool seen = false;
    for (; is_digit(*next); next++, seen = true)
        digits = digits * 10 + (*next - '0');
    if (*next == '.')
        for (next++; is_digit(*next); next++, seen = true) {
            digits = digits * 10 + (*next - '0');
            divisor *= 10;
        }
    while (is_space(*next))
        next++;
    *text = next;
    *out = digits / divisor;
    return seen;
}

int value_choice(const char *text, const char *const *words, size_t count) {
    char word[WORD_CAPACITY] = "";
    if (normalise(text, word))
        for (size_t i = 0; i < count; i++)
            if (strcmp(word, words[i]) == 0)
                return (int)i;
    return -1;
}

bool value_switch(const char *text, bool *out) {
    static const char *const words[] = {"0", "1", "false", "true", "off", "on", "no", "yes"};
    int index = value_choice(text, words, LENGTH(words));
    if (index >= 0)
        *out = index % 2;
    return index >= 0;
}

/* The bytes in a unit, or 0 if it is none. */
static double size_unit(const char *unit) {
    static const char prefixes[] = "kmgt";
    if (!*unit || strcmp(unit, "b") == 0)
        return 1;
    const char *prefix = strchr(prefixes, *unit++);
    bool decimal = strcmp(unit, "b") == 0;
    if (!prefix || !(decimal || !*unit || strcmp(unit, "i") == 0 || strcmp(unit, "ib") == 0))
        return 0;
    double bytes = 1;
    for (const char *step = prefixes; step <= prefix; step++)
        bytes *= decimal ? 1000 : 1024;
    return bytes;
}

bool value_size(const char *text, uint64_t *out) {
    char word[WORD_CAPACITY] = "";
    const char *unit = word;
    double number = 0;
    if (!normalise(text, word) || !take_number(&unit, &number))
        return false;
    double scale = size_unit(unit), bytes = number * scale;
    if (scale == 0 || bytes >= LARGEST_SIZE || (scale == 1 && bytes != (double)(uint64_t)bytes))
        return false;
    *out = (uint64_t)bytes;
    return true;
}

bool value_amount(const char *text, struct amount *out) {
    char word[WORD_CAPACITY] = "";
    const char *unit = word;
    double number = 0;
    if (!normalise(text, word) || !take_number(&unit, &number) || number == 0)
        return false;
    bool percent = strcmp(unit, "%") == 0;
    if ((percent && number <= 100) || (!*unit && number <= 1)) {
        *out = (struct amount){.fraction = percent ? number / 100 : number};
        return true;
    }
    uint64_t bytes = 0;
    /* A bare "40" was meant as per cent or as GiB, and nobody can say which. */
    if (!value_size(word, &bytes) || !bytes || (!*unit && bytes < MIB))
        return false;
    *out = (struct amount){.bytes = bytes};
    return true;
}

/* Reads a unit of time and the spaces after it. Gives its milliseconds, or 0 if it is none. */
static double take_time_unit(const char **text) {
    static const struct {
        const char *names[4];
        double milliseconds;
    } units[] = {
        {{"ms", "msec", "millisecond", "milliseconds"}, 1},
        {{"s", "sec", "second", "seconds"}, 1e3},
        {{"m", "min", "minute", "minutes"}, 60e3},
        {{"h", "hr", "hour", "hours"}, 3600e3},
        {{"d", "d", "day", "days"}, 86400e3},
    };
    const char *name = *text;
    size_t length = strspn(name, LETTERS);
    for (*text += length; is_space(**text);)
        ++*text;
    for (size_t i = 0; i < LENGTH(units); i++)
        for (size_t j = 0; j < LENGTH(units[i].names); j++)
            if (strlen(units[i].names[j]) == length && !strncmp(name, units[i].names[j], length))
                return units[i].milliseconds;
    return 0;
}

bool value_duration(const char *text, int64_t *out) {
    char word[WORD_CAPACITY] = "";
    if (!normalise(text, word))
        return false;
    if (strcmp(word, "forever") == 0) {
        *out = FOREVER;
        return true;
    }
    double total = 0;
    const char *next = word;
    do {
        bool first = next == word;
        double number = 0;
        if (!take_number(&next, &number))
            return false;
        double unit = first && !*next ? (double)SECOND : take_time_unit(&next);
        if (unit == 0)
            return false;
        total += number * unit;
    } while (*next);
    *out = total < (double)(FOREVER - 1) ? (int64_t)(total + 1e-6) : FOREVER;
    return true;
}

uint64_t amount_bytes(struct amount amount, uint64_t card_bytes) {
    return amount.bytes ? amount.bytes : (uint64_t)(amount.fraction * (double)card_bytes);
}
