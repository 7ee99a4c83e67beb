#include "tests/demo/model.h"

#include "tests/support/require.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static const char MAGIC[16] = "weightpool-mlp1";

static uint64_t random_next(uint64_t *counter, uint64_t seed) {
    ++*counter;
    return XXH3_64bits_withSeed(counter, sizeof *counter, seed);
}

static void layer_generate(struct layer *layer, uint64_t *counter, uint64_t seed) {
    for (size_t i = 0; i < sizeof layer->weights; i += sizeof(uint64_t)) {
        uint64_t eight_weights = random_next(counter, seed);
        memcpy(&layer->weights[i], &eight_weights, sizeof eight_weights);
    }
    for (size_t i = 0; i < MODEL_WIDTH; i++)
        layer->biases[i] = (int16_t)random_next(counter, seed);
}

void model_generate(const char *path, uint64_t seed) {
    struct layer *layer = malloc(sizeof *layer);
    REQUIRE(layer);
    FILE *file = fopen(path, "wbe");
    if (!file)
        fatal("cannot create %s: %s", path, strerror(errno));

    uint64_t counter = 0;
    size_t written = fwrite(MAGIC, sizeof MAGIC, 1, file);
    for (size_t i = 0; i < MODEL_LAYERS; i++) {
        layer_generate(layer, &counter, seed);
        written += fwrite(layer, sizeof *layer, 1, file);
    }
    if (written != 1 + MODEL_LAYERS || fclose(file) != 0)
        fatal("cannot write %s: %s", path, strerror(errno));
    free(layer);
}

const struct model *model_open(const char *path) {
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        fatal("cannot open %s: %s", path, strerror(errno));
    if (status.st_size != sizeof(struct model))
        fatal("%s has %lld bytes, but a model has %zu", path, (long long)status.st_size,
              sizeof(struct model));

    const struct model *model = mmap(NULL, sizeof *model, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (model == MAP_FAILED)
        fatal("cannot map %s: %s", path, strerror(errno));
    close(descriptor);
    if (memcmp(model->magic, MAGIC, sizeof MAGIC) != 0)
        fatal("%s does not start as a model does", path);
    return model;
}
