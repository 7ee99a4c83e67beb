# Installation, and the files of a release.
PREFIX ?= /usr/local
MACHINE := $(shell uname -m)
DEPLOY_TOOLS := $(CURDIR)/build/deploy-tools
# The headers and libraries of glibc 2.28. Any other such tree will do.
CONDA_SYSROOT := $(DEPLOY_TOOLS)/sysroot/$(MACHINE)-conda-linux-gnu/sysroot
SYSROOT ?= $(CONDA_SYSROOT)
PORTABLE := $(BUILD)/portable
BUILT += portable dist
HOST_ARCHIVES = $(foreach name,$(COMMAND_ARCHIVES),$(shell $(CC) -print-file-name=$(name)))
# Debian's libevent names these two of glibc 2.36, for its DNS client, which is not linked in.
UNUSED_BY_LIBEVENT := -Wl,--defsym=arc4random=0,--defsym=arc4random_buf=0
# The host supplies only the header-only libraries, and those that go inside the command.
PORTABLE_FLAGS = BUILD=$(PORTABLE) \
	CPPFLAGS='--sysroot=$(SYSROOT) -idirafter /usr/include $(CPPFLAGS)' \
	LDFLAGS='--sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib64 -L$(SYSROOT)/usr/lib64 $(LDFLAGS)' \
	COMMAND_LIBS='$(HOST_ARCHIVES) $(UNUSED_BY_LIBEVENT) -lm'

.PHONY: install uninstall portable dist deb wheel chart deploy-tools
## install: Install under PREFIX, staged in DESTDIR if that is set
## uninstall: Remove what install put there
install: all
install uninstall:
	scripts/install.sh $@ $(BUILD) $(VERSION) '$(DESTDIR)$(PREFIX)' '$(PREFIX)'

portable:
	scripts/setup.sh headers
	$(if $(filter $(CONDA_SYSROOT),$(SYSROOT)),scripts/setup-deploy.sh sysroot)
	$(MAKE) $(PORTABLE_FLAGS) library command

## dist: Write a tarball that runs on glibc 2.28 and later
dist: portable
	scripts/package.sh tarball $(PORTABLE) $(VERSION) \
		$(BUILD)/dist/weightpool-$(VERSION)-linux-$(MACHINE).tar.gz

## deb: Write the Debian package
deb: portable
	scripts/package.sh deb $(PORTABLE) $(VERSION) \
		$(BUILD)/dist/weightpool_$(VERSION)_$$(dpkg --print-architecture).deb

## wheel: Write the manylinux wheel
wheel: portable
	scripts/setup-deploy.sh hatchling
	PYTHONPATH=$(DEPLOY_TOOLS)/hatchling scripts/package.sh wheel $(PORTABLE) $(VERSION) \
		$(BUILD)/dist/weightpool-$(VERSION)-py3-none-manylinux_2_28_$(MACHINE).whl

## chart: Write the Helm chart
chart:
	scripts/package.sh chart $(BUILD) $(VERSION) $(BUILD)/dist/weightpool-$(VERSION).tgz

deploy-tools:
	scripts/setup.sh deploy
	scripts/setup-deploy.sh
