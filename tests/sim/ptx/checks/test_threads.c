// Branches, barriers, exchanges between lanes, and each kind of memory.
#include "tests/sim/ptx/checks/kernel.h"

enum {
    MOST_THREADS = 256
};

// Runs the kernel, and compares the %r0 of each thread t with the expression.
#define EXPECT_R0(expression, thread_count, code, ...)                                             \
    do {                                                                                           \
        uint32_t words[MOST_THREADS + 1] = {0};                                                    \
        struct test_kernel kernel = {.body = code "st.global.u32 [%mine], %r0;", __VA_ARGS__};     \
        kernel.threads = (thread_count) / (kernel.blocks ? kernel.blocks : 1);                     \
        run_kernel(kernel, words);                                                                 \
        for (uint32_t t = 0; t < (thread_count); t++)                                              \
            assert_int_equal(words[t], (uint32_t)(expression));                                    \
        assert_int_equal(words[thread_count], 0);                                                  \
    } while (0)

TEST(each_thread_of_each_block_runs_once) {
    EXPECT_R0(t * 100 + t % 45 % 32, 135, "mad.lo.u32 %r0, %t, 100, %laneid;", .blocks = 3);
}

TEST(lanes_loop_and_branch_on_their_own) {
    EXPECT_R0(t * (t + 1) / 2 + (t % 2 ? 1000 : 2000), 64,
              "mov.u32 %r0, 0; mov.u32 %r1, %t;"
              "again: add.u32 %r0, %r0, %r1; sub.u32 %r1, %r1, 1; setp.gt.s32 %p0, %r1, 0;"
              "@%p0 bra again;"
              "and.b32 %r2, %t, 1; setp.eq.u32 %p1, %r2, 1;"
              "@%p1 add.u32 %r0, %r0, 1000; @!%p1 add.u32 %r0, %r0, 2000;");
}

TEST(a_value_of_the_last_turn_of_a_loop_is_kept) {
    EXPECT_R0(8, 1,
              "mov.u32 %r1, 0;"
              "again: setp.eq.u32 %p0, %r1, 5; @%p0 bra done;"
              "add.u32 %r3, %r1, %r1; add.u32 %r1, %r1, 1; xor.b32 %r4, %r1, 77; bra again;"
              "done: mov.u32 %r0, %r3;");
}

TEST(a_shuffle_waits_for_lanes_on_a_path_that_comes_later_in_the_text) {
    EXPECT_R0((t ^ 1) % 2 ? 7 : t ^ 1, 32,
              "mov.u32 %r1, %t; and.b32 %r2, %t, 1; setp.eq.u32 %p0, %r2, 1; @%p0 bra cold;"
              "back: shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1; bra end;"
              "cold: mov.u32 %r1, 7; bra back; end:");
}

TEST(shuffles_stay_in_their_segment) {
    EXPECT_R0(t % 8 < 3 ? t : t - 3, 32, "shfl.sync.up.b32 %r0, %t, 3, 0x1800, -1;");
    EXPECT_R0(t % 8 < 5, 32,
              "shfl.sync.down.b32 %r1|%p0, %t, 3, 0x181f, -1; selp.u32 %r0, 1, 0, %p0;");
    EXPECT_R0(t / 16 * 16 + 2, 32, "shfl.sync.idx.b32 %r0, %t, 18, 0x101f, -1;");
}

TEST(votes_and_reductions_count_only_living_members) {
    EXPECT_R0(0xffff8, 20, "setp.lt.u32 %p0, %t, 3; vote.sync.ballot.b32 %r0, !%p0, -1;");
    EXPECT_R0(t < 16 ? 120 : 376, 32,
              "setp.lt.u32 %p0, %t, 16; selp.b32 %r1, 0xffff, 0xffff0000, %p0;"
              "redux.sync.add.s32 %r0, %t, %r1;");
    EXPECT_R0(0x55U << t % 2, 8, "and.b32 %r1, %t, 1; match.any.sync.b32 %r0, %r1, 0xff;");
    EXPECT_R0(t < 4 ? 0xf : 0, 32,
              "mov.u32 %r0, 0; setp.lt.u32 %p0, %t, 4; @%p0 activemask.b32 %r0;");
}

TEST(a_barrier_orders_shared_memory_between_warps) {
    EXPECT_R0(t / 96 * 96 + 95 - t % 96, 192,
              "mov.u32 %r1, tile; mad.lo.u32 %r2, %tid.x, 4, %r1; st.shared.u32 [%r2], %t;"
              "bar.sync 0;"
              "mad.lo.u32 %r3, %tid.x, -4, %r1; ld.shared.u32 %r0, [%r3+380];",
              .declarations = ".extern .shared .align 4 .b8 tile[];", .blocks = 2,
              .dynamic_shared = 384);
}

TEST(a_barrier_does_not_wait_for_threads_that_have_ended) {
    EXPECT_R0(t < 40 ? 10 : 0, 128,
              "setp.ge.u32 %p0, %t, 40; @%p0 exit;"
              "setp.ge.u32 %p1, %t, 30; bar.red.popc.u32 %r0, 0, %p1;");
}

TEST(a_thread_may_spin_on_another_of_its_block_or_warp) {
#define SPIN_UNTIL_THREAD(number)                                                                  \
    ".shared .u32 flag; st.shared.u32 [flag], 0; bar.sync 0;"                                      \
    "setp.eq.u32 %p0, %t, " #number "; @%p0 bra raise;"                                            \
    "spin: ld.volatile.shared.u32 %r0, [flag]; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin; bra end;"   \
    "raise: st.volatile.shared.u32 [flag], 9; bra spin; end:"
    EXPECT_R0(9, 64, SPIN_UNTIL_THREAD(63));
    EXPECT_R0(9, 32, SPIN_UNTIL_THREAD(5));
}

TEST(threads_that_wait_for_each_other_stop_the_kernel) {
    struct test_kernel kernel = {.body = "shr.u32 %r0, %t, 5; bar.sync %r0;", .threads = 64};
    assert_int_equal(outcome_of(kernel, NULL), PTX_DEADLOCKED);
}

TEST(local_memory_is_the_threads_own_also_by_a_generic_address) {
    EXPECT_R0(t, 70,
              ".local .align 8 .b8 stack[16]; mov.u64 %d0, stack; st.local.u32 [%d0+8], %t;"
              "bar.sync 0; cvta.local.u64 %d1, %d0; isspacep.local %p0, %d1; @!%p0 trap;"
              "ld.u32 %r0, [%d1+8];");
}

TEST(a_module_has_its_tables_and_functions) {
    EXPECT_R0(t < 2    ? 0
              : t == 2 ? -3
                       : 0x7f,
              4,
              "{ .param .b32 in; .param .b32 out; st.param.b32 [in], %t;"
              "call.uni (out), look_up, (in); ld.param.b32 %r0, [out]; }",
              .declarations = ".const .b8 table[5] = {1, 2, 253, 127};"
                              ".global .u64 pointer = generic(table);"
                              ".func (.param .b32 found) look_up(.param .b32 index) {"
                              ".reg .b32 %r<2>; .reg .b64 %d; .reg .pred %p;"
                              "st.param.b32 [found], 0; ld.param.b32 %r0, [index];"
                              "setp.lt.u32 %p, %r0, 2; @%p ret;"
                              "ld.global.u64 %d, [pointer]; mad.wide.u32 %d, %r0, 1, %d;"
                              "ld.s8 %r1, [%d]; st.param.b32 [found], %r1; }");
}

TEST(vectors_and_narrow_values_are_loaded_and_stored_whole) {
    _Alignas(16) int16_t data[16] = {-1, 2, -3, 4};
    run_kernel((struct test_kernel){.body = "ld.global.nc.v4.s16 {%d0, %d1, %r0, %r1}, [%data];"
                                            "st.global.v2.u64 [%data+16], {%d0, %d1};"
                                            "st.global.v2.u8 [%data+8], {%r1, %r0};"},
               data);
    const int16_t expected[16] = {-1, 2, -3, 4, (int16_t)0xfd04, 0, 0, 0, -1, -1, -1, -1, 2};
    assert_memory_equal(data, expected, sizeof data);
}

TEST(an_asynchronous_copy_fills_with_zeros_what_it_does_not_read) {
    _Alignas(16) uint32_t data[4] = {1, 2, 3, 4};
    run_kernel((struct test_kernel){.body = ".shared .align 16 .b8 tile[32];"
                                            "cp.async.cg.shared.global [tile], [%data], 16, 8;"
                                            "mov.u64 %d0, 0; mov.pred %p0, 1;"
                                            "cp.async.ca.shared.global [tile+4], [%d0], 4, %p0;"
                                            "cp.async.wait_all;"
                                            "ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [tile];"
                                            "st.v4.u32 [%data], {%r0, %r1, %r2, %r3};"},
               data);
    assert_memory_equal(data, ((uint32_t[]){1, 0, 0, 0}), sizeof data);
}

TEST(atomics_see_every_thread) {
    uint32_t data[4] = {0};
    run_kernel((struct test_kernel){.body = "red.global.add.u32 [%data], %t;"
                                            "atom.global.add.f32 %r0, [%data+4], 0.5;"
                                            "atom.inc.u32 %r0, [%data+8], 6;"
                                            "retry: ld.u32 %r1, [%data+12]; add.u32 %r2, %r1, 1;"
                                            "atom.cas.b32 %r3, [%data+12], %r1, %r2;"
                                            "setp.ne.u32 %p0, %r3, %r1; @%p0 bra retry;",
                                    .blocks = 2,
                                    .threads = 50},
               data);
    assert_memory_equal(data, ((uint32_t[]){4950, 0x42480000, 100 % 7, 100}), sizeof data);
}

TEST(a_bad_access_stops_the_kernel_unless_its_lane_is_off) {
    uint64_t data[2] = {0};
#define OUTCOME(code) outcome_of((struct test_kernel){.body = (code), .threads = 2}, data)
    assert_int_equal(OUTCOME("ld.u64 %d0, [%mine];"), PTX_MISALIGNED);
    assert_int_equal(OUTCOME("setp.eq.u32 %p0, %t, 0; @%p0 ld.u64 %d0, [%mine];"), PTX_FINISHED);
    assert_int_equal(OUTCOME("st.shared.u32 [0], 1;"), PTX_BAD_ADDRESS);
    assert_int_equal(OUTCOME(".shared .u32 word; st.shared.u32 [word+-4], 1;"), PTX_BAD_ADDRESS);
    assert_int_equal(OUTCOME("setp.eq.u32 %p0, %t, 1; @%p0 trap;"), PTX_TRAPPED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_thread_of_each_block_runs_once),
        cmocka_unit_test(lanes_loop_and_branch_on_their_own),
        cmocka_unit_test(a_value_of_the_last_turn_of_a_loop_is_kept),
        cmocka_unit_test(a_shuffle_waits_for_lanes_on_a_path_that_comes_later_in_the_text),
        cmocka_unit_test(shuffles_stay_in_their_segment),
        cmocka_unit_test(votes_and_reductions_count_only_living_members),
        cmocka_unit_test(a_barrier_orders_shared_memory_between_warps),
        cmocka_unit_test(a_barrier_does_not_wait_for_threads_that_have_ended),
        cmocka_unit_test(a_thread_may_spin_on_another_of_its_block_or_warp),
        cmocka_unit_test(threads_that_wait_for_each_other_stop_the_kernel),
        cmocka_unit_test(local_memory_is_the_threads_own_also_by_a_generic_address),
        cmocka_unit_test(a_module_has_its_tables_and_functions),
        cmocka_unit_test(vectors_and_narrow_values_are_loaded_and_stored_whole),
        cmocka_unit_test(an_asynchronous_copy_fills_with_zeros_what_it_does_not_read),
        cmocka_unit_test(atomics_see_every_thread),
        cmocka_unit_test(a_bad_access_stops_the_kernel_unless_its_lane_is_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
