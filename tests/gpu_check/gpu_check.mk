# The check of a real GPU, and the archive that takes it to a machine with no tools.
.PHONY: check-gpu-programs gpu-bundle test-gpu-bundle
BUILT += gpu-bundle.tar.gz

check-gpu-programs: conformance-programs demo-programs scenario-programs $(BUILD)/tests/bench/probe \
	$(BUILD)/tests/bench/libsink.so

## check-gpu: Check weightpool on a real GPU
## rehearse-gpu: Run check-gpu on the simulator, with the engines of ENGINE_PYTHON if that is set
include tests/gpu_check/Makefile.bundle
check-gpu rehearse-gpu: export BUILD := $(BUILD)

# A built tree may be copied to a machine with a GPU and no compiler or headers. Copying changes
# file times, so there make must not try to bring anything up to date.
ifneq ($(filter check-gpu rehearse-gpu,$(MAKECMDGOALS)),)
ifeq ($(shell scripts/setup.sh probe >/dev/null && echo yes),yes)
check-gpu rehearse-gpu: check-gpu-programs
endif
endif

## gpu-bundle: Write an archive that runs check-gpu with only the driver, bash and Python
gpu-bundle: portable
	$(MAKE) $(PORTABLE_FLAGS) check-gpu-programs
	scripts/package.sh gpu-bundle $(PORTABLE) $(VERSION) $(BUILD)/gpu-bundle.tar.gz

## test-gpu-bundle: Rehearse check-gpu from that archive, outside the checkout
test-gpu-bundle: gpu-bundle $(addprefix $(BUILD)/tests/gpu_check/without-,kernel_join_handles.so \
		tensor_map_has.so)
	$(PYTEST) tests/gpu_check $(PYTEST_FLAGS)

# The library with one function taken out, which the check has to notice.
$(BUILD)/tests/gpu_check/without-%.so: $(call objects,tests/gpu_check/nothing.c $(LIBRARY_SOURCES)) \
		$(COMMON_ARCHIVE)
	@mkdir -p $(@D)
	$(CC) -shared -pthread $(CFLAGS) -Wl,-soname,libweightpool.so,-Bsymbolic,-z,now,-z,nodelete \
		$(LDFLAGS) $^ -Wl,--wrap=$*,--defsym=__wrap_$*=do_nothing $(DEMANGLER) -ldl -o $@
