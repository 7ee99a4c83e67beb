.PHONY: conformance-programs test-conformance test-experiments

CONFORMANCE_SHARED := $(call objects,$(wildcard tests/conformance/*.c) \
	$(addprefix tests/support/,child.c gpu.c require.c vmm.c))

$(call objects,tests/conformance/kernels.c): tests/conformance/kernels.ptx
$(call objects,tests/conformance/experiments/fetch_units.c): \
	$(wildcard tests/conformance/experiments/*.ptx)

# Debian has no static cmocka, and the machine with the GPU may have none at all.
$(BUILD)/tests/lib/libcmocka.so.0:
	install -D -m 644 "$$($(CC) -print-file-name=libcmocka.so.0)" $@

$(BUILD)/tests/conformance: $(call objects,$(sort $(wildcard tests/conformance/facts/*.c))) \
		$(CONFORMANCE_SHARED) | $(BUILD)/sim/libcuda.so.1 $(BUILD)/tests/lib/libcmocka.so.0
	$(SUPPORT_LINK) -lcmocka -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/lib'

$(BUILD)/tests/experiments: $(call objects,$(wildcard tests/conformance/experiments/*.c)) \
		$(CONFORMANCE_SHARED) | $(BUILD)/sim/libcuda.so.1 $(BUILD)/tests/launch-census
	$(SUPPORT_LINK)

$(BUILD)/tests/launch-census: $(call objects,$(wildcard tests/conformance/census/*.c)) \
		$(CONFORMANCE_SHARED) | $(BUILD)/sim/libcuda.so.1
	$(SUPPORT_LINK) -Wl,--export-dynamic-symbol=dlsym

conformance-programs: $(BUILD)/tests/conformance $(BUILD)/tests/experiments

## test-conformance: Test the driver facts that weightpool relies on, on the simulator
# ONLY='*capture*' picks by name.
test-conformance test-experiments: test-%: $(BUILD)/tests/% sim
	@host=$$(mktemp -d) && trap 'rm -rf "$$host"' EXIT && \
	CUSIM_DIR=$$host CUSIM_GPUS=2 CUSIM_MEMORY=4294967296 $(BUILD)/sim/run $< '$(or $(ONLY),*)'
