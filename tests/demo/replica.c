// A small inference server that knows nothing of weightpool. It answers each line of stdin with one
// line: the tokens that the network picks, and a digest of every sum that it computed on the way.
#include "tests/demo/network.h"
#include "tests/support/require.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    TOKENS_PER_ANSWER = 4
};

static void prompt_embed(const char *prompt, uint8_t *activations) {
    size_t length = strlen(prompt);
    for (size_t i = 0; i < MODEL_WIDTH; i++)
        activations[i] = 1 + XXH3_64bits_withSeed(prompt, length, i) % 128;
}

static size_t token_pick(const int32_t *logits) {
    size_t best = 0;
    for (size_t i = 1; i < MODEL_WIDTH; i++)
        if (logits[i] > logits[best])
            best = i;
    return best;
}

// Runs on the CPU if `network` is NULL.
static void serve(const struct model *model, const struct gpu_network *network) {
    static struct pass pass;
    char *prompt = NULL;
    size_t capacity = 0;
    while (getline(&prompt, &capacity, stdin) > 0) {
        uint64_t digest = 0;
        prompt_embed(prompt, pass.activations);
        printf("tokens");
        for (int i = 0; i < TOKENS_PER_ANSWER; i++) {
            if (network)
                network_run_on_gpu(network, &pass);
            else
                network_run_on_cpu(model, &pass);
            digest = XXH3_64bits_withSeed(pass.sums, sizeof pass.sums, digest);
            printf(" %zu", token_pick(pass.sums[MODEL_LAYERS - 1]));
        }
        printf(", digest %016" PRIx64 "\n", digest);
        fflush(stdout);
    }
    free(prompt);
}

static uint64_t seed_parse(const char *text) {
    char *end;
    errno = 0;
    uint64_t seed = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno)
        fatal("the seed '%s' is not a whole number below 2^64", text);
    return seed;
}

int main(int argc, char **argv) {
    if (argc == 4 && strcmp(argv[1], "generate") == 0) {
        model_generate(argv[2], seed_parse(argv[3]));
    } else if (argc == 3 && strcmp(argv[1], "serve") == 0) {
        const struct model *model = model_open(argv[2]);
        struct gpu_network network = network_upload(model);
        serve(model, &network);
    } else if (argc == 3 && strcmp(argv[1], "serve-on-cpu") == 0) {
        serve(model_open(argv[2]), NULL);
    } else {
        fatal("usage: generate MODEL SEED | serve MODEL | serve-on-cpu MODEL");
    }
    return 0;
}
