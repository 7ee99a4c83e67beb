#!/bin/sh
# Prints the line coverage of preload/ and shim/, and fails if it is below the floor.
#
#   tests/stress/coverage.sh BUILD PERCENT
set -eu
build=$1 floor=$2

llvm-profdata merge -sparse "$build"/profiles/*.profraw -o "$build/merged.profdata"
set -- -instr-profile "$build/merged.profdata" "$build/lib/libweightpool.so" \
    -object "$build/bin/weightpool" "$PWD/preload" "$PWD/shim"
llvm-cov show "$@" >"$build/lines.txt"
llvm-cov export -format=lcov -summary-only "$@" | awk -F: -v floor="$floor" -v root="$PWD/" '
    $1 == "SF" { file = substr($2, length(root) + 1) }
    $1 == "LF" { lines = $2; all += lines }
    $1 == "LH" {
        hit += $2
        if (100 * $2 < floor * lines)
            printf "%5.1f%%  %4d lines missed  %s\n", 100 * $2 / lines, lines - $2, file
    }
    END {
        printf "%5.1f%%  of %d lines in all; the floor is %d%%\n", 100 * hit / all, all, floor
        exit 100 * hit < floor * all
    }' || status=$?
echo "Each line's count is in $build/lines.txt"
exit "${status:-0}"
