"""Tests with unmodified engines. docs/dev/engines-on-the-simulator.md is their guide.

In the test's process:
    host.py        the harness's Host, which here also starts engines
    llama.py       the handle of a llama-server
    llama_runs.py  serves prompts with computing kernels, for the tests and for demo.py
    ollama.py      the handle of an Ollama daemon
    recipes.py     the commands and code of docs/engines.md
    pytorch.py     the handle of a PyTorch worker
In a PyTorch process:
    inside/        what such a worker can be asked to do, and a web application for gunicorn

PyTorch processes import this package, so this file imports nothing.
"""
