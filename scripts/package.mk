# Installation, the tarball and the Debian package.
PREFIX ?= /usr/local
MACHINE := $(shell uname -m)
DEPLOY_TOOLS := $(CURDIR)/build/deploy-tools
# The headers and libraries of glibc 2.28. Any other such tree will do.
CONDA_SYSROOT := $(DEPLOY_TOOLS)/sysroot/$(MACHINE)-conda-linux-gnu/sysroot
SYSROOT ?= $(CONDA_SYSROOT)
PORTABLE := $(BUILD)/portable
HOST_LIBRARY = $(shell $(CC) -print-file-name=$(1))
# The host supplies only the header-only libraries, and those that go inside the command.
PORTABLE_FLAGS = BUILD=$(PORTABLE) \
	CPPFLAGS='--sysroot=$(SYSROOT) -idirafter /usr/include $(CPPFLAGS)' \
	LDFLAGS='--sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib64 -L$(SYSROOT)/usr/lib64 $(LDFLAGS)' \
	COMMAND_LIBS='$(call HOST_LIBRARY,libjansson.a) $(call HOST_LIBRARY,libyaml.a) -lm'

.PHONY: install uninstall portable dist deb deploy-tools
install: all
install uninstall:
	scripts/install.sh $@ $(BUILD) '$(DESTDIR)$(PREFIX)' '$(PREFIX)'

portable:
	$(if $(filter $(CONDA_SYSROOT),$(SYSROOT)),scripts/setup-deploy.sh sysroot)
	$(MAKE) $(PORTABLE_FLAGS) library command

dist: portable
	scripts/package.sh tarball $(PORTABLE) $(VERSION) \
		$(BUILD)/dist/weightpool-$(VERSION)-linux-$(MACHINE).tar.gz

deb: portable
	scripts/package.sh deb $(PORTABLE) $(VERSION) \
		$(BUILD)/dist/weightpool_$(VERSION)_$$(dpkg --print-architecture).deb

deploy-tools:
	scripts/setup-deploy.sh
