// Any bytes as a trace, replayed and shown in every form.
#include "tests/fuzz/fuzz.h"

#include "shim/cli/report/summary.h"
#include "shim/cli/report/timeline.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    struct reader reader = {.file = size ? fmemopen((void *)bytes, size, "r") : NULL};
    if (!reader.file)
        return 0;
    struct replay replay = {0};
    struct event event;
    struct failure failure;
    timeline_begin();
    for (enum reader_outcome outcome;
         (outcome = reader_next(&reader, &event, &failure)) == READER_EVENT ||
         outcome == READER_CUT;) {
        if (outcome == READER_CUT)
            continue;
        timeline_add(&event, 0);
        if (!replay_event(&replay, &event, &failure))
            break;
    }
    timeline_end();
    replay_end_file(&replay);
    cli_print_json(summary_json(replay.portraits, replay.portrait_count, 3));
    summary_print(replay.portraits, replay.portrait_count, 0);
    free(replay.portraits);
    reader_finish(&reader);
    fclose(reader.file);
    return 0;
}
