/* `status --prometheus`, in the text exposition format. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "shim/cli/status/status.h"

struct metric {
    const char *name, *help;
    size_t offset; /* of its uint64_t in the row, which is milliseconds if the name says seconds */
};

static const struct metric gpu_metrics[] = {
    {"pool_bytes", "Memory that the pool holds.", offsetof(struct gpu_listing, pool_bytes)},
    {"pool_idle_bytes", "Memory of the pool that no process uses.",
     offsetof(struct gpu_listing, idle_bytes)},
    {"pool_saved_bytes", "Memory that private copies would take on top.",
     offsetof(struct gpu_listing, saved_bytes)},
    {"pool_extents", "Extents in the pool.", offsetof(struct gpu_listing, extents)},
};

static const struct metric card_metrics[] = {
    {"gpu_memory_bytes", "Memory of the GPU that programs can use.",
     offsetof(struct card, total_bytes)},
    {"gpu_free_bytes", "Memory of the GPU that is free.", offsetof(struct card, free_bytes)},
};

static const struct metric model_metrics[] = {
    {"model_bytes", "The model's memory in the pool.", offsetof(struct model_listing, bytes)},
    {"model_idle_bytes", "The model's memory that no process uses.",
     offsetof(struct model_listing, idle_bytes)},
    {"model_saved_bytes", "Memory that private copies of the model would take on top.",
     offsetof(struct model_listing, saved_bytes)},
    {"model_ready", "Whether the whole model is in the pool.",
     offsetof(struct model_listing, ready)},
};

static const struct metric process_metrics[] = {
    {"process_settles_total", "Times that the process shared what it had uploaded.",
     offsetof(struct ledger_row, settles)},
    {"process_detaches_total", "Extents that the process made private again.",
     offsetof(struct ledger_row, detaches)},
    {"process_trials_total", "Launches that the guard ran on private memory first.",
     offsetof(struct ledger_row, trials)},
    {"process_spare_bytes", "Host copies of memory on a GPU, kept for the next swap.",
     offsetof(struct ledger_row, pinned.spare_bytes)},
    {"process_swap_outs_total", "Times that the process gave up memory of a GPU.",
     offsetof(struct ledger_row, swaps.outs)},
    {"process_swap_ins_total", "Times that it brought memory back to a GPU.",
     offsetof(struct ledger_row, swaps.ins)},
    {"process_swap_out_seconds_total", "Time spent on swapping out.",
     offsetof(struct ledger_row, swaps.out_time)},
    {"process_swap_in_seconds_total", "Time spent on swapping in.",
     offsetof(struct ledger_row, swaps.in_time)},
    {"process_host_run_seconds_total", "Time in which the process ran from host memory.",
     offsetof(struct ledger_row, swaps.host_time)},
};

static const struct metric process_gpu_metrics[] = {
    {"process_shared_bytes", "Memory that the process maps from the pool.",
     offsetof(struct ledger_gpu, shared_bytes)},
    {"process_private_bytes", "Memory of large allocations that is the process's own.",
     offsetof(struct ledger_gpu, private_bytes)},
    {"process_deferred_bytes", "Memory that is allocated and not backed yet.",
     offsetof(struct ledger_gpu, deferred_bytes)},
    {"process_host_bytes", "Private memory that is in host memory, because the GPU is full.",
     offsetof(struct ledger_gpu, host_bytes)},
    {"process_swapped_bytes", "Memory that is swapped out until the process has work again.",
     offsetof(struct ledger_gpu, swapped_bytes)},
    {"process_uploaded_bytes_total", "Bytes that were copied to the GPU.",
     offsetof(struct ledger_gpu, uploaded_bytes)},
    {"process_skipped_bytes_total", "Bytes that the pool made it needless to copy.",
     offsetof(struct ledger_gpu, skipped_bytes)},
};

static const struct metric sharing_metrics[] = {
    {"process_common_bytes",
     "Memory that the process maps from the pool, and that has other users.",
     offsetof(struct sharing, common)},
    {"process_second_copy_bytes",
     "Memory in the pool by which the process differs from others of its model.",
     offsetof(struct sharing, apart)},
};

static uint64_t value_of(const struct metric *metric, const void *row) {
    uint64_t value = 0;
    memcpy(&value, (const char *)row + metric->offset, sizeof value);
    return value;
}

static void print_family(const char *name, const char *help) {
    printf("# HELP weightpool_%s %s\n# TYPE weightpool_%s %s\n", name, help, name,
           strstr(name, "_total") ? "counter" : "gauge");
}

static void print_text(const char *text) {
    char printable[4 * LABEL_CAPACITY];
    text_printable(printable, sizeof printable, text);
    putchar('"');
    for (const char *next = printable; *next; next++)
        printf(*next == '"' || *next == '\\' ? "\\%c" : "%c", *next);
    putchar('"');
}

static void begin_sample(const char *name, const char *label) {
    printf("weightpool_%s{model=", name);
    print_text(label);
}

/* Two files may have one name. */
static void begin_model_sample(const char *name, const struct model_listing *model) {
    begin_sample(name, model->label);
    printf(",id=\"%016" PRIx64 "\"", model->model.low);
}

static void end_sample(const struct gpu_id *gpu, uint64_t value) {
    if (gpu)
        printf(",gpu=\"%s\"", text_uuid(gpu->bytes).text);
    printf("} %" PRIu64 "\n", value);
}

/* Every container's server may be pid 1, so its seat tells it from the others while it lives. */
static void begin_process_sample(const char *name, const struct snapshot *snapshot, size_t index) {
    const struct ledger_row *row = &snapshot->processes[index];
    begin_sample(name, row->label);
    printf(",pid=\"%d\",replica=\"%d\"", row->pid, snapshot->seats[index]);
}

static void print_pool(const struct snapshot *snapshot) {
    for (const struct metric *metric = gpu_metrics; metric < gpu_metrics + LENGTH(gpu_metrics);
         metric++) {
        print_family(metric->name, metric->help);
        for (size_t i = 0; i < snapshot->gpu_count; i++)
            printf("weightpool_%s{gpu=\"%s\"} %" PRIu64 "\n", metric->name,
                   text_uuid(snapshot->gpus[i].gpu.bytes).text,
                   value_of(metric, &snapshot->gpus[i]));
    }
}

static void print_cards(const struct cards *cards) {
    for (const struct metric *metric = card_metrics; metric < card_metrics + LENGTH(card_metrics);
         metric++) {
        print_family(metric->name, metric->help);
        for (const struct card *card = cards->items; card < cards->items + cards->count; card++) {
            printf("weightpool_%s{index=\"%" PRIu64 "\"", metric->name, card->index);
            end_sample(&card->gpu, value_of(metric, card));
        }
    }
}

static void print_models(const struct snapshot *snapshot) {
    const struct model_listing *models = snapshot->models;
    for (size_t m = 0; m < LENGTH(model_metrics); m++) {
        print_family(model_metrics[m].name, model_metrics[m].help);
        for (size_t i = 0; i < snapshot->model_count; i++) {
            begin_model_sample(model_metrics[m].name, &models[i]);
            end_sample(&models[i].gpu, value_of(&model_metrics[m], &models[i]));
        }
    }
    print_family("model_swapped_bytes", "The model's weights that are swapped out of the pool.");
    for (size_t i = 0; i < snapshot->model_count; i++) {
        begin_model_sample("model_swapped_bytes", &models[i]);
        end_sample(&models[i].gpu, status_swapped_bytes(snapshot, &models[i]));
    }
    print_family("model_linger_seconds", "Time until the first of the model's idle weights go.");
    for (size_t i = 0; i < snapshot->model_count; i++)
        if (models[i].linger_left < FOREVER) {
            begin_model_sample("model_linger_seconds", &models[i]);
            end_sample(&models[i].gpu, (uint64_t)howmany(models[i].linger_left, SECOND));
        }
}

static void print_versions(const struct snapshot *snapshot) {
    print_family("build_info", "The version of the command that reports.");
    printf("weightpool_build_info{version=\"%s\"} 1\n", WEIGHTPOOL_VERSION);
    print_family("keeper_info", "The version of the keeper.");
    if (snapshot->keeper_running) {
        fputs("weightpool_keeper_info{version=", stdout);
        print_text(snapshot->keeper_release);
        end_sample(NULL, 1);
    }
    print_family("process_info", "The process's host name, and the version of its library.");
    for (size_t i = 0; i < snapshot->process_count; i++) {
        begin_process_sample("process_info", snapshot, i);
        fputs(",host=", stdout);
        print_text(snapshot->processes[i].host);
        fputs(",version=", stdout);
        print_text(snapshot->processes[i].release);
        end_sample(NULL, 1);
    }
}

static void print_processes(const struct snapshot *snapshot) {
    const struct ledger_row *rows = snapshot->processes;
    print_family("process_state", "1 for the state that the process is in.");
    for (size_t i = 0; i < snapshot->process_count; i++)
        for (uint32_t state = 0; state < PROCESS_STATE_COUNT; state++) {
            begin_process_sample("process_state", snapshot, i);
            printf(",state=\"%s\"", process_state_names[state]);
            end_sample(NULL, state == rows[i].state);
        }
    print_family("process_trouble", "Whether the process reports trouble.");
    for (size_t i = 0; i < snapshot->process_count; i++) {
        begin_process_sample("process_trouble", snapshot, i);
        end_sample(NULL, rows[i].trouble[0] != '\0');
    }
    for (size_t m = 0; m < LENGTH(process_metrics); m++) {
        print_family(process_metrics[m].name, process_metrics[m].help);
        for (size_t i = 0; i < snapshot->process_count; i++) {
            begin_process_sample(process_metrics[m].name, snapshot, i);
            const uint64_t value = value_of(&process_metrics[m], &rows[i]);
            if (strstr(process_metrics[m].name, "_seconds"))
                printf("} %.3f\n", status_seconds((int64_t)value));
            else
                end_sample(NULL, value);
        }
    }
}

static void print_process_memory(const struct snapshot *snapshot) {
    const struct ledger_row *rows = snapshot->processes;
    for (size_t m = 0; m < LENGTH(process_gpu_metrics); m++) {
        const struct metric *metric = &process_gpu_metrics[m];
        print_family(metric->name, metric->help);
        for (size_t i = 0; i < snapshot->process_count; i++)
            for (uint32_t gpu = 0; gpu < rows[i].gpu_count; gpu++) {
                begin_process_sample(metric->name, snapshot, i);
                end_sample(&rows[i].gpus[gpu].id, value_of(metric, &rows[i].gpus[gpu]));
            }
    }
    print_family("process_unshared_bytes", "Memory that is not shared, by reason.");
    for (size_t i = 0; i < snapshot->process_count; i++)
        for (uint32_t gpu = 0; gpu < rows[i].gpu_count; gpu++)
            for (int reason = 0; reason < REASON_COUNT; reason++) {
                if (!rows[i].gpus[gpu].unshared[reason])
                    continue;
                begin_process_sample("process_unshared_bytes", snapshot, i);
                printf(",reason=\"%s\"", reason_texts[reason].name);
                end_sample(&rows[i].gpus[gpu].id, rows[i].gpus[gpu].unshared[reason]);
            }
}

static void print_sharing(const struct snapshot *snapshot, const struct metric *metric) {
    print_family(metric->name, metric->help);
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_row *row = &snapshot->processes[i];
        for (uint32_t gpu = 0; gpu < row->gpu_count; gpu++) {
            const struct sharing sharing = status_sharing(snapshot, row, &row->gpus[gpu]);
            if (!sharing.known)
                continue;
            begin_process_sample(metric->name, snapshot, i);
            end_sample(&row->gpus[gpu].id, value_of(metric, &sharing));
        }
    }
}

void status_print_metrics(const struct snapshot *snapshot, const struct cards *cards) {
    print_family("keeper_up", "Whether the keeper answers.");
    printf("weightpool_keeper_up %d\n", snapshot->keeper_running);
    print_family("pinned_host_bytes", "Host memory that weightpool has pinned, each byte once.");
    printf("weightpool_pinned_host_bytes %" PRIu64 "\n", snapshot_pinned_bytes(snapshot));
    print_versions(snapshot);
    print_cards(cards);
    print_pool(snapshot);
    print_models(snapshot);
    print_processes(snapshot);
    print_process_memory(snapshot);
    for (size_t m = 0; m < LENGTH(sharing_metrics); m++)
        print_sharing(snapshot, &sharing_metrics[m]);
}
