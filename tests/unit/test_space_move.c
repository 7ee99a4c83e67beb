/* The mover, on a driver in which a page holds one number and any call can be made to fail. */
#include "tests/unit/unit.h"

#include "shim/space/backing.h"
#include "shim/space/move.h"
#include "shim/sync/lock.h"

#define PAGE (2 * MIB)
#define BASE (UINT64_C(1) << 46)
#define PAGES 8

static struct fake {
    struct {
        bool live;
        int pages[PAGES];
    } handles[64];
    int *mapped[256];
    size_t made;
    int calls, failing_call;
} fake;

static struct allocation *allocation;

static int **mapping(CUdeviceptr address) {
    return &fake.mapped[(address - BASE) / PAGE];
}

static CUresult count_call(void) {
    return ++fake.calls == fake.failing_call ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */
static CUresult reserve(CUdeviceptr *at, size_t size, size_t align, CUdeviceptr hint,
                        unsigned long long flags) {
    *at = BASE;
    return CUDA_SUCCESS;
}

static CUresult create(vmm_handle *handle, size_t size, const CUmemAllocationProp *properties,
                       unsigned long long flags) {
    if (count_call())
        return CUDA_ERROR_UNKNOWN;
    fake.handles[ *handle = ++fake.made].live = true;
    return CUDA_SUCCESS;
}

static CUresult release(vmm_handle handle) {
    assert_true(fake.handles[handle].live);
    fake.handles[handle].live = false;
    return CUDA_SUCCESS;
}

static CUresult map(CUdeviceptr at, size_t size, size_t offset, vmm_handle handle,
                    unsigned long long flags) {
    if (count_call())
        return CUDA_ERROR_UNKNOWN;
    for (size_t i = 0; i < size / PAGE; i++) {
        assert_null(mapping(at)[i]);
        mapping(at)[i] = &fake.handles[handle].pages[i];
    }
    return CUDA_SUCCESS;
}

static CUresult unmap(CUdeviceptr at, size_t size) {
    for (size_t i = 0; i < size / PAGE; i++) {
        assert_non_null(mapping(at)[i]);
        mapping(at)[i] = NULL;
    }
    return CUDA_SUCCESS;
}

static CUresult set_access(CUdeviceptr at, size_t size, const CUmemAccessDesc *to, size_t count) {
    return count_call();
}

static CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    if (count_call())
        return CUDA_ERROR_UNKNOWN;
    for (size_t i = 0; i < size / PAGE; i++)
        *mapping(to)[i] = *mapping(from)[i];
    return CUDA_SUCCESS;
}

static CUresult clear(CUdeviceptr at, unsigned char value, size_t size, CUstream stream) {
    return CUDA_SUCCESS;
}

static CUresult push(CUcontext context) {
    return CUDA_SUCCESS;
}

static CUresult pop(CUcontext *context) {
    return CUDA_SUCCESS;
}

static CUresult make_stream(CUstream *stream, unsigned flags) {
    *stream = (CUstream)&fake;
    return CUDA_SUCCESS;
}

static CUresult await(CUstream stream) {
    return CUDA_SUCCESS;
}
/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */

static int *page(uint32_t index) {
    return *mapping(page_address(allocation, index));
}

/* One extent, whose pages hold their index. */
static int set_up(void **state) {
    static struct device device = {.vmm.granularity = PAGE};
    driver = (struct driver){.cuMemAddressReserve = reserve,
                             .cuMemCreate = create,
                             .cuMemRelease = release,
                             .cuMemMap = map,
                             .cuMemUnmap = unmap,
                             .cuMemSetAccess = set_access,
                             .cuMemcpyDtoDAsync = copy,
                             .cuMemsetD8Async = clear,
                             .cuCtxPushCurrent = push,
                             .cuCtxPopCurrent = pop,
                             .cuStreamCreate = make_stream,
                             .cuStreamSynchronize = await};
    fake = (struct fake){0};
    devices = &device;
    context_add((CUcontext)&device, &device);
    assert_true(arena_prepare(&device, FAILURE_IGNORED));
    allocation = allocation_create(&device, (CUcontext)&device, PAGES * PAGE);
    assert_int_equal(backing_realise_all(allocation, terms_until(0)), CUDA_SUCCESS);
    for (int index = 0; index < PAGES; index++)
        *page(index) = index;
    return 0;
}

/* Every test also shows that no byte, handle or mapping is lost or left. */
static int tear_down(void **state) {
    for (int index = 0; index < PAGES; index++)
        assert_int_equal(*page(index), index);
    for (struct extent *next = NULL; (next = extent_from(allocation, 0, PAGES));)
        extent_remove(allocation, next);
    allocation_destroy(allocation);
    for (size_t i = 0; i < LENGTH(fake.handles); i++)
        assert_false(fake.handles[i].live);
    for (size_t i = 0; i < LENGTH(fake.mapped); i++)
        assert_null(fake.mapped[i]);
    assert_int_equal(devices->transients, 0);
    return 0;
}

static CUresult add_cut(struct moves *moves, uint32_t first, uint32_t end) {
    return moves_add_copy(moves, (struct pages){allocation, first, end}, terms_until(0));
}

static void a_cut_gives_the_pages_an_extent_of_their_own(void **state) {
    struct moves moves = {0};
    assert_int_equal(add_cut(&moves, 2, 5), CUDA_SUCCESS);
    assert_int_equal(allocation->pages[2].extent->end, PAGES);
    assert_int_equal(moves_apply(&moves), CUDA_SUCCESS);
    assert_true(fake.handles[1].live);
    moves_finish(&moves);
    assert_false(fake.handles[1].live);
    assert_int_equal(allocation->pages[0].extent->end, 2);
    assert_int_equal(allocation->pages[2].extent->end, 5);
    assert_int_equal(allocation->pages[5].extent->end, PAGES);
}

static void a_write_before_the_drain_is_kept(void **state) {
    struct moves moves = {.overlaps = true};
    *page(3) = -1;
    assert_int_equal(add_cut(&moves, 0, PAGES), CUDA_SUCCESS);
    *page(3) = 3;
    assert_int_equal(moves_apply(&moves), CUDA_SUCCESS);
    moves_finish(&moves);
}

static void a_move_whose_extent_was_replaced_is_skipped(void **state) {
    struct moves early = {0}, late = {0};
    assert_int_equal(add_cut(&early, 0, 4), CUDA_SUCCESS);
    assert_int_equal(add_cut(&late, 0, 6), CUDA_SUCCESS);
    assert_int_equal(moves_apply(&late), CUDA_SUCCESS);
    moves_finish(&late);
    assert_false(move_is_current(early.list));
    assert_int_equal(moves_apply(&early), CUDA_SUCCESS);
    moves_tidy(&early);
    assert_null(early.list);
    assert_int_equal(allocation->pages[0].extent->end, 6);
}

static void after_any_failed_call_the_old_mapping_stands(void **state) {
    int failures = 0;
    for (CUresult result = CUDA_ERROR_UNKNOWN; result != CUDA_SUCCESS; failures++) {
        struct moves moves = {0};
        tear_down(state);
        set_up(state);
        fake.failing_call = fake.calls + failures + 1;
        result = add_cut(&moves, 2, 5);
        result = result == CUDA_SUCCESS ? moves_apply(&moves) : result;
        moves_finish(&moves);
        assert_int_equal(allocation->pages[0].extent->end, result == CUDA_SUCCESS ? 2 : PAGES);
    }
    assert_true(failures > 15);
}

#define MOVE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        MOVE_TEST(a_cut_gives_the_pages_an_extent_of_their_own),
        MOVE_TEST(a_write_before_the_drain_is_kept),
        MOVE_TEST(a_move_whose_extent_was_replaced_is_skipped),
        MOVE_TEST(after_any_failed_call_the_old_mapping_stands),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
