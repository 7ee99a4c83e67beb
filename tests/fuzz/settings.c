// Any text as the value of every setting. A refusal changes nothing, and says why.
#include "tests/fuzz/fuzz.h"

#include "shim/settings.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static struct settings before, after;
    char *text = strndup((const char *)bytes, size);
    assert(text);
    setting_of_flag(text);
    setting_of_variable(text, strlen(text));
    settings_defaults(&before);
    for (const struct setting *setting = setting_table; setting->variable; setting++) {
        struct failure failure = {""};
        memcpy(&after, &before, sizeof after);
        if (!setting_apply(setting, text, &after, &failure))
            assert(*failure.text && memcmp((char *)&after, (char *)&before, sizeof after) == 0);
        ASSERT_ENDS(after.directory);
        ASSERT_ENDS(after.model);
        ASSERT_ENDS(after.failover);
        ASSERT_ENDS(after.trace);
        assert(after.directory[0] == '/' && after.timeout >= 0 && after.linger >= 0);
    }
    free(text);
    return 0;
}
