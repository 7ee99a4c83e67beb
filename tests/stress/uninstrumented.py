"""The tests that cannot run on an instrumented build: (part of the id, builds, why)."""

LATE_RUNTIME = "`weightpool run` loads the runtime after libc, so it misses pthread_create"
NO_SHADOW = "a sanitizer's shadow memory does not fit under the address-space limit"

LEFT_OUT = [
    ("test_a_trace_much_larger_than_the_memory_allowed", ("asan", "tsan"), NO_SHADOW),
    ("test_under_a_limit_on_addresses_the_program_keeps_its_room", ("asan", "tsan"), NO_SHADOW),
    (
        "test_other_preloads_stay_and_ours_is_there_once[libm.so.6::",
        ("asan", "tsan"),
        "a preloaded libm puts ld.so ahead of the runtime, which then finds no symbol of it",
    ),
    ("test_settings_are_taken_as_people_type_them", ("tsan",), LATE_RUNTIME),
    ("test_an_installed_copy_works_through_a_link", ("tsan",), LATE_RUNTIME),
    ("test_run_preloads_the_command_and_passes_its_settings_on", ("tsan",), LATE_RUNTIME),
    (
        "test_loading_the_library_with_ctypes_is_harmless",
        ("tsan",),
        "the runtime's thread-local storage is too large for dlopen",
    ),
]
