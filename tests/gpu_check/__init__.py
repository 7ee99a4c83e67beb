"""The check of a real GPU. scripts/check-gpu.sh starts it, and docs/real-gpu.md is its manual.

__main__.py      finds the GPU and runs the plan
plan.py          what runs when, and by what time it must end
jobs.py          runs one stage's commands, in turn or side by side
report.py        the report, which is written again after each job
compare.py       one engine: its replicas without and with the preload
turn.py          lets comparisons start together and measure one at a time
workloads/       what those replicas run
weight_slots.py  how libraries' kernels are given a weight

It needs only Python's own library, and sees the product only as a user does.
"""

SKIPPED_STATUS = 77
