/* Values as people type them, the settings made of them, and text that is safe to print. */
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim/base/clock.h"
#include "shim/base/log.h"
#include "shim/settings.h"

#define REFUSED (-1)

struct example {
    const char *text;
    int64_t value;
};

static void assert_example(const struct example *example, bool parsed, int64_t value) {
    if ((parsed ? value : REFUSED) != example->value)
        print_error("for '%s'\n", example->text);
    assert_int_equal(parsed ? value : REFUSED, example->value);
}

static void sizes(void **state) {
    (void)state;
    const struct example examples[] = {{"0", 0},
                                       {"4096", 4096},
                                       {"24G", 24 * GIB},
                                       {"24 GiB", 24 * GIB},
                                       {"24Gi", 24 * GIB},
                                       {"'24g'\r", 24 * GIB},
                                       {"1.5gb", 1500000000},
                                       {".5M", MIB / 2},
                                       {"2T", 2048 * GIB},
                                       {"", REFUSED},
                                       {"G", REFUSED},
                                       {"-1G", REFUSED},
                                       {"1.5", REFUSED},
                                       {"1,5G", REFUSED},
                                       {"24 gigs", REFUSED},
                                       {"1e9", REFUSED},
                                       {"1.2.3G", REFUSED},
                                       {"99999999T", REFUSED}};
    for (size_t i = 0; i < LENGTH(examples); i++) {
        uint64_t size = 0;
        bool parsed = value_size(examples[i].text, &size);
        assert_example(&examples[i], parsed, (int64_t)size);
    }
}

static void durations(void **state) {
    (void)state;
    const struct example examples[] = {{"0", 0},
                                       {"90", 90000},
                                       {"90s", 90000},
                                       {"5M", 300000},
                                       {"250ms", 250},
                                       {"1h30m", 5400000},
                                       {"1 h 30 min", 5400000},
                                       {"0.29", 290},
                                       {"\"Forever\"", FOREVER},
                                       {"99999999999999d", FOREVER},
                                       {"", REFUSED},
                                       {"-5", REFUSED},
                                       {"1h30", REFUSED},
                                       {"5 moons", REFUSED},
                                       {"1:30", REFUSED},
                                       {"s", REFUSED}};
    for (size_t i = 0; i < LENGTH(examples); i++) {
        int64_t duration = 0;
        bool parsed = value_duration(examples[i].text, &duration);
        assert_example(&examples[i], parsed, duration);
    }
}

static void amounts_of_an_80_gib_card(void **state) {
    (void)state;
    const struct example examples[] = {{"24GiB", 24 * GIB}, {"0.25", 20 * GIB}, {"25%", 20 * GIB},
                                       {"25 %", 20 * GIB},  {"1", 80 * GIB},    {"0", REFUSED},
                                       {"40", REFUSED},     {"101%", REFUSED}};
    for (size_t i = 0; i < LENGTH(examples); i++) {
        struct amount amount = {0};
        bool parsed = value_amount(examples[i].text, &amount);
        assert_example(&examples[i], parsed, (int64_t)amount_bytes(amount, 80 * GIB));
    }
}

static void switches(void **state) {
    (void)state;
    const struct example examples[] = {
        {"1", 1},         {"TRUE", 1},  {" on\r", 1},   {"'yes'", 1},   {"0", 0},
        {"\" Off \"", 0}, {"False", 0}, {"2", REFUSED}, {"o", REFUSED}, {"\"on'", REFUSED}};
    for (size_t i = 0; i < LENGTH(examples); i++) {
        bool on = false;
        bool parsed = value_switch(examples[i].text, &on);
        assert_example(&examples[i], parsed, on);
    }
}

static bool apply(const char *flag, const char *text, struct failure *failure) {
    return setting_apply(setting_of_flag(flag), text, &settings, failure);
}

static void an_empty_or_bad_value_leaves_the_setting(void **state) {
    (void)state;
    struct failure failure;
    settings_defaults(&settings);
    assert_true(apply("mode", " \"READ\"\r", &failure));
    assert_true(apply("mode", "\"\"", &failure));
    assert_false(apply("mode", "raed", &failure));
    assert_int_equal(settings.mode, MODE_READ);
    assert_string_equal(
        failure.text,
        "WEIGHTPOOL_MODE=raed is not valid: expected auto, read, write, trace or off");
}

static void a_label_keeps_its_case_and_has_a_limit(void **state) {
    (void)state;
    struct failure failure;
    char label[LABEL_CAPACITY + 1] = "";
    assert_true(apply("model", "'Chat 7B'", &failure));
    assert_false(apply("model", memset(label, 'x', LABEL_CAPACITY), &failure));
    assert_string_equal(settings.model, "Chat 7B");
    assert_true(apply("model", label + 1, &failure));
}

static void paths_become_absolute(void **state) {
    (void)state;
    struct failure failure;
    assert_int_equal(chdir("/dev"), 0);
    assert_true(apply("dir", "pool//", &failure));
    assert_string_equal(settings.directory, "/dev/pool");
    assert_int_equal(chdir("/"), 0);
    assert_true(apply("trace", "t-%p.jsonl", &failure));
    assert_string_equal(settings.trace, "/t-%p.jsonl");
}

static void loading_takes_the_default_for_a_bad_value(void **state) {
    (void)state;
    clearenv();
    setenv("WEIGHTPOOL_LOG", "quiet", 1);
    setenv("WEIGHTPOOL_LINGER", "soon", 1);
    setenv("WEIGHTPOOL_TIMEOUT", "90s", 1);
    settings_load();
    assert_int_equal(settings.linger, 300 * SECOND);
    assert_int_equal(settings.timeout, 90 * SECOND);
    assert_null(setting_of_variable("WEIGHTPOOL_MODEL", strlen("WEIGHTPOOL_MOD")));
}

static void control_characters_and_invalid_bytes_are_escaped(void **state) {
    (void)state;
    const char *const examples[][3] = {{"größe \"\\", "größe \"\\", "größe \\\"\\\\"},
                                       {"\033[2J\n", "\\x1b[2J\\x0a", "\\u001b[2J\\u000a"},
                                       {"\xc2\x9b", "\\x9b", "\\u009b"},
                                       {"\xff\xc0\xaf", "\\xff\\xc0\\xaf", "\\ufffd\\ufffd\\ufffd"},
                                       {"\xed\xa0\x80", "\\xed\\xa0\\x80", "\\ufffd\\ufffd\\ufffd"},
                                       {"cut \xe2\x82", "cut \\xe2\\x82", "cut \\ufffd\\ufffd"}};
    for (size_t i = 0; i < LENGTH(examples); i++) {
        char out[64];
        text_printable(out, sizeof out, examples[i][0]);
        assert_string_equal(out, examples[i][1]);
        text_json(out, sizeof out, examples[i][0]);
        assert_string_equal(out, examples[i][2]);
    }
}

static void text_is_cut_between_characters(void **state) {
    (void)state;
    char out[5];
    assert_int_equal(text_printable(out, sizeof out, "abcö"), 3);
    text_append(out, sizeof out, "%d", 123);
    assert_string_equal(out, "abc1");
    assert_int_equal(text_json(out, sizeof out, "a\n"), 1);
}

static void sizes_and_uuids_print_as_people_know_them(void **state) {
    (void)state;
    assert_string_equal(text_gib(GIB / 4).text, "0.25 GiB");
    assert_string_equal(text_gib(2 * GIB - 1).text, "2.00 GiB");
    const uint8_t uuid[16] = {0x89, 0x32, 0xf9, 0x37, 0xd7, 0x2c, 0x41, 6, 0xc1, 0x2f, [15] = 1};
    assert_string_equal(text_uuid(uuid).text, "GPU-8932f937-d72c-4106-c12f-000000000001");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes),
        cmocka_unit_test(durations),
        cmocka_unit_test(amounts_of_an_80_gib_card),
        cmocka_unit_test(switches),
        cmocka_unit_test(an_empty_or_bad_value_leaves_the_setting),
        cmocka_unit_test(a_label_keeps_its_case_and_has_a_limit),
        cmocka_unit_test(paths_become_absolute),
        cmocka_unit_test(loading_takes_the_default_for_a_bad_value),
        cmocka_unit_test(control_characters_and_invalid_bytes_are_escaped),
        cmocka_unit_test(text_is_cut_between_characters),
        cmocka_unit_test(sizes_and_uuids_print_as_people_know_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
