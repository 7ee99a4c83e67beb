#!/usr/bin/env bash
# Checks that a file of shim/ includes only what its folder's header allows after "May call:", and
# that no layer but space/ writes a field of a page, an extent or an allocation.
#
#   scripts/check-layers.sh FILE COMPILER_FLAG...    from the project's root; `make lint` runs it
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

# A folder of shim/calls may include only those before it in this list.
calls=" memory objects mappings pointers ipc copies launches "
if [[ $file == shim/calls/*/* ]]; then
    IFS=/ read -r _ _ folder _ <<<"$file"
    while read -r called; do
        if [[ "${calls%% "$folder" *} $folder " != *" $called "* ]]; then
            echo "$file includes a header of calls/$called, which comes after its own folder"
            status=1
        fi
    done < <(sed -nE 's,^#include "shim/calls/([a-z_]+)/.*,\1,p' "$file" | sort -u)
fi

# The file is compiled against copies of the headers in which those fields are const.
if [[ $file == *.c && " $allowed " == *" space "* ]]; then
    copies=$(mktemp -d)
    trap 'rm -r "$copies"' EXIT
    for owned in shim/rules/page.h shim/space/extent.h shim/space/allocation.h; do
        mkdir -p "$copies/${owned%/*}"
        sed -E '/^struct (page|extent|allocation) \{/,/^\};/{s/\{$/{ const struct {/; s/^\};/}; };/}' \
            "$owned" >"$copies/$owned"
    done
    if ! gcc -iquote "$copies" "${@:2}" -fsyntax-only -Werror "$file"; then
        echo "$file must call a function of shim/space to change a page, an extent or an allocation"
        status=1
    fi
fi
exit $status
