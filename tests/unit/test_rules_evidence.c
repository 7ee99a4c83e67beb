/* The long names are those of llama.cpp's build 7880 and of PyTorch 2.10. */
#include <string.h>

#include "shim/rules/evidence.h"
#include "shim/rules/words.h"
#include "tests/unit/unit.h"

#define MOST_WORDS 512
#define READ(name, ...) read_name(name, (size_t[]){__VA_ARGS__, 0})

static const char REDUCTION[] =
    "_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIfNS0_7MeanOpsIffffEEjfLi4ELi4EEEEEvT1_";
static const char CONCATENATION[] =
    "_ZN2at6native40_GLOBAL__N__a3f5660c_8_Shape_cu_49f7391c30CatArrayBatchedCopy_vectorizedINS1_"
    "10OpaqueTypeILj2EEEjLi1ELi128ELi1ELi16ELi8EEEvPcNS1_25CatArrInputTensorMetadataIT_T0_XT2_EXT"
    "3_EEENS1_16TensorSizeStrideIS8_Lj4EEEiS8_";
static const char SELECTION[] =
    "_ZN2at6native44_GLOBAL__N__7d18362d_11_Indexing_cu_89862edb21indexSelectSmallIndexIfljLi2ELi"
    "2ELin2EEEvNS_4cuda6detail10TensorInfoIT_T1_EENS5_IKS6_S7_EENS5_IKT0_S7_EEiiS7_l";

static bool outputs_known;

/* A letter for each word: c for const, r and w for a family's reads and writes, u for
 * what it leaves unused, and otherwise a dot. A parameter whose size is a multiple of a word is
 * aligned to one. */
static const char *read_name(const char *name, const size_t *sizes) {
    static const char letter_of[EVIDENCE_COUNT] = {[EVIDENCE_NONE] = '.',
                                                   [EVIDENCE_CONST] = 'c',
                                                   [EVIDENCE_FAMILY_READS] = 'r',
                                                   [EVIDENCE_FAMILY_UNUSED] = 'u',
                                                   [EVIDENCE_FAMILY_WRITES] = 'w'};
    static char letters[MOST_WORDS + 1];
    struct parameter_place places[MOST_WORDS] = {0};
    uint8_t words[MOST_WORDS] = {0};
    size_t count = 0, end = 0;
    for (; sizes[count]; count++) {
        places[count] =
            (struct parameter_place){roundup(end, sizes[count] % WORD ? 4 : WORD), sizes[count]};
        end = places[count].offset + sizes[count];
    }
    outputs_known = evidence_from_name(name, places, count, words);
    memset(letters, 0, sizeof letters);
    for (size_t i = 0; i < end / WORD; i++)
        letters[i] = letter_of[words[i]];
    return letters;
}

static void only_a_top_level_pointer_to_const_reads(void **state) {
    (void)state;
    assert_string_equal(READ("_Z1kPKfPf", 8, 8), "c.");
    assert_string_equal(READ("_Z1kPPKfPKPf", 8, 8), ".c");      /* const float **, float *const * */
    assert_string_equal(READ("_Z1k3BoxIPKfEm", 8, 8), "..");    /* Box<const float *>, size_t */
    assert_string_equal(READ("_Z1kPFvPKfS0_ES0_", 8, 8), ".c"); /* a function pointer first */
    assert_false(outputs_known);
}

static void a_name_that_says_nothing_or_does_not_fit_gives_no_evidence(void **state) {
    (void)state;
    const char *const names[] = {"", "f", "PKf", "triton_poi_0", "_Z", "_Z1kPK", "_Z1kv", "_Z1k"};
    for (size_t i = 0; i < LENGTH(names); i++)
        assert_string_equal(READ(names[i], 8), ".");
    assert_string_equal(READ("_Z1kPKfS0_", 8), ".");
    assert_string_equal(READ("_Z1kPKf", 8, 8), "..");
    assert_string_equal(READ("_Z1kPKf", 16), "..");
}

static void a_name_of_any_length_or_depth_is_survived(void **state) {
    (void)state;
    static char name[100000] = "_Z1k";
    for (size_t length = 200; length < sizeof name; length *= 2) {
        memset(name + 4, 'i', length);
        assert_string_equal(READ(name, 8), ".");
        memset(name + 4, 'P', length - 1);
        assert_string_equal(READ(name, 8), ".");
    }
}

static void a_bias_that_llama_cpp_passes_twice_or_fuses_reads(void **state) {
    (void)state;
    assert_string_equal(
        READ("_Z11k_bin_bcastIXadL_ZL6op_addffEEfffJPKfEEvPKT0_PKT1_PT2_iii5uint3SA_SA_SA_SA_"
             "iiiiiiiiiDpT3_",
             8, 8, 8, 4, 4, 4, 12, 12, 12, 12, 12, 4, 4, 4, 4, 4, 4, 4, 4, 4, 8),
        "cc...............c");
    assert_memory_equal(READ("_Z13mul_mat_vec_qIL9ggml_type8ELi1ELb1EEvPKvS2_PKi31ggml_cuda_mm_"
                             "fusion_args_devicePfj5uint3jjjS7_jjjS7_jjj",
                             8, 8, 8, 32, 8, 4, 12, 4, 4, 4, 12, 4, 4, 4, 12, 4, 4, 4),
                        "cccrrrr..", 9);
}

static void the_first_operand_of_an_element_wise_kernel_writes(void **state) {
    (void)state;
    assert_string_equal(READ("_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_"
                             "addIN3c108BFloat16EEESt5arrayIPcLm3EEEEviT0_T1_",
                             4, 4, 24),
                        ".wrr");
    assert_true(outputs_known);
}

static void a_gather_writes_its_first_pointer_and_reads_its_second(void **state) {
    (void)state;
    assert_string_equal(READ("_ZN2at6native24vectorized_gather_kernelILi16ElEEvPcS2_PT0_illllb", 8,
                             8, 8, 4, 8, 8, 8, 8, 1),
                        "wr......");
}

static void a_strided_kernel_has_its_output_where_it_was_seen(void **state) {
    (void)state;
    const char *name = "_ZN2at6native18elementwise_kernelILi128ELi4EZNS0_22gpu_kernel_impl_nocastI"
                       "NS0_15CUDAFunctor_addIN3c108BFloat16EEEEEvRNS_18TensorIteratorBaseERKT_EUl"
                       "iE_EEviT1_";
    const struct { size_t size, output; } cases[] = {{536, 512}, {648, 616}, {752, 712}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *letters = READ(name, 4, cases[i].size), *output = strchr(letters, 'w');
        assert_int_equal((size_t)(output - letters) * WORD, cases[i].output);
        assert_int_equal(strspn(letters + 3, "u"), output - letters - 3);
        assert_null(strpbrk(output + 1, "crw"));
        assert_true(outputs_known);
    }
    /* PyTorch has closures of 672 bytes with two operands, and with three. */
    const size_t unknown[] = {200, 528, 640, 672, 744};
    for (size_t i = 0; i < LENGTH(unknown); i++) {
        assert_null(strpbrk(READ(name, 4, unknown[i]), "cruw"));
        assert_false(outputs_known);
    }
}

static void a_struct_of_a_size_that_was_never_seen_gives_no_evidence(void **state) {
    (void)state;
    const char *fused = "_Z1kPKv31ggml_cuda_mm_fusion_args_device";
    assert_string_equal(READ(fused, 8, 48), "crrrrrr");
    assert_string_equal(READ(fused, 8, 80), "c..........");
    assert_null(strpbrk(READ(REDUCTION, 1096), "cruw"));
    assert_false(outputs_known);
    assert_null(strpbrk(READ(CONCATENATION, 8, 2728, 40, 4, 4), "cruw"));
    assert_null(strpbrk(READ(SELECTION, 224, 224, 224, 4, 4, 4, 8), "cruw"));
}

static void the_uninitialised_parts_of_a_reduction_and_a_concatenation_read(void **state) {
    (void)state;
    const char *letters = READ(REDUCTION, 1056);
    assert_int_equal(letters[264 / WORD], 'u');
    assert_string_equal(letters + 992 / WORD, "........"); /* its source, outputs and buffers */
    assert_true(outputs_known);
    letters = READ(CONCATENATION, 8, 2720, 32, 4, 4);
    assert_int_equal(strspn(letters + 1, "r"), 2720 / WORD);
    assert_string_equal(letters + 1 + 2720 / WORD, "uuuu.");
}

static void a_foreach_kernel_is_never_trusted(void **state) {
    (void)state;
    const char *letters =
        READ("_ZN2at6native55_GLOBAL__N__8fe9f384_22_ForeachBinaryOpList_cu_a911ec4325multi_tensor_"
             "apply_kernelINS1_18TensorListMetadataILi2EEENS1_24BinaryOpListAlphaFunctorIN3c108BFlo"
             "at16ELi2ELi2ELi0EEEJSt4plusIfEfEEEvT_T0_DpT1_",
             3144, 1, 1, 4);
    assert_true(strspn(letters, "w") >= 3144 / WORD);
}

static void the_description_of_a_const_tensor_reads(void **state) {
    (void)state;
    const char *letters = READ(SELECTION, 216, 216, 216, 4, 4, 4, 8);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(letters[i * 216 / WORD], ".rr"[i]);
        assert_int_equal(strspn(letters + i * 216 / WORD + 1, "u"), 208 / WORD);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_top_level_pointer_to_const_reads),
        cmocka_unit_test(a_name_that_says_nothing_or_does_not_fit_gives_no_evidence),
        cmocka_unit_test(a_name_of_any_length_or_depth_is_survived),
        cmocka_unit_test(a_bias_that_llama_cpp_passes_twice_or_fuses_reads),
        cmocka_unit_test(the_first_operand_of_an_element_wise_kernel_writes),
        cmocka_unit_test(a_gather_writes_its_first_pointer_and_reads_its_second),
        cmocka_unit_test(a_strided_kernel_has_its_output_where_it_was_seen),
        cmocka_unit_test(the_uninitialised_parts_of_a_reduction_and_a_concatenation_read),
        cmocka_unit_test(a_struct_of_a_size_that_was_never_seen_gives_no_evidence),
        cmocka_unit_test(a_foreach_kernel_is_never_trusted),
        cmocka_unit_test(the_description_of_a_const_tensor_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
