# The stand-in CUDA runtime, and the script that runs a command on the simulator.
.PHONY: sim sim-runtime
sim: sim-runtime
sim-runtime: $(BUILD)/sim/run

$(BUILD)/sim/run: tests/sim/run.sh
	install -D -m 755 $< $@
