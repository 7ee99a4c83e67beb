#!/usr/bin/env bash
# Checks weightpool, and what it assumes of the driver, on the first real GPU. It builds nothing,
# needs no network, ends within 8 minutes and writes build/gpu-report.md (copied to $OUT if set).
# `--help` lists the options.
set -eu

case $0 in
*/*) root=$(cd "${0%/*}/.." && pwd) ;;
*) root=${PWD%/*} ;;
esac
if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
    echo "check-gpu: python3 must be on PATH, and be 3.10 or newer" >&2
    exit 2
fi
PYTHONPATH=$root/tests${PYTHONPATH:+:$PYTHONPATH} exec python3 -m gpu_check "$@"
