"""weightpool's benchmarks: `make bench`. docs/performance.md explains each figure.

__main__.py      chooses the GPU and runs the parts
table.py         prints a figure beside its baseline and its target
probes.py        runs probe/, the C program that does the measuring
calls.py         the time of launches, copies and allocations, and of starting a process
loads.py         the time and the calls of a load
settling.py      stalls, and host memory
engine_loads.py  llama-server and transformers
engine_joins.py  their stalls while a replica joins
failover.py      a standby's takeover
sink.c           a preload that swallows calls, to time the hooks alone
stopwatch.c      a preload that times an engine's uploads
"""
