# The digest kernel: its results on the simulator, and its text under NVIDIA's assembler.
DIGEST_TEST := $(BUILD)/tests/digest/test_pages
PTXAS := build/ptxas/nvidia/cuda_nvcc/bin/ptxas
# The oldest GPU of CUDA 11.8 that has virtual memory management, the H100, and the newest.
DIGEST_TARGETS := sm_50 sm_90 sm_121

.PHONY: test-digest test-ptxas
## test-digest: Compare the digest kernel, on the simulator, with the host's digest
test-digest: sim $(DIGEST_TEST)
	host=$$(mktemp -d) && trap 'rm -r "$$host"' EXIT && \
		CUSIM_DIR=$$host CUSIM_EXECUTE=1 LD_LIBRARY_PATH=$(BUILD)/sim timeout 120 $(DIGEST_TEST)

## test-ptxas: Install NVIDIA's assembler, and have it check the digest kernel
test-ptxas:
	scripts/setup.sh ptxas
	for target in $(DIGEST_TARGETS); do \
		$(PTXAS) --warning-as-error --warn-on-spills --gpu-name $$target shim/digest/kernel.ptx \
			--output-file /dev/null && echo "ptxas: $$target passed" || exit 1; done

$(DIGEST_TEST): $(call objects,tests/digest/test_pages.c tests/support/pattern.c tests/support/gpu.c \
		tests/support/require.c) $(COMMON_ARCHIVE) | $(BUILD)/sim/libcuda.so.1
	$(SUPPORT_LINK) $(COMMON_ARCHIVE) -lcmocka
