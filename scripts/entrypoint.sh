#!/bin/sh
# A container's entrypoint: `weightpool run`, with a clear message where the command itself cannot
# start. Settings come from WEIGHTPOOL_ variables, or from options before the command.
#
#   entrypoint.sh [OPTION]... [--] COMMAND [ARGUMENT]...
set -eu

fail() {
    printf 'weightpool: %s\n' "$1" >&2
    exit 1
}

self=$(readlink -f -- "$0")
here=${self%/*}
weightpool=
for candidate in "$here/weightpool" "$here/../build/bin/weightpool" "$(command -v weightpool || :)"; do
    if [ -f "$candidate" ] && [ -x "$candidate" ]; then
        weightpool=$candidate
        break
    fi
done
[ -n "$weightpool" ] || fail "found no weightpool command in $here or on PATH"

if ! complaint=$("$weightpool" --version 2>&1); then
    case $complaint in
    *GLIBC_*) fail "this image's glibc is too old (the release tarball needs only 2.28): $complaint" ;;
    *"not found"* | *"Error relocating"*)
        for loader in /lib/ld-musl-*; do
            [ ! -e "$loader" ] || fail "this image has musl, and weightpool needs glibc: $complaint"
        done
        ;;
    esac
    fail "$weightpool cannot start here: $complaint"
fi
exec "$weightpool" run "$@"
