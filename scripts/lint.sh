#!/usr/bin/env bash
# Runs every formatter and static check, one job per file, on all cores.
#
#   scripts/lint.sh [PATH...]    only those files and folders; the whole project without any
#
# `scripts/setup.sh lint` installs the tools.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

die() {
    echo "lint: $*" >&2
    exit 2
}

# check TOOL FILE. The output is held back so that parallel jobs do not interleave.
check() {
    local tool=$1 file=$2 output
    local -a command language=(-std=c11 -D_GNU_SOURCE '-DWEIGHTPOOL_VERSION="lint"' -I. -Iinclude
        -isystem "$CUDA_ROOT/include" -isystem build/nvml)
    case $tool in
    clang-format) command=(clang-format --dry-run -Werror "$file") ;;
    clang-tidy) command=(clang-tidy --quiet "$file" -- "${language[@]}") ;;
    clang-tidy-tests)
        command=(clang-tidy --quiet '--checks=-clang-analyzer-*' "$file" -- "${language[@]}")
        ;;
    gcc-analyzer) command=(gcc "${language[@]}" -fanalyzer -Werror -c "$file" -o /dev/null) ;;
    layers) command=(scripts/check-layers.sh "$file" "${language[@]}") ;;
    shellcheck) command=(shellcheck --external-sources "$file") ;;
    ruff-check) command=(ruff check --no-cache "$file") ;;
    ruff-format) command=(ruff format --no-cache --diff "$file") ;;
    mypy) command=(mypy --strict --cache-dir /dev/null "$file") ;;
    esac
    if ! command -v "${command[0]}" >/dev/null; then
        echo "lint: ${command[0]} is missing; run scripts/setup.sh lint"
        return 255 # stops xargs
    fi
    if ! output=$("${command[@]}" 2>&1); then
        printf 'lint: %s failed on %s\n%s\n' "$tool" "$file" "$output"
        return 1
    fi
}

tools_for() {
    case $1 in
    shim/*/*.c) echo layers clang-format clang-tidy gcc-analyzer ;;
    shim/*/*.h) echo layers clang-format ;;
    preload/*.c | shim/*.c) echo clang-format clang-tidy gcc-analyzer ;;
    *.c) echo clang-format clang-tidy-tests ;; # the analysers are for the product's source
    *.h) echo clang-format ;; # clang-tidy sees a header through the files that include it
    tests/*.py) echo ruff-check ruff-format ;;
    *.py) echo ruff-check ruff-format mypy ;;
    *.sh) echo shellcheck ;;
    *) if head -n 1 "$1" | grep -qaE '^#!.*[/ ](ba)?sh( |$)'; then echo shellcheck; fi ;;
    esac
}

paths=()
for path in "$@"; do
    [ -e "$path" ] || die "no such file or folder: $path"
    paths+=("$(realpath --relative-to "$root" "$path")")
done
cd "$root"

CUDA_ROOT=$(scripts/find-cuda.sh) || die "found no CUDA headers; run scripts/setup.sh lint"
export CUDA_ROOT PATH="$root/build/python-lint/bin:$PATH" PYTHONPATH="$root/build/python-lint"
export -f check

checks=()
while IFS= read -r -d '' file; do
    file=${file#./}
    for tool in $(tools_for "$file"); do
        checks+=("$tool" "$file")
    done
done < <(find "${paths[@]:-.}" \( -path ./build -o -name .git -o -name __pycache__ \
    -o -name '.*_cache' \) -prune -o -type f -print0 | sort -z)
[ ${#checks[@]} -gt 0 ] || die "found no C, shell or Python in: $*"

if ! printf '%s\0' "${checks[@]}" | xargs -0 -n 2 -P "$(nproc)" bash -c 'check "$@"' lint; then
    echo "lint: failed" >&2
    exit 1
fi
echo "lint: all $((${#checks[@]} / 2)) checks passed"
