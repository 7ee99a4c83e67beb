#!/bin/sh
# Runs a command on the simulated GPU. The build installs this as build/sim/run.
set -eu

fail() {
    echo "$0: $1" >&2
    exit 125
}

[ $# -gt 0 ] || fail "usage: run COMMAND [ARGUMENT...]"
here=$(dirname "$(readlink -f "$0")")
case $here in
*[:\ ]*) fail "LD_PRELOAD cannot name a path with a space or a colon: $here" ;;
esac

# The stand-ins for 13 lie off the library path, so that a program can still find NVIDIA's.
release=${CUSIM_RUNTIME:-12}
case $release in
12) stand_ins=$here ;;
13) stand_ins=$here/cuda13 ;;
*) fail "CUSIM_RUNTIME must be 12 or 13, not '$release'" ;;
esac

# An engine's RPATH beats LD_LIBRARY_PATH, but a library that is already loaded satisfies its soname.
# The caller's entries stay first, so that they can interpose on the driver.
preload=${LD_PRELOAD:-}
for library in "$stand_ins/libcublas.so.$release" "$stand_ins/libcublasLt.so.$release" \
    "$here/libcuda.so.1" "$stand_ins/libcudart.so.$release"; do
    [ -e "$library" ] || fail "$library is missing: run 'make sim'"
    case ":$preload:" in
    *":$library:"*) ;;
    *) preload=${preload:+$preload:}$library ;;
    esac
done

export LD_PRELOAD="$preload"
export LD_LIBRARY_PATH="$here${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "$@"
