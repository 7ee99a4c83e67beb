#include "tests/sim/ptx/checks/kernel.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define FRAME                                                                                      \
    ".version 8.0\n.target sm_80\n.address_size 64\n%s\n"                                          \
    ".visible .entry test(.param .u64 data) {\n"                                                   \
    ".reg .pred %%p<8>; .reg .b16 %%h<8>; .reg .b32 %%r<16>, %%t; .reg .b64 %%d<8>, %%data, "      \
    "%%mine;\n"                                                                                    \
    "ld.param.u64 %%data, [data];\n"                                                               \
    "mad.lo.u32 %%t, %%ctaid.x, %%ntid.x, %%tid.x;\n"                                              \
    "mad.wide.u32 %%mine, %%t, 4, %%data;\n"                                                       \
    "%s\n}\n"

static char refusal[PTX_MESSAGE_SIZE];

// False if it is refused.
static bool translate_and_run(struct test_kernel test, void *data, enum ptx_outcome *outcome) {
    char *text;
    struct ptx_module *module;
    assert_true(asprintf(&text, FRAME, test.declarations ? test.declarations : "", test.body) > 0);
    assert_int_equal(ptx_module_read(text, &module), PTX_READ);
    struct ptx_kernel *kernel = ptx_translate(module, "test", refusal);
    if (kernel && outcome) {
        struct ptx_shape shape = {{test.blocks ? test.blocks : 1, 1, 1},
                                  {test.threads ? test.threads : 1, 1, 1},
                                  test.dynamic_shared};
        struct ptx_launch *launch = ptx_launch_new(kernel, &shape, &data, sizeof data);
        *outcome = ptx_launch_run(launch);
        ptx_launch_free(launch);
    }
    bool translated = kernel != NULL;
    if (translated)
        ptx_kernel_free(kernel);
    ptx_module_free(module);
    free(text);
    return translated;
}

enum ptx_outcome outcome_of(struct test_kernel kernel, void *data) {
    enum ptx_outcome outcome = PTX_FINISHED;
    bool translated = translate_and_run(kernel, data, &outcome);
    assert_string_equal(translated ? "" : refusal, "");
    return outcome;
}

void run_kernel(struct test_kernel kernel, void *data) {
    assert_int_equal(outcome_of(kernel, data), PTX_FINISHED);
}

const char *refusal_of(struct test_kernel kernel) {
    assert_false(translate_and_run(kernel, NULL, NULL));
    return refusal;
}
