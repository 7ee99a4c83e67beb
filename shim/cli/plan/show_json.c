#include "shim/cli/cli.h"
#include "shim/cli/plan/prefix.h"
#include "shim/cli/plan/show.h"

static json_t *number(uint64_t value) {
    return json_integer((json_int_t)value);
}

static json_t *number_if(bool known, uint64_t value) {
    return known ? number(value) : json_null();
}

static json_t *text_or_null(const char *text) {
    return text && *text ? cli_json_text(text) : json_null();
}

static json_t *more_replicas(const struct placement *placement, const struct stage *stage) {
    int64_t more = placement_more_replicas(placement, stage);
    return number_if(more != UNKNOWN, (uint64_t)more);
}

static json_t *tenant_json(const struct placement *placement, const struct tenant *tenant) {
    const struct stage *stage = tenant->stage;
    json_t *row = json_object();
    json_object_set_new(row, "name", json_string(stage->name));
    json_object_set_new(row, "rank", number(tenant->rank));
    json_object_set_new(row, "replicas", number(stage->replicas));
    json_object_set_new(row, "weights_bytes", number_if(stage->has_weights, tenant->weights_bytes));
    json_object_set_new(row, "shares_weights_of",
                        text_or_null(tenant->owner == stage ? NULL : tenant->owner->name));
    json_object_set_new(row, "memory_bytes",
                        number_if(stage_has_budget(stage), tenant->budget_bytes));
    json_object_set_new(row, "more_replicas", more_replicas(placement, stage));
    return row;
}

static json_t *gpu_json(const struct placement *placement, size_t gpu) {
    const struct load *load = &placement->loads[gpu];
    json_t *row = json_object(), *tenants = json_array(), *unbudgeted = json_array();
    for (size_t i = 0; i < load->tenant_count; i++) {
        json_array_append_new(tenants, tenant_json(placement, &load->tenants[i]));
        if (!stage_has_budget(load->tenants[i].stage))
            json_array_append_new(unbudgeted, json_string(load->tenants[i].stage->name));
    }
    json_object_set_new(row, "gpu", number(gpu));
    json_object_set_new(row, "uuid", text_or_null(placement->plan->cards[gpu].uuid));
    json_object_set_new(row, "fits", json_boolean(load->fits));
    json_object_set_new(row, "capacity_bytes", number(placement->plan->cards[gpu].bytes));
    json_object_set_new(row, "limit_bytes", number(load->limit_bytes));
    json_object_set_new(row, "weights_bytes", number(load->weights_bytes));
    json_object_set_new(row, "private_bytes", number(load->private_bytes));
    json_object_set_new(row, "total_bytes", number(load->total_bytes));
    json_object_set_new(row, "total_without_sharing_bytes", number(load->unshared_bytes));
    if (load->swapped_bytes)
        json_object_set_new(row, "swapped_bytes", number(load->swapped_bytes));
    json_object_set_new(row, "stages", tenants);
    json_object_set_new(row, "stages_without_budget", unbudgeted);
    return row;
}

static json_t *stage_json(const struct placement *placement, const struct stage *stage) {
    json_t *row = json_object(), *gpus = json_array();
    json_t *targets = json_array(), *near_targets = json_array();
    for (size_t rank = 0; rank < stage->rank_count; rank++)
        json_array_append_new(gpus, number(stage->gpus[rank]));
    for (size_t i = 0; i < stage->target_count; i++) {
        const struct stage *target = &placement->plan->stages[stage->targets[i]];
        json_array_append_new(targets, json_string(target->name));
        if (stage_shares_first_gpu(stage, target))
            json_array_append_new(near_targets, json_string(target->name));
    }
    json_t *words = prefix_words(placement->plan, stage);
    char *prefix = prefix_quote(words);
    json_object_set_new(row, "name", json_string(stage->name));
    json_object_set_new(row, "gpus", gpus);
    json_object_set_new(row, "tp_size", number(MAX(stage->rank_count, 1)));
    json_object_set_new(row, "replicas", number(stage->replicas));
    json_object_set_new(row, "model", text_or_null(stage->model));
    json_object_set_new(row, "weights_bytes", number_if(stage->has_weights, stage->weights_bytes));
    json_object_set_new(row, "more_replicas", more_replicas(placement, stage));
    json_object_set_new(row, "stream_to", targets);
    json_object_set_new(row, "same_gpu_targets", near_targets);
    json_object_set_new(row, "prefix", json_string(prefix));
    json_object_set_new(row, "prefix_words", words);
    free(prefix);
    return row;
}

json_t *placement_json(const struct placement *placement) {
    const struct plan *plan = placement->plan;
    json_t *gpus = json_array(), *stages = json_array();
    for (size_t gpu = 0; gpu < plan->card_count; gpu++)
        json_array_append_new(gpus, gpu_json(placement, gpu));
    for (size_t i = 0; i < plan->stage_count; i++)
        json_array_append_new(stages, stage_json(placement, &plan->stages[i]));
    return json_pack("{si sb sf so so}", "version", 1, "fits", placement->fits,
                     "max_memory_fraction", plan->max_fraction, "gpus", gpus, "stages", stages);
}
