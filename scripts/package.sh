#!/bin/sh
# Packs a portable build, or the chart. The targets of scripts/package.mk call it.
#
#   scripts/package.sh tarball|deb|wheel|chart|gpu-bundle BUILD VERSION OUTPUT
set -eu
[ $# -eq 4 ] || {
    echo "usage: $0 tarball|deb|wheel|chart|gpu-bundle BUILD VERSION OUTPUT" >&2
    exit 2
}
form=$1 build=$2 version=$3 output=$4
umask 022
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"

# A build that quietly took the host's libc would fail only on the user's machine.
require_old_glibc() {
    newest=$(objdump -T "$1" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
    if [ "$(printf '%s\n' "$newest" GLIBC_2.28 | sort -V | tail -n 1)" != GLIBC_2.28 ]; then
        echo "package: $1 needs $newest, which is newer than 2.28" >&2
        exit 1
    fi
}

# copy_licences FOLDER PACKAGE...: of these, and of what is linked into the product.
copy_licences() {
    folder=$1
    shift
    mkdir "$folder"
    for library in libjansson-dev libyaml-dev libevent-dev libxxhash-dev uthash-dev "$@"; do
        cp "/usr/share/doc/$library/copyright" "$folder/${library%-dev}"
    done
    # The demangler, from libsupc++.
    cp "/usr/share/doc/gcc-$(gcc -dumpversion)-base/copyright" "$folder/libsupc++"
}

# fill FOLDER PREFIX
fill() {
    require_old_glibc "$build/bin/weightpool"
    require_old_glibc "$build/lib/libweightpool.so"
    scripts/install.sh install "$build" "$version" "$1" "$2"
    strip --strip-debug "$1/bin/weightpool" "$1/lib/libweightpool.so"
    copy_licences "$1/share/doc/weightpool/licences"
}

# fill_gpu_bundle FOLDER: the part of a built checkout that scripts/check-gpu.sh uses.
fill_gpu_bundle() {
    mkdir -p "$1/build"
    tar --create --exclude=__pycache__ --exclude='*.[ch]' --exclude='*.mk' LICENSE pyproject.toml \
        docs/real-gpu.md docs/dev/gpu-check.md scripts/check-gpu.sh scripts/demo.py \
        tests/conftest.py tests/gpu_check \
        tests/bench tests/engines tests/harness tests/scenarios build/python/ --dereference |
        tar --extract --directory "$1"
    (cd "$build" && cp -R --parents bin lib sim tests/lib tests/scenarios tests/conformance \
        tests/experiments tests/launch-census tests/demo-replica tests/gpu-info tests/bench/probe \
        tests/bench/libsink.so "$1/build")
    cp tests/gpu_check/Makefile.bundle "$1/Makefile"
    git describe --always --dirty >"$1/COMMIT" 2>/dev/null || echo "$version" >"$1/COMMIT"
    copy_licences "$1/licences" libcmocka-dev
    find "$1/build" -type f ! -path '*/python/*' ! -name run | while read -r file; do
        require_old_glibc "$file"
        # NVIDIA's runtime is passed on as it is.
        [ "${file##*/tests/scenarios/}" = libcudart.so.13 ] || strip --strip-debug "$file"
    done
}

# pack FOLDER
pack() {
    tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner --directory "$stage" \
        --file "$output" "$1"
}

mkdir -p "$(dirname "$output")"
# An earlier release's file would match the wildcards of the manual and the Dockerfile too.
name=${output##*/}
rm -f "${output%/*}/${name%%"$version"*}"*"${name#*"$version"}"
if [ "$form" = tarball ]; then
    fill "$stage/weightpool" /opt/weightpool
    pack weightpool
elif [ "$form" = wheel ]; then
    fill "$stage/prefix" /opt/weightpool
    PORTABLE_INSTALLATION=$stage/prefix python3 -m hatchling build --target wheel \
        --directory "$stage" 2>"$stage/log" || { cat "$stage/log" >&2 && exit 1; }
    mv "$stage/$name" "$output"
elif [ "$form" = chart ]; then
    cp -R scripts/deploy/chart "$stage/weightpool"
    sed -i "s/@VERSION@/$version/" "$stage/weightpool/Chart.yaml"
    pack weightpool
elif [ "$form" = gpu-bundle ]; then
    fill_gpu_bundle "$stage/gpu-bundle"
    pack gpu-bundle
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
