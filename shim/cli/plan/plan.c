#include "shim/cli/plan/plan.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool plan_fail(struct plan_error *error, size_t line, const struct stage *stage, const char *format,
               ...) {
    error->line = line;
    snprintf(error->stage, sizeof error->stage, "%s", stage ? stage->name : "");
    va_list values;
    va_start(values, format);
    vsnprintf(error->failure.text, sizeof error->failure.text, format, values);
    va_end(values);
    return false;
}

bool stage_has_budget(const struct stage *stage) {
    return stage->memory.bytes || stage->memory.fraction > 0;
}

static bool have_same_model(const struct stage *one, const struct stage *other) {
    if (one->model[0] || other->model[0])
        return strcmp(one->model, other->model) == 0;
    return one == other || (one->weights_path && other->weights_path &&
                            strcmp(one->weights_path, other->weights_path) == 0);
}

bool stages_share_weights(const struct stage *one, const struct stage *other) {
    return one->rank_count == other->rank_count && have_same_model(one, other);
}

static bool check_gpus(const struct plan *plan, const struct stage *stage,
                       struct plan_error *error) {
    for (size_t rank = 0; rank < stage->rank_count; rank++)
        if (stage->gpus[rank] >= plan->card_count)
            return plan_fail(error, stage->gpu_line, stage,
                             "unknown GPU %d: %s %zu GPU%s, counted from 0", stage->gpus[rank],
                             plan->cards[0].uuid[0] ? "this process sees" : "'gpus' lists",
                             plan->card_count, plan->card_count == 1 ? "" : "s");
    return true;
}

static bool check_weights(const struct plan *plan, const struct stage *stage,
                          struct plan_error *error) {
    for (const struct stage *other = plan->stages; other < stage; other++)
        if (stage->has_weights && other->has_weights && stages_share_weights(stage, other) &&
            stage->weights_bytes != other->weights_bytes)
            return plan_fail(error, stage->weights_line, stage,
                             "its weights have %" PRIu64 " bytes, but those of the same model on "
                             "line %zu have %" PRIu64,
                             stage->weights_bytes, other->weights_line, other->weights_bytes);
    return true;
}

static void inherit_weights(struct plan *plan,
                            bool (*related)(const struct stage *, const struct stage *)) {
    struct stage *end = plan->stages + plan->stage_count;
    for (struct stage *stage = plan->stages; stage < end; stage++)
        for (const struct stage *other = plan->stages; other < end; other++)
            if (stage->rank_count && !stage->has_weights && other->has_weights &&
                related(stage, other)) {
                stage->has_weights = true;
                stage->weights_bytes = other->weights_bytes;
            }
}

bool plan_complete(struct plan *plan, struct plan_error *error) {
    for (size_t i = 0; i < plan->stage_count; i++)
        if (!check_gpus(plan, &plan->stages[i], error) ||
            !check_weights(plan, &plan->stages[i], error))
            return false;
    inherit_weights(plan, stages_share_weights);
    inherit_weights(plan, have_same_model);
    return true;
}

void plan_destroy(struct plan *plan) {
    if (!plan)
        return;
    for (size_t i = 0; i < plan->stage_count; i++) {
        free(plan->stages[i].weights_path);
        free(plan->stages[i].targets);
    }
    free(plan->stages);
    free(plan->policy);
    free(plan);
}
