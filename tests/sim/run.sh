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
[ -e "$here/libcuda.so.1" ] || fail "$here/libcuda.so.1 is missing: run 'make sim'"

# An engine's RPATH beats LD_LIBRARY_PATH, but a library that is already loaded satisfies its soname.
# The caller's entries stay first, so that they can interpose on the driver.
preload=${LD_PRELOAD:-}
for library in "$here"/libcu*.so.*[0-9]; do
    case ":$preload:" in
    *":$library:"*) ;;
    *) preload=${preload:+$preload:}$library ;;
    esac
done

export LD_PRELOAD="$preload"
export LD_LIBRARY_PATH="$here${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "$@"
