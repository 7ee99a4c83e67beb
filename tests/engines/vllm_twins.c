/* PyPI's PyTorch has no PTX, so under vLLM kernels are empty. These twins let a request end, and
 * let FP8 weights depend on the checkpoint as real ones do. Only the strided copy is exact. Names
 * and parameters are those of the vLLM that scripts/setup-engines.sh pins. */
#include <stdint.h>
#include <string.h>

#define TWIN(name, symbol)                                                                         \
    void name(void **params) __asm__("cusim_kernel_" symbol);                                      \
    void name(void **params)
#define PARAMETER(type, index) (*(type *)params[index])

/* Requests come one at a time. Each step gives one token, always the same. */
TWIN(sample, "_gumbel_combine_kernel") {
    *PARAMETER(int64_t *, 4) = 100;
}

TWIN(count_samples, "_get_num_sampled_and_rejected_kernel") {
    *PARAMETER(int32_t *, 0) = 1;
    *PARAMETER(int32_t *, 1) = 0;
}

/* Keeps a bfloat16's sign, and the ends of its exponent and mantissa that E4M3 has room for. The
 * scale would come from PyTorch's kernels, and is not read. */
TWIN(quantise, "_ZN4vllm43scaled_fp8_quant_kernel_strided_group_shapeIN3c108BFloat16ENS1_13Float8_"
               "e4m3fnELb1ELb1EEEvPT0_PKT_PKfilliill") {
    const int columns = PARAMETER(int, 3), rows = PARAMETER(int, 6);
    for (int64_t row = 0; row < rows; row++) {
        uint8_t *out = PARAMETER(uint8_t *, 0) + row * PARAMETER(int64_t, 5);
        const uint16_t *in = PARAMETER(uint16_t *, 1) + row * PARAMETER(int64_t, 4);
        for (int column = 0; column < columns; column++)
            out[column] = (uint8_t)((in[column] >> 8 & 0x80) | (in[column] >> 4 & 0x7f));
    }
}

enum {
    MOST_DIMENSIONS = 25
};

struct strided_copy {
    int dimensions;
    struct {
        uint32_t size, unread[2];
    } shape[MOST_DIMENSIONS];
    struct {
        uint32_t to, from;
    } steps[MOST_DIMENSIONS]; /* in bytes */
    char *to;
    const char *from;
};

TWIN(copy_words,
     "_ZN2at6native18elementwise_kernelILi128ELi2EZNS0_22gpu_kernel_impl_nocastIZZZNS0_"
     "23direct_copy_kernel_cudaERNS_18TensorIteratorBaseEENKUlvE1_clEvENKUlvE1_clEvEUliE"
     "_EEvS4_RKT_EUliE_EEviT1_") {
    const struct strided_copy *copy = params[1];
    for (uint32_t element = 0; element < PARAMETER(uint32_t, 0); element++) {
        uint32_t rest = element, to = 0, from = 0;
        for (int i = 0; i < copy->dimensions; rest /= copy->shape[i++].size) {
            to += rest % copy->shape[i].size * copy->steps[i].to;
            from += rest % copy->shape[i].size * copy->steps[i].from;
        }
        memcpy(copy->to + to, copy->from + from, sizeof(uint32_t));
    }
}

/* Marlin's order of the bytes does not matter to sharing. */
TWIN(repack, "_ZN6marlin25gptq_marlin_repack_kernelILi256ELi8EEEvPKjPjii") {
    memcpy(PARAMETER(char *, 1), PARAMETER(char *, 0),
           (size_t)PARAMETER(int, 2) * (size_t)PARAMETER(int, 3));
}
