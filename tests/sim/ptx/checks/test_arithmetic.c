// Single instructions, at the edges that the PTX manual defines.
#include "tests/sim/ptx/checks/kernel.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "tests/sim/ptx/run/numbers.h"

// The result is in %p0, %h0, %r0 or %d0, whichever it names.
struct example {
    const char *code;
    uint64_t result;
};

static const char *store_for(const char *code) {
    static const char *const registers[] = {" %p0,", " %h0,", " %r0,", " %d0,"};
    static const char *const stores[] = {"selp.u32 %r0, 1, 0, %p0; st.u32 [%data], %r0;",
                                         "st.u16 [%data], %h0;", "st.u32 [%data], %r0;",
                                         "st.u64 [%data], %d0;"};
    for (size_t i = 0; i < COUNT_OF(registers); i++) {
        if (strstr(code, registers[i]))
            return stores[i];
    }
    return "trap;";
}

static void check(const struct example *examples, size_t count) {
    size_t wrong = 0;
    for (const struct example *example = examples; example < examples + count; example++) {
        char body[512];
        uint64_t result = 0;
        snprintf(body, sizeof body, "%s; %s", example->code, store_for(example->code));
        run_kernel((struct test_kernel){.body = body}, &result);
        if (result != example->result) {
            print_error("%s gives %#" PRIx64 ", not %#" PRIx64 "\n", example->code, result,
                        example->result);
            wrong++;
        }
    }
    assert_int_equal(wrong, 0);
}

#define EXAMPLES(name, ...)                                                                        \
    TEST(name) {                                                                                   \
        static const struct example examples[] = {__VA_ARGS__};                                    \
        check(examples, COUNT_OF(examples));                                                       \
    }

// clang-format off
EXAMPLES(integers_wrap_and_keep_their_sign,
    {"add.s32 %r0, 0x7fffffff, 1", 0x80000000},
    {"sub.u16 %h0, 1, 2", 0xffff},
    {"mul.lo.s64 %d0, -3, 5", -15ULL},
    {"mul.hi.u32 %r0, -1, -1", 0xfffffffe},
    {"mul.hi.s32 %r0, -1, -1", 0},
    {"mul.hi.u64 %d0, -1, 2", 1},
    {"mul.wide.s16 %r0, -2, 3", 0xfffffffa},
    {"mul.wide.u32 %d0, -1, 2", 0x1fffffffe},
    {"mad.wide.s32 %d0, -1, 2, 10", 8},
    {"div.s32 %r0, -7, 2", 0xfffffffd},
    {"rem.s32 %r0, -7, 2", 0xffffffff},
    {"div.u32 %r0, -1, -2", 1},
    {"div.u32 %r0, -2, -1", 0},
    {"rem.u64 %d0, -1, 10", 5},
    {"div.s64 %d0, 0x8000000000000000, -1", 0x8000000000000000},
    {"div.u32 %r1, 7, 0; and.b32 %r0, %r1, 0", 0},
    {"add.u16 %h1, 0xffff, 2; max.u16 %h0, %h1, 5", 5},
    {"min.s16 %h0, -1, 1", 0xffff},
    {"abs.s32 %r0, -5", 5},
    {"dp4a.s32.s32 %r0, 0x01ff0280, 0x7f02ff01, 1000", 1000 - 128 - 2 - 2 + 127},
    {"dp4a.u32.s32 %r0, 0xff, 0xff, 1000", 1000 - 255},
    {"add.cc.u32 %r1, -1, 1; addc.u32 %r0, 2, 3", 6},
    {"sub.cc.u64 %d1, 0, 1; subc.u64 %d0, 5, 1", 3},
    {"mad.lo.cc.u32 %r1, -1, 1, 1; madc.hi.u32 %r0, -1, 2, 4", 6})

EXAMPLES(bits_move_as_the_manual_says,
    {"shl.b32 %r0, 1, 32", 0},
    {"shr.u32 %r0, -1, 40", 0},
    {"shr.s32 %r0, -8, 40", 0xffffffff},
    {"shr.s16 %h0, 0x8000, 3", 0xf000},
    {"shr.b64 %d0, -1, 60", 15},
    {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
    {"shf.r.clamp.b32 %r0, 1, 2, 40", 2},
    {"bfe.u32 %r0, 0xabcd, 4, 8", 0xbc},
    {"bfe.s32 %r0, 0xabcd, 4, 8", 0xffffffbc},
    {"bfe.s32 %r0, 0x80000000, 40, 4", 0xffffffff},
    {"bfe.s32 %r0, -1, 4, 0", 0},
    {"bfi.b32 %r0, 0xff, 0x1000, 4, 4", 0x10f0},
    {"brev.b32 %r0, 6", 0x60000000},
    {"popc.b64 %r0, -2", 63},
    {"clz.b32 %r0, 0", 32},
    {"bfind.s32 %r0, -9", 3},
    {"bfind.shiftamt.u32 %r0, 8", 28},
    {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8740", 0xff774480},
    {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0xea", 0xea},
    {"mov.b64 %d0, {1, 2}", 0x200000001},
    {"mov.b64 %d0, {1, 2, 3, -4}", 0xfffc000300020001},
    {"mov.b64 %d1, 0x500000006; mov.b64 {_, %r1}, %d1; mov.b32 %r0, %r1", 5})

EXAMPLES(comparisons_know_signs_and_nans,
    {"setp.lt.s32 %p0, -1, 0", 1},
    {"setp.lo.u32 %p0, -1, 0", 0},
    {"setp.ne.f32 %p0, 0f7FC00000, 1.0", 0},
    {"setp.neu.f32 %p0, 0f7FC00000, 1.0", 1},
    {"setp.geu.f64 %p0, 1.0, 2.0", 0},
    {"setp.gt.ftz.f32 %p0, 0f00000001, 0.0", 0},
    {"setp.lt.bf16 %p0, 0xbf80, 0x3f80", 1},
    {"mov.pred %p3, 0; setp.eq.and.s32 %p1|%p2, 1, 2, !%p3; mov.pred %p0, %p2", 1},
    {"set.le.u32.f16x2 %r0, 0x3c004000, 0x40003c00", 0xffff0000},
    {"set.eq.f32.s32 %r0, 3, 3", 0x3f800000},
    {"testp.finite.f32 %p0, 0f7F800000", 0})

EXAMPLES(floats_round_flush_and_saturate,
    {"add.f32 %r0, 1.0, 0f33800000", 0x3f800000},
    {"add.rp.f32 %r0, 1.0, 0f33800000", 0x3f800001},
    {"add.rp.f32 %r1, 1.0, 1.0; add.f32 %r0, 1.0, 0f33000000", 0x3f800000},
    {"fma.rm.f32 %r0, -1.0, 1.0, 0fB3000000", 0xbf800001},
    {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
    {"mul.f32 %r0, 0f00800000, 0.5", 0x00400000},
    {"mul.ftz.f32 %r0, 0f00800000, -0.5", 0x80000000},
    {"add.sat.f32 %r0, 0.75, 0.75", 0x3f800000},
    {"max.f32 %r0, 0f7FC00000, -2.0", 0xc0000000},
    {"min.f32 %r0, 0.0, -0.0", 0x80000000},
    {"copysign.f32 %r0, -1.0, 2.0", 0xc0000000},
    {"ex2.approx.ftz.f32 %r0, 3.0", 0x41000000},
    {"div.rn.f64 %d0, 1.0, 3.0", 0x3fd5555555555555},
    {"add.f16x2 %r0, 0x3c007bff, 0x3c007bff", 0x40007c00},
    {"mul.bf16 %h0, 0x4000, 0x4040", 0x40c0},
    // 1.5 * (1 + 2^-7) lies between two halves, and a float would lose what decides it.
    {"fma.rn.bf16 %h0, 0x3fc0, 0x3f81, 0x8080", 0x3fc1})

EXAMPLES(conversions_extend_round_and_clamp,
    {"cvt.s64.s8 %d0, 0x180", -128ULL},
    {"cvt.u64.u16 %d0, -1", 0xffff},
    {"cvt.s8.s32 %r0, 0xff", 0xffffffff},
    {"cvt.sat.u8.s32 %r0, -5", 0},
    {"cvt.sat.s32.u64 %r0, -1", 0x7fffffff},
    {"cvt.rni.s32.f32 %r0, 2.5", 2},
    {"cvt.rmi.s32.f32 %r0, -0.5", 0xffffffff},
    {"cvt.rzi.s32.f32 %r0, 1e20", 0x7fffffff},
    {"cvt.rzi.u32.f32 %r0, -3.0", 0},
    {"cvt.rzi.s32.f32 %r0, 0f7FC00000", 0},
    {"cvt.rzi.s8.f32 %h0, -300.0", 0xff80},
    {"cvt.rzi.u64.f64 %d0, 1e19", 10000000000000000000U},
    {"cvt.rn.f32.u32 %r0, -1", 0x4f800000},
    {"cvt.rz.f32.u32 %r0, -1", 0x4f7fffff},
    {"cvt.rpi.f32.f32 %r0, 1.25", 0x40000000},
    {"cvt.rn.f16.f32 %h0, 65520.0", 0x7c00},
    {"cvt.rz.f16.f32 %h0, 1e9", 0x7bff},
    {"cvt.rm.f16.f32 %h0, -1e-20", 0x8001},
    {"cvt.rn.f16.s32 %h0, 2049", 0x6800},
    {"cvt.rz.bf16.s32 %h0, 511", 0x43ff},
    {"cvt.rn.bf16x2.f32 %r0, 1.0, 0f40008000", 0x3f804000},
    {"cvt.rn.relu.f16x2.f32 %r0, -1.0, 1.0", 0x00003c00},
    {"cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3f802000})
// clang-format on

TEST(every_half_survives_a_float_and_ties_go_to_even) {
    for (uint32_t half = 0; half < 0x7c00; half++) {
        uint32_t exponent = half >> 10, fraction = half & 0x3ff;
        float value = exponent ? ldexpf((float)(0x400 + fraction), (int)exponent - 25)
                               : ldexpf((float)fraction, -24);
        assert_int_equal(bits_of(f16_value(half | 0x8000)), bits_of(-value));
        assert_int_equal(f16_nearest(value), half);
        float tie = (value + (half == 0x7bff ? 65536 : f16_value(half + 1))) / 2;
        assert_int_equal(f16_nearest(tie), half + (half & 1));
        assert_int_equal(f16_nearest(nextafterf(tie, 0)), half);
        assert_int_equal(f16_nearest(nextafterf(tie, INFINITY)), half + 1);
    }
    assert_true(isnan(f16_value(f16_nearest(NAN))) && isnan(bf16_value(bf16_nearest(NAN))));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_wrap_and_keep_their_sign),
        cmocka_unit_test(bits_move_as_the_manual_says),
        cmocka_unit_test(comparisons_know_signs_and_nans),
        cmocka_unit_test(floats_round_flush_and_saturate),
        cmocka_unit_test(conversions_extend_round_and_clamp),
        cmocka_unit_test(every_half_survives_a_float_and_ties_go_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
