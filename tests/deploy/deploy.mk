# The packages, sandboxes and deployment files. These need more tools than the scenarios do.
.PHONY: test-deploy
test-deploy: demo-programs scenario-programs dist deb deploy-tools
	$(PYTEST) tests/deploy $(PYTEST_FLAGS)
