#!/bin/sh
# Copies an installation's files into place, or removes them. `make install` calls it.
#
#   scripts/install.sh install|uninstall BUILD VERSION DESTINATION PREFIX
#
# The files go under DESTINATION, and the systemd and CDI files say that they are under PREFIX.
set -eu
[ $# -eq 5 ] || {
    echo "usage: $0 install|uninstall BUILD VERSION DESTINATION PREFIX" >&2
    exit 2
}
action=$1 build=$2 version=$3 destination=$4 prefix=$5
umask 022

contents() {
    case $1 in
    *.service | *.conf | */cdi.yaml)
        replacement=$(printf '%s\n' "$prefix" | sed 's/[\\&|]/\\&/g')
        sed "s|/usr/|$replacement/|" "$1"
        ;;
    *.1 | */Chart.yaml) sed "s/@VERSION@/$version/" "$1" ;;
    *) cat "$1" ;;
    esac
}

# place MODE SOURCE TARGET. By rename, since running servers have the old library mapped.
place() {
    target=$destination/$3
    if [ "$action" = uninstall ]; then
        rm -f -- "$target"
        return
    fi
    mkdir -p -- "${target%/*}"
    contents "$2" >"$target.new"
    chmod "$1" -- "$target.new"
    mv -f -- "$target.new" "$target"
}

place 644 "$build/lib/libweightpool.so" lib/libweightpool.so
place 755 "$build/bin/weightpool" bin/weightpool
place 755 scripts/entrypoint.sh bin/weightpool-entrypoint
place 644 include/weightpool.h include/weightpool.h
place 644 docs/weightpool.1 share/man/man1/weightpool.1
place 644 scripts/packaging/weightpool.bash share/bash-completion/completions/weightpool
for file in scripts/deploy/*.service; do
    place 644 "$file" "lib/systemd/system/${file##*/}"
done
place 644 scripts/packaging/sysusers.conf lib/sysusers.d/weightpool.conf
for file in LICENSE README.md CHANGELOG.md docs/*.md docs/dev/*.md; do
    [ ! -e "$file" ] || place 644 "$file" "share/doc/weightpool/$file"
done
for file in scripts/deploy/* scripts/deploy/chart/* scripts/deploy/chart/templates/*; do
    [ -d "$file" ] || place 644 "$file" "share/doc/weightpool/${file#scripts/}"
done

if [ "$action" = uninstall ]; then
    for folder in /docs/dev /docs /deploy/chart/templates /deploy/chart /deploy ""; do
        folder=$destination/share/doc/weightpool$folder
        [ ! -d "$folder" ] || rmdir --ignore-fail-on-non-empty -- "$folder"
    done
fi
