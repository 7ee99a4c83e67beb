# Real engines and their models. The script does nothing when they are installed already.
.PHONY: engine-llama engine-torch
engine-llama engine-torch: engine-%:
	ENGINES_DIR=$(BUILD)/engines scripts/setup-engines.sh $*
