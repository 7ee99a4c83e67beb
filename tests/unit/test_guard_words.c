#include <string.h>

#include "shim/rules/words.h"
#include "tests/unit/unit.h"

#define SHIFT 41
#define BASE UINT64_C(0x7d1234600000)
#define END (BASE + (UINT64_C(1) << SHIFT))

static void each_word_has_its_own_bit_and_the_range_has_exact_ends(void **state) {
    (void)state;
    const uint64_t inside[] = {BASE, BASE + 1, END - 1};
    const uint64_t outside[] = {0, BASE - 1, END, BASE | UINT64_C(1) << 63, UINT64_MAX};
    char storage[1 + WORDS_AT_ONCE * WORD], *bytes = storage + 1;
    for (size_t count = 0; count <= WORDS_AT_ONCE; count++)
        for (size_t chosen = 0; chosen < WORDS_AT_ONCE; chosen++) {
            for (size_t i = 0; i < WORDS_AT_ONCE; i++)
                memcpy(bytes + i * WORD, &outside[(i + count) % LENGTH(outside)], WORD);
            memcpy(bytes + chosen * WORD, &inside[count % LENGTH(inside)], WORD);
            assert_int_equal(words_in_range(bytes, count, BASE, SHIFT),
                             chosen < count ? UINT64_C(1) << chosen : 0);
        }
}

static void all_words_may_be_found_at_once(void **state) {
    (void)state;
    uint64_t words[WORDS_AT_ONCE];
    for (size_t i = 0; i < LENGTH(words); i++)
        words[i] = BASE + i;
    assert_int_equal(words_in_range((const char *)words, LENGTH(words), BASE, SHIFT), UINT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_word_has_its_own_bit_and_the_range_has_exact_ends),
        cmocka_unit_test(all_words_may_be_found_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
