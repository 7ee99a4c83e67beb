# Real engines and their models. The script does nothing when they are installed already.
TORCH_TWINS := $(BUILD)/tests/engines/libtorch-twins.so
VLLM_TWINS := $(BUILD)/tests/engines/libvllm-twins.so
NO_BOUNDS := $(BUILD)/tests/engines/libno-bounds.so

# Each may take several GiB. The tests of a file stay together, since they share runs.
ENGINE_JOBS ?= 2
ENGINES := $(addprefix engine-,llama torch ollama onnx vllm)

.PHONY: demo-llama test-engines test-vllm $(ENGINES)
## test-engines: Install llama.cpp, PyTorch, Ollama and ONNX Runtime, and test them on the simulator
test-engines: all sim scenario-programs $(TORCH_TWINS) $(NO_BOUNDS) engine-llama engine-torch \
		engine-ollama engine-onnx
	$(PYTEST) tests/engines --ignore tests/engines/test_vllm.py --numprocesses $(ENGINE_JOBS) \
		--dist loadfile $(PYTEST_FLAGS)

## test-vllm: Install vLLM, and test it on the simulator
test-vllm: all sim scenario-programs $(VLLM_TWINS) engine-vllm
	$(PYTEST) tests/engines/test_vllm.py $(PYTEST_FLAGS)

## demo-llama: Serve SmolLM2 from three llama-servers that hold one copy of it
demo-llama: all sim scenario-programs $(BUILD)/tests/gpu-info engine-llama
	BUILD=$(BUILD) PYTHONPATH=tests:$(BUILD)/python python3 -m engines.demo $(DEMO_FLAGS)

$(ENGINES): engine-%:
	ENGINES_DIR=$(BUILD)/engines scripts/setup-engines.sh $*

$(TORCH_TWINS): $(call objects,tests/engines/torch_twins.c)
$(NO_BOUNDS): $(call objects,tests/engines/no_bounds.c)
$(VLLM_TWINS): $(call objects,tests/engines/vllm_twins.c tests/engines/one_runtime.c)
$(call objects,tests/engines/one_runtime.c): OBJECT_FLAGS := -O2
$(TORCH_TWINS) $(NO_BOUNDS) $(VLLM_TWINS):
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) $^ -ldl -lm -o $@
