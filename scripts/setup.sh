#!/bin/sh
# Installs what building and testing need, and only what is missing.
#
#   scripts/setup.sh         compiler, libraries, CUDA headers and the Python test packages
#   scripts/setup.sh lint    the same, and the tools of `make lint`
#   scripts/setup.sh aarch64 the same, and the cross compiler and emulator of `make test-aarch64`
#   scripts/setup.sh stress  the same, and the tools of `make fuzz` and `make coverage`
#   scripts/setup.sh ptxas   the same, and the assembler of `make test-ptxas`
#   scripts/setup.sh deploy  the same, and the container tools of `make test-deploy`
#   scripts/setup.sh headers only the CUDA headers, which need no root; fails if more is missing
#   scripts/setup.sh probe   installs nothing; fails if this machine cannot compile the project
#
# System packages come from apt. Everything from PyPI stays under build/.
set -eu
cd "$(dirname "$0")/.."

CUDA_PACKAGES="nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88"
NVML_PACKAGE="nvidia-nvml-dev==13.0.87"
BINDINGS_PACKAGES="cuda-bindings==13.0.3 cuda-pathfinder==1.3.2"
# CUDA 12, whose assembler still knows the oldest GPUs.
PTXAS_PACKAGE="nvidia-cuda-nvcc-cu12==12.9.86"
LINT_PACKAGES="ruff==0.15.22 mypy==1.19.1 hatchling==1.27.0"
# All pure Python. The last three are for Python 3.10, which the machine that build/python is
# copied to may have even if this one does not.
TEST_PACKAGES="pytest==8.4.2 pytest-timeout==2.4.0 iniconfig==2.1.0 packaging==25.0 pluggy==1.6.0
    pygments==2.19.2 pytest-xdist==3.8.0 execnet==2.1.2
    exceptiongroup==1.3.0 tomli==2.0.2 typing-extensions==4.15.0"

missing=""
installed=false

say() {
    echo "setup: $*"
}

die() {
    say "$*" >&2
    exit 1
}

has_command() {
    command -v "$1"
}

has_header() {
    [ -e "/usr/include/$1" ] || echo "#include <$1>" | "${CC:-cc}" -E -
}

has_fuzzer_runtime() {
    echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
        clang -fsanitize=fuzzer -x c - -o /dev/null
}

has_demangler() {
    [ -e "$("$1" -print-file-name=libsupc++.a)" ]
}

# need PACKAGE PROBE...: a probe, not dpkg, decides, so a tool from elsewhere counts.
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        "$@"
    elif has_command sudo >/dev/null; then
        sudo "$@"
    else
        die "not root, and sudo is missing. As root, run: apt-get install$missing"
    fi
}

install_missing() {
    [ -n "$missing" ] || return 0
    has_command apt-get >/dev/null ||
        die "apt-get is missing. Install your system's equivalents of:$missing"
    say "installing with apt:$missing"
    as_root apt-get update -qq || say "apt-get update failed; trying with the lists as they are"
    # shellcheck disable=SC2086 # a list of words
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends $missing >/dev/null ||
        die "apt could not install:$missing"
    installed=true
}

# pip_into DIRECTORY PACKAGES: fills a fresh directory.
pip_into() {
    python3 -m pip --version >/dev/null 2>&1 || die "pip is missing. Run: make setup"
    # shellcheck disable=SC2086 # a list of words
    say "installing into $1 with pip:" $2
    rm -rf "$1"
    # shellcheck disable=SC2086 # a list of words
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check \
        --no-compile --only-binary :all: --target "$1" $2 || die "pip could not fill $1"
    installed=true
}

# The stamp is written last, so an interrupted installation is done again. It names the Python
# version because some wheels are built for one.
provide_python() {
    wanted="$(python3 -c 'import sys; print(sys.implementation.cache_tag)') $2"
    [ "$(cat "$1/.installed" 2>/dev/null)" != "$wanted" ] || return 0
    pip_into "$1" "$2"
    echo "$wanted" >"$1/.installed"
}

provide_cuda() {
    ! scripts/find-cuda.sh >/dev/null || return 0
    say "found no CUDA Toolkit 13.0 or newer, so NVIDIA's header packages go into build/cuda"
    pip_into build/cuda-wheels "$CUDA_PACKAGES"
    unpacked=build/cuda-wheels/nvidia/cu13
    for file in include/cuda.h include/crt/host_defines.h lib/libcudart_static.a \
        lib/libcudart.so.13; do
        [ -e "$unpacked/$file" ] || die "NVIDIA's packages lack $file"
    done
    # A Toolkit has these two names as well.
    ln -sf libcudart.so.13 "$unpacked/lib/libcudart.so"
    ln -sf lib "$unpacked/lib64"
    mv build/cuda-wheels/*.dist-info "$unpacked"
    rm -rf build/cuda
    mv "$unpacked" build/cuda
    rm -rf build/cuda-wheels
}

has_nvml() {
    [ -e "$(scripts/find-cuda.sh)/include/nvml.h" ] || [ -e build/nvml/nvml.h ]
}

# Not every installation of the Toolkit has this header.
provide_nvml() {
    ! has_nvml || return 0
    pip_into build/nvml "$NVML_PACKAGE"
    mv build/nvml/nvidia/cu13/include/nvml.h build/nvml || die "NVIDIA's package lacks nvml.h"
}

lint=false
aarch64=false
stress=false
ptxas=false
deploy=false
headers=false
probe=false
case "$*" in
"") ;;
lint) lint=true ;;
aarch64) aarch64=true ;;
stress | proofs) stress=true ;;
ptxas) ptxas=true ;;
deploy) deploy=true ;;
headers) headers=true ;;
probe) probe=true ;;
*) die "unknown argument '$*'; the top of $0 lists them" ;;
esac

need gcc has_command gcc
need make has_command make
need binutils has_command objdump
need libc6-dev has_header stdio.h
need g++ has_demangler "${CC:-cc}"
need uthash-dev has_header uthash.h
need libxxhash-dev has_header xxhash.h
need libcmocka-dev has_header cmocka.h
need libjansson-dev has_header jansson.h
need libyaml-dev has_header yaml.h
need libevent-dev has_header event2/http.h
if $headers && [ -z "$missing" ]; then
    provide_cuda
    provide_nvml
fi
if $headers || $probe; then
    if [ -n "$missing" ]; then
        say "compiling needs more packages. As root, run: apt-get install$missing"
    elif scripts/find-cuda.sh >/dev/null && has_nvml; then
        exit 0
    else
        say "compiling needs NVIDIA's headers. Run: make setup"
    fi
    exit 1
fi
need python3 has_command python3
need python3-pip python3 -m pip --version
need git has_command git
need bubblewrap has_command bwrap
need mandoc has_command mandoc
need musl-tools has_command musl-gcc
need systemd has_command systemd-analyze
if $lint; then
    need clang-format has_command clang-format
    need clang-tidy has_command clang-tidy
    need shellcheck has_command shellcheck
fi
if $deploy; then
    need python3-venv python3 -c 'import ensurepip'
    need iproute2 has_command ip
    need podman has_command podman
    need runc has_command runc
    need catatonit has_command catatonit
    need mmdebstrap has_command mmdebstrap
    need debian-archive-keyring test -e /usr/share/keyrings/debian-archive-keyring.gpg
fi
if $stress; then
    need clang has_command clang
    need llvm has_command llvm-cov
    need libclang-rt-dev has_fuzzer_runtime
fi
if $aarch64; then
    need g++-aarch64-linux-gnu has_demangler aarch64-linux-gnu-gcc
    [ "$(uname -m)" = aarch64 ] ||
        need libc6-dev-arm64-cross test -e /usr/aarch64-linux-gnu/include/stdio.h
    need qemu-user has_command qemu-aarch64
fi
install_missing

mkdir -p build
provide_cuda
provide_nvml
provide_python build/python "$TEST_PACKAGES"
provide_python build/python-cuda "$BINDINGS_PACKAGES"
if $ptxas; then
    provide_python build/ptxas "$PTXAS_PACKAGE"
fi
if $lint; then
    provide_python build/python-lint "$LINT_PACKAGES"
fi

if $installed; then
    say "done"
else
    say "nothing is missing"
fi
