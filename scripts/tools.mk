.PHONY: setup lint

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
