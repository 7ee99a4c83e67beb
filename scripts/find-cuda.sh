#!/bin/sh
# Prints the root of a CUDA Toolkit whose headers are 13.0 or newer. Without one it prints the
# place where `make setup` puts NVIDIA's header packages, and exits 1 until they are there.
set -u
fetched=$(cd "$(dirname "$0")/.." && pwd)/build/cuda
for root in "${CUDA_HOME:-/usr/local/cuda}" "$fetched"; do
    version=$(sed -n 's/^#define CUDA_VERSION \([0-9]*\).*/\1/p' "$root/include/cuda.h" 2>/dev/null)
    if [ "${version:-0}" -ge 13000 ]; then
        echo "$root"
        exit 0
    fi
done
echo "$fetched"
exit 1
