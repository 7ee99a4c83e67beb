// Any text as a kernel's name. After a NUL come its parameters' sizes, two bytes each.
#include "tests/fuzz/fuzz.h"

#include "shim/rules/evidence.h"
#include "shim/rules/words.h"

#define LARGEST_PARAMETER 4096

// The driver's count is the name's, or nothing would be marked.
static size_t count_parameters(const char *name) {
    struct signature signature;
    if (!signature_read(&signature, name))
        return 1;
    assert(signature.count <= MOST_NAMED_PARAMETERS);
    free(signature.function);
    return signature.count;
}

static bool lies_in_one(size_t word, const struct parameter_place *places, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (places[i].offset <= word * WORD &&
            (word + 1) * WORD <= places[i].offset + places[i].size)
            return true;
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    char *name = strndup((const char *)bytes, size);
    assert(name);
    const size_t skipped = MIN(strlen(name) + 1, size), count = count_parameters(name);
    struct input input = {bytes + skipped, size - skipped};
    struct parameter_place places[MOST_NAMED_PARAMETERS];
    size_t end = 0;
    for (size_t i = 0; i < count; i++) {
        uint16_t chosen;
        take(&input, &chosen, sizeof chosen);
        const size_t length = chosen ? chosen % LARGEST_PARAMETER : WORD;
        places[i] = (struct parameter_place){length % WORD ? end : roundup(end, WORD), length};
        end = places[i].offset + length;
    }
    uint8_t *words = calloc(end / WORD + 1, 1);
    assert(words);
    evidence_from_name(name, places, count, words);
    for (size_t word = 0; word <= end / WORD; word++)
        assert(!words[word] || (words[word] < EVIDENCE_COUNT && lies_in_one(word, places, count)));
    free(words);
    free(name);
    return 0;
}
