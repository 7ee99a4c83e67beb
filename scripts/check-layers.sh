#!/usr/bin/env bash
# Checks that a file of shim/ includes only what its folder's header allows after "May call:".
#
#   scripts/check-layers.sh FILE    from the project's root; `make lint` runs it
set -euo pipefail
file=$1

IFS=/ read -r _ layer _ <<<"$file"
header=shim/$layer/$layer.h
allowed=$(tr -d '*,\n' <"$header" | sed -nE 's/.*May call:([^.]*)\..*/\1/p')
if [ -z "$allowed" ]; then
    echo "$header must open with what the folder owns, \"May call: ...\" and its lock"
    exit 1
fi

status=0
while read -r called; do
    if [[ " $layer $allowed " != *" $called "* ]]; then
        echo "$file includes a header of $called, which $header does not allow"
        status=1
    fi
done < <(sed -nE 's,^#include "(shim/)?([a-z_]+)[/.].*,\2,p' "$file" | sort -u)
exit $status
