/* A placement plan, as its file describes it. */
#pragma once

#include "shim/cli/gpus/gpu.h"
#include "shim/settings.h"

#define MAX_STAGES 1024
#define MAX_REPLICAS 100000

struct card {
    uint64_t bytes;
    char uuid[GPU_TEXT_CAPACITY]; /* empty if the file gave the size */
};

struct stage {
    char name[LABEL_CAPACITY];
    char model[LABEL_CAPACITY]; /* empty if it has none */
    size_t replicas;
    size_t rank_count;       /* 0 without a GPU */
    uint16_t gpus[MAX_GPUS]; /* by rank */
    bool has_weights;
    uint64_t weights_bytes; /* of all ranks */
    char *weights_path;     /* or NULL; canonical once it is measured */
    struct amount memory;   /* zero without a budget */
    bool swaps;
    int64_t swap_after;
    size_t target_count;
    size_t *targets; /* indices of stages */
    size_t gpu_line, weights_line;
};

struct plan {
    double max_fraction;
    size_t card_count; /* 0 until the file or the machine gives them */
    struct card cards[MAX_GPUS];
    char *policy; /* or NULL */
    size_t policy_line;
    size_t stage_count;
    struct stage *stages;
};

/* What is wrong with a plan's file. */
struct plan_error {
    size_t line;                /* from 1, or 0 for the file as a whole */
    char stage[LABEL_CAPACITY]; /* empty outside a stage */
    struct failure failure;
};

/* Fills `error` and returns false. `stage` may be NULL. */
PRINTF_LIKE(4)
bool plan_fail(struct plan_error *error, size_t line, const struct stage *stage, const char *format,
               ...);

/* Reads YAML or JSON, and touches nothing but its arguments. Returns NULL if the text is wrong. */
struct plan *plan_parse(const void *bytes, size_t size, struct plan_error *error);

/* Once the cards and the sizes of weights are known: checks the stages' GPUs, and gives a stage
 * without weights those of its model. */
bool plan_complete(struct plan *plan, struct plan_error *error);

void plan_destroy(struct plan *plan);

bool stage_has_budget(const struct stage *stage);

/* Whether equal ranks of the two hold the same bytes. */
bool stages_share_weights(const struct stage *one, const struct stage *other);
