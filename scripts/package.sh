#!/bin/sh
# Packs a portable build. `make dist` and `make deb` call it.
#
#   scripts/package.sh tarball|deb BUILD VERSION OUTPUT
set -eu
[ $# -eq 4 ] || {
    echo "usage: $0 tarball|deb BUILD VERSION OUTPUT" >&2
    exit 2
}
form=$1 build=$2 version=$3 output=$4
umask 022
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"

# A build that quietly took the host's libc would fail only on the user's machine.
for file in "$build/bin/weightpool" "$build/lib/libweightpool.so"; do
    newest=$(objdump -T "$file" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
    if [ "$(printf '%s\n' "$newest" GLIBC_2.28 | sort -V | tail -n 1)" != GLIBC_2.28 ]; then
        echo "package: $file needs $newest, which is newer than 2.28" >&2
        exit 1
    fi
done

# fill FOLDER PREFIX
fill() {
    scripts/install.sh install "$build" "$1" "$2"
    strip --strip-debug "$1/bin/weightpool" "$1/lib/libweightpool.so"
    mkdir "$1/share/doc/weightpool/licences"
    for library in libjansson-dev libyaml-dev libxxhash-dev uthash-dev; do
        cp "/usr/share/doc/$library/copyright" "$1/share/doc/weightpool/licences/${library%-dev}"
    done
}

mkdir -p "$(dirname "$output")"
if [ "$form" = tarball ]; then
    fill "$stage/weightpool" /opt/weightpool
    tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner --directory "$stage" \
        --file "$output" weightpool
else
    fill "$stage/usr" /usr
    gzip -9n "$stage/usr/share/man/man1/weightpool.1"
    mv "$stage/usr/share/doc/weightpool/LICENSE" "$stage/usr/share/doc/weightpool/copyright"
    size=$(du -sk "$stage" | cut -f 1)
    mkdir "$stage/DEBIAN"
    sed "s/@VERSION@/$version/; s/@ARCHITECTURE@/$(dpkg --print-architecture)/; s/@SIZE@/$size/" \
        scripts/packaging/control >"$stage/DEBIAN/control"
    install -m 755 scripts/packaging/postinst "$stage/DEBIAN"
    dpkg-deb --root-owner-group -Zxz --build "$stage" "$output" >/dev/null
fi
echo "package: made $output"
