"""The tests that cannot run on an instrumented build: (part of the id, builds, why)."""

LEFT_OUT = [
    (
        "test_a_trace_much_larger_than_the_memory_allowed",
        ("asan", "tsan"),
        "a sanitizer's shadow memory does not fit under the address-space limit",
    ),
    (
        "test_other_preloads_stay_and_ours_is_there_once[libm.so.6::",
        ("asan", "tsan"),
        "a preloaded libm puts ld.so ahead of the runtime, which then finds no symbol of it",
    ),
]
