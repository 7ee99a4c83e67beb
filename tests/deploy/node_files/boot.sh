#!/bin/sh
# The first process of the node's namespaces:  boot.sh SCRATCH ROOT BUILD
set -eu
scratch=$1 root=$2 build=$3
files=${0%/*}
[ $$ -eq 1 ] || exit 2 # anywhere else, these mounts would be the machine's

ip link set lo up
for folder in /run /dev/shm "$scratch"; do
    mount -t tmpfs -o mode=755 none "$folder"
done
for folder in /etc /usr /var /srv; do
    mkdir -p "$scratch/upper$folder" "$scratch/work$folder"
    mount -t overlay none "$folder" \
        -o "lowerdir=$folder,upperdir=$scratch/upper$folder,workdir=$scratch/work$folder"
done
mkdir -p /var/lib/containers /etc/cdi /run/hooks /run/home /run/gpu /run/checkout/scripts
mount -t tmpfs none /var/lib/containers

cp "$files/containers.conf" /etc/containers
cp "$files/nvidia.yaml" /etc/cdi
cp "$files/driver_hook.py" "$build/sim/libcuda.so.1" /run/gpu
cp "$files/driver_hook.json" /run/hooks
cp -R "$files/server-image" /run

cd /run/checkout
cp -R "$root/scripts/deploy" scripts
ln -s "$build" build
echo booted
exec catatonit -- cat
