"""The tests that cannot run on an instrumented build: (part of the id, builds, why)."""

LEFT_OUT = []
