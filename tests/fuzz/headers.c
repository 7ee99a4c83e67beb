// Any bytes as a model file. Its tensors cannot be larger than it is.
#include "tests/fuzz/fuzz.h"

#include "shim/cli/plan/headers.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    struct gguf_summary summary = {0};
    struct failure failure = {""};
    const bool read = gguf_has_magic(bytes, size)
                          ? gguf_summarize(bytes, size, &summary, &failure)
                          : safetensors_measure(bytes, size, &summary.tensor_bytes, &failure);
    assert(read ? summary.tensor_bytes <= size : *failure.text);
    return 0;
}
