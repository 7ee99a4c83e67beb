.PHONY: setup lint check-gpu rehearse-gpu check-gpu-programs

## setup: Install what building and testing need, on Debian or Ubuntu
# In `make -j setup test` nothing may be compiled before set-up ends. Make brings its included
# files up to date before any goal and then starts over, so set-up runs as the recipe of one.
# Make does that even under -n, where the plain recipe below is used instead.
ifeq ($(filter setup,$(MAKECMDGOALS))$(findstring n,$(firstword -$(MAKEFLAGS))),setup)
ifndef MAKE_RESTARTS
.PHONY: setup-is-due
include $(BUILD)/setup.mk
$(BUILD)/setup.mk: setup-is-due
	@scripts/setup.sh
	@mkdir -p $(@D) && touch $@
endif
setup:
	@:
else
setup:
	scripts/setup.sh
endif

## lint: Run the formatters and analysers, on the files and folders in PATHS if that is set
lint:
	@scripts/lint.sh $(PATHS)

check-gpu-programs: conformance-programs demo-programs scenario-programs

# A built tree may be copied to a machine with a GPU and no compiler or headers. Copying changes
# file times, so there make must not try to bring anything up to date.
ifneq ($(filter check-gpu rehearse-gpu,$(MAKECMDGOALS)),)
ifeq ($(shell scripts/setup.sh probe >/dev/null && echo yes),yes)
check-gpu rehearse-gpu: check-gpu-programs
endif
endif

## check-gpu: Check weightpool on a real GPU
check-gpu:
	@BUILD=$(BUILD) scripts/check-gpu.sh

## rehearse-gpu: Run check-gpu on the simulator
rehearse-gpu:
	@BUILD=$(BUILD) scripts/check-gpu.sh --rehearse
