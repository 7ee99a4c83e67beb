/* `status --prometheus`, in the text exposition format. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "shim/cli/status/status.h"

struct metric {
    const char *name, *help;
    size_t offset; /* of its uint64_t in the row */
};

static const struct metric gpu_metrics[] = {
    {"pool_bytes", "Memory that the pool holds.", offsetof(struct gpu_listing, pool_bytes)},
    {"pool_idle_bytes", "Memory of the pool that no process uses.",
     offsetof(struct gpu_listing, idle_bytes)},
    {"pool_saved_bytes", "Memory that private copies would take on top.",
     offsetof(struct gpu_listing, saved_bytes)},
    {"pool_extents", "Extents in the pool.", offsetof(struct gpu_listing, extents)},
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

static void begin_sample(const char *name, const char *label) {
    char printable[4 * LABEL_CAPACITY];
    text_printable(printable, sizeof printable, label);
    printf("weightpool_%s{model=\"", name);
    for (const char *next = printable; *next; next++)
        printf(*next == '"' || *next == '\\' ? "\\%c" : "%c", *next);
    putchar('"');
}

static void end_sample(const struct gpu_id *gpu, uint64_t value) {
    if (gpu)
        printf(",gpu=\"%s\"", text_uuid(gpu->bytes).text);
    printf("} %" PRIu64 "\n", value);
}

/* Every container's server may be pid 1, and two series must never have the same labels. */
static void begin_process_sample(const char *name, const struct snapshot *snapshot, size_t index) {
    const struct ledger_row *row = &snapshot->processes[index];
    size_t earlier = 0;
    for (size_t i = 0; i < index; i++)
        earlier += snapshot->processes[i].pid == row->pid;
    begin_sample(name, row->label);
    printf(",pid=\"%d\",replica=\"%zu\"", row->pid, earlier);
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
    for (size_t m = 0; m < LENGTH(model_metrics); m++) {
        print_family(model_metrics[m].name, model_metrics[m].help);
        for (size_t i = 0; i < snapshot->model_count; i++) {
            const struct model_listing *model = &snapshot->models[i];
            /* Two files may have one name. */
            begin_sample(model_metrics[m].name, model->label);
            printf(",id=\"%016" PRIx64 "\"", model->model.low);
            end_sample(&model->gpu, value_of(&model_metrics[m], model));
        }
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
            end_sample(NULL, value_of(&process_metrics[m], &rows[i]));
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

void status_print_metrics(const struct snapshot *snapshot) {
    print_family("keeper_up", "Whether the keeper answers.");
    printf("weightpool_keeper_up %d\n", snapshot->keeper_running);
    print_pool(snapshot);
    print_processes(snapshot);
    print_process_memory(snapshot);
    for (size_t m = 0; m < LENGTH(sharing_metrics); m++)
        print_sharing(snapshot, &sharing_metrics[m]);
}
