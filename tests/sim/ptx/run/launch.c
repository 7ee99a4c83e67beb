// The memory of a launch, and its blocks one after another.
#include "tests/sim/ptx/memory.h"
#include "tests/sim/ptx/run/warp.h"

#include <fenv.h>

enum {
    ALIGNMENT = 1024,
    // Shared and local memory start as NaNs, so that a kernel which reads them unset shows it.
    UNSET = 0xff,
};

struct ptx_launch {
    const struct ptx_kernel *kernel;
    struct ptx_shape shape;
    unsigned block_index[3];
    char *memory, *arguments;
    struct block block;
};

static uint64_t thread_index(const struct ptx_launch *launch, unsigned thread, uint64_t axis) {
    for (uint64_t lower = 0; lower < axis; lower++)
        thread /= launch->shape.block[lower];
    return thread % launch->shape.block[axis];
}

static uint64_t lane_mask(unsigned lane, uint64_t parts) {
    uint64_t own = 1ULL << lane;
    return (parts & 1 ? own - 1 : 0) | (parts & 2 ? own : 0) | (parts & 4 ? -2 * own : 0);
}

static uint64_t preset_value(const struct ptx_launch *launch, const struct preset *preset,
                             unsigned thread) {
    uint64_t value = preset->value;
    switch (preset->kind) {
    case PRESET_CONSTANT:
        return value;
    case PRESET_THREAD_INDEX:
        return thread_index(launch, thread, value);
    case PRESET_BLOCK_SIZE:
        return launch->shape.block[value];
    case PRESET_BLOCK_INDEX:
        return launch->block_index[value];
    case PRESET_GRID_SIZE:
        return launch->shape.grid[value];
    case PRESET_LANE:
        return thread % LANES;
    case PRESET_WARP:
        return thread / LANES;
    case PRESET_LANE_MASK:
        return lane_mask(thread % LANES, value);
    case PRESET_ARGUMENT:
        memcpy(&value, launch->arguments + preset->value, sizeof value);
        return value;
    case PRESET_ARGUMENTS_ADDRESS:
        return (uintptr_t)launch->arguments + value;
    case PRESET_LOCAL_ADDRESS:
        return (uintptr_t)launch->block.local + thread * launch->kernel->local_bytes + value;
    case PRESET_SHARED_ADDRESS:
        return (uintptr_t)launch->block.shared + value;
    case PRESET_DYNAMIC_SHARED_OFFSET:
        return launch->kernel->static_shared_bytes + value;
    case PRESET_DYNAMIC_SHARED_SIZE:
        return launch->shape.dynamic_shared;
    }
    return 0;
}

static bool differs_between_lanes(enum preset_kind kind) {
    return kind == PRESET_THREAD_INDEX || kind == PRESET_LANE || kind == PRESET_LANE_MASK ||
           kind == PRESET_LOCAL_ADDRESS;
}

static void preset_fill(const struct ptx_launch *launch, const struct preset *preset) {
    for (unsigned index = 0; index < launch->block.warp_count; index++) {
        uint64_t values[LANES], first = preset_value(launch, preset, index * LANES);
        void *target = launch->block.warps[index]->registers + preset->target;
        EACH_LANE (i)
            values[i] = first;
        for (unsigned i = 1; i < LANES && differs_between_lanes(preset->kind); i++)
            values[i] = preset_value(launch, preset, index * LANES + i);
        if (preset->wide) {
            memcpy(target, values, sizeof values);
        } else {
            EACH_LANE (i)
                ((uint32_t *)target)[i] = (uint32_t)values[i];
        }
    }
}

struct ptx_launch *ptx_launch_new(const struct ptx_kernel *kernel, const struct ptx_shape *shape,
                                  const void *arguments, size_t size) {
    struct ptx_launch *launch = must_have(calloc(1, sizeof *launch));
    struct block *block = &launch->block;
    unsigned threads = shape->block[0] * shape->block[1] * shape->block[2];
    launch->kernel = kernel;
    launch->shape = *shape;
    block->warp_count = (threads + LANES - 1) / LANES;
    block->shared_bytes = kernel->static_shared_bytes + shape->dynamic_shared;

    // A vector may be loaded from an argument's last bytes, and a preset reads 8 for each element.
    size_t argument_bytes = aligned_up(size + MAX_ACCESS + sizeof(uint64_t), ALIGNMENT);
    size_t shared_bytes = aligned_up(block->shared_bytes, ALIGNMENT);
    size_t local_bytes = aligned_up(kernel->local_bytes * LANES * block->warp_count, ALIGNMENT);
    size_t warp_bytes = aligned_up(sizeof(struct warp) + kernel->register_bytes, ALIGNMENT);
    size_t before_warps = argument_bytes + shared_bytes + local_bytes;
    launch->memory =
        must_have(aligned_alloc(ALIGNMENT, before_warps + warp_bytes * block->warp_count));
    memset(launch->memory, UNSET, before_warps);
    launch->arguments = launch->memory;
    block->shared = launch->arguments + argument_bytes;
    block->local = block->shared + shared_bytes;
    block->local_bytes = local_bytes;
    if (size)
        memcpy(launch->arguments, arguments, size);

    for (unsigned i = 0; i < block->warp_count; i++, threads -= LANES) {
        block->warps[i] = memset(launch->memory + before_warps + i * warp_bytes, 0, warp_bytes);
        block->warps[i]->block = block;
        block->warps[i]->threads = threads < LANES ? (1U << threads) - 1 : UINT32_MAX;
    }
    return launch;
}

static bool next_block(struct ptx_launch *launch) {
    for (int axis = 0; axis < 3; axis++) {
        if (++launch->block_index[axis] < launch->shape.grid[axis])
            return true;
        launch->block_index[axis] = 0;
    }
    return false;
}

enum ptx_outcome ptx_launch_run(struct ptx_launch *launch) {
    const struct ptx_kernel *kernel = launch->kernel;
    const struct preset *end = kernel->presets + kernel->preset_count;
    // The program may have told its threads to flush subnormals, and ours inherit that.
    fesetenv(FE_DFL_ENV);
    for (const struct preset *preset = kernel->presets; preset < end; preset++)
        preset_fill(launch, preset);
    const struct op *body = kernel->ops + kernel->prologue_count;
    block_run_prologue(&launch->block, kernel->ops, body);
    for (;;) {
        block_run(&launch->block, body);
        if (launch->block.outcome != PTX_FINISHED || !next_block(launch))
            return launch->block.outcome;
        for (const struct preset *preset = kernel->presets;
             preset < end && preset->kind == PRESET_BLOCK_INDEX; preset++)
            preset_fill(launch, preset);
    }
}

void ptx_launch_free(struct ptx_launch *launch) {
    free(launch->memory);
    free(launch);
}
