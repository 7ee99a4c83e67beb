#!/usr/bin/python3 -S
"""Adds the simulated driver to a container that asks for GPUs, as NVIDIA's runtime adds its own."""

import json
import sys

container = json.load(sys.stdin)
if "NVIDIA_VISIBLE_DEVICES=all" in container["process"]["env"]:
    container["process"]["env"] += ["CUSIM_DIR=/dev/gpu/card", "LD_LIBRARY_PATH=/dev/gpu"]
    # Under /dev, which sandboxes leave writable, as a real driver needs too.
    driver = {"source": "/run/gpu", "destination": "/dev/gpu", "options": ["bind"]}
    container["mounts"].append(driver)
json.dump(container, sys.stdout)
