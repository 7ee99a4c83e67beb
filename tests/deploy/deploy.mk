# The packages, containers and deployment files. These need more tools than the scenarios do.
.PHONY: test-deploy old-glibc-programs
## test-deploy: Test the packages and the deployment files
test-deploy: demo-programs scenario-programs dist deb wheel chart deploy-tools \
		old-glibc-programs
	$(PYTEST) tests/deploy --numprocesses 2 --dist loadfile $(PYTEST_FLAGS)

# A driver and a server for the machine with glibc 2.28 on which the tarball is tried.
old-glibc-programs: portable
	$(MAKE) $(PORTABLE_FLAGS) $(PORTABLE)/sim/libcuda.so.1 $(PORTABLE)/tests/scenarios/load
