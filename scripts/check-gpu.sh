#!/usr/bin/env bash
# Checks weightpool, and what it assumes of the driver, on the first real GPU. It builds nothing,
# needs no network, ends within 8 minutes and writes build/gpu-report.md (copied to $OUT if set).
#
#   scripts/check-gpu.sh [--rehearse]    with --rehearse, the same steps on the simulator
#
# Exit status: 0 if every part passed, 1 if one did not, 2 if the check could not start.
set -uo pipefail

# In seconds. The scenarios run last and get whatever the other parts leave.
TOTAL_BUDGET=460
IDENTIFY_BUDGET=20
CONFORMANCE_BUDGET=110
EXPERIMENTS_BUDGET=120
DEMO_BUDGET=50
GRACE=5 # between asking a part to stop and killing it

# The scenarios whose outcome depends most on the driver. All of them would not fit the budget.
SCENARIOS=(test_harness one_copy/test_sharing invisible/test_doors writes/test_detach
    writes/test_guard memory/test_free_memory keeper/test_keeper)

die() {
    echo "check-gpu: $*" >&2
    exit 2
}

case "$*" in
"") rehearse=false ;;
--rehearse) rehearse=true ;;
*) die "unknown argument '$*'. Usage: scripts/check-gpu.sh [--rehearse]" ;;
esac

if [ -n "${OUT:-}" ]; then
    { mkdir -p "$OUT" && OUT=$(realpath "$OUT"); } || die "cannot use OUT=$OUT"
fi
cd "$(dirname "$0")/.." || exit 2
export BUILD=${BUILD:-build}
report=$BUILD/gpu-report.md
[ -x "$BUILD/tests/gpu-info" ] ||
    die "nothing is built in $BUILD. Run 'make setup check-gpu-programs' where there is a network"

scratch=$(mktemp -d) || exit 2
running=""
trap '[ -z "$running" ] || { kill -INT "$running" && wait "$running"; }; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
failed=false
touch "$scratch/rows" "$scratch/sections"

if $rehearse; then
    mkdir "$scratch/host"
    export CUSIM_DIR=$scratch/host CUSIM_MEMORY=$((4 << 30))
    LD_LIBRARY_PATH=$(realpath "$BUILD/sim")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export LD_LIBRARY_PATH
fi

about() {
    sed -n "s/^$1=//p" "$scratch/about"
}

driver_release() {
    if $rehearse; then
        echo "simulated"
    else
        grep -soE -m 1 ' [0-9]{3}\.[0-9.]+' /proc/driver/nvidia/version | head -n 1 | tr -d ' ' |
            grep . || echo "unknown"
    fi
}

# Written again after every part, so that an interrupted check leaves what it has.
write_report() {
    {
        echo "# weightpool on $(about name), driver $(driver_release) (CUDA $(about cuda))"
        echo
        if $rehearse; then
            echo "**Simulated: this is a rehearsal. Nothing below was measured on a GPU.**"
            echo
        fi
        echo "$(date -u '+%F %R') UTC, $(uname -srm), commit" \
            "$(git describe --always --dirty 2>/dev/null || echo unknown), MPS $(about mps)," \
            "$(($(about used_bytes) >> 20)) MiB in use at the start (one context of ours included)."
        echo
        echo "| Part | Result | Seconds | Budget |"
        echo "|---|---|--:|--:|"
        cat "$scratch/rows" "$scratch/sections"
    } >"$report" || die "cannot write $report"
    [ -z "${OUT:-}" ] || [ "$report" -ef "$OUT/gpu-report.md" ] || cp "$report" "$OUT/" ||
        die "cannot copy the report to $OUT"
}

# record NAME RESULT SECONDS BUDGET, with the part's output in $scratch/output
record() {
    [ "$2" = passed ] || failed=true
    echo "check-gpu: $1: $2 ($3 s)"
    echo "| $1 | $2 | $3 | $4 |" >>"$scratch/rows"
    # shellcheck disable=SC2016 # Markdown's backquotes
    printf '\n## %s\n\n````\n%s\n````\n' "$1" "$(cat "$scratch/output")" >>"$scratch/sections"
    write_report
}

# run_part NAME BUDGET COMMAND...
run_part() {
    local name=$1 budget=$2 start=$SECONDS status result
    shift 2
    # SIGINT lets pytest and the demo end their processes and say how far they got. In the
    # background, because the shell runs no trap while it waits for a foreground command.
    timeout --signal INT --kill-after "$GRACE" "$budget" "$@" </dev/null >"$scratch/output" 2>&1 &
    running=$!
    wait "$running"
    status=$?
    running=""
    if [ "$status" -eq 0 ]; then
        result=passed
    elif [ $((SECONDS - start)) -ge "$budget" ]; then
        result="FAILED, out of time"
    else
        result="FAILED, status $status"
    fi
    record "$name" "$result" $((SECONDS - start)) "$budget"
}

timeout --kill-after "$GRACE" "$IDENTIFY_BUDGET" "$BUILD/tests/gpu-info" >"$scratch/about" 2>&1 ||
    die "found no usable GPU ($(cat "$scratch/about")). 'make rehearse-gpu' uses the simulator"
if ! $rehearse && [ "$(about kind)" != real ]; then
    die "the library path leads to the simulator, not a real GPU. 'make rehearse-gpu' is for that"
fi
echo "check-gpu: using $(about name) ($(about kind))"

demo=(scripts/demo.py --build "$BUILD")
scenarios=(env PYTHONPATH=build/python python3 -m pytest --verbose -m "not slow")
for name in "${SCENARIOS[@]}"; do
    scenarios+=("tests/scenarios/$name.py")
done
if $rehearse; then
    demo+=(--simulate)
else
    scenarios+=(--real-gpu)
fi

run_part Conformance "$CONFORMANCE_BUDGET" "$BUILD/tests/conformance"
run_part Experiments "$EXPERIMENTS_BUDGET" "$BUILD/tests/experiments"
run_part Demo "$DEMO_BUDGET" "${demo[@]}"
if [ "$(about mps)" = on ]; then
    echo "Some scenarios fault on purpose, which under MPS stops other processes." >"$scratch/output"
    record Scenarios "NOT RUN under MPS" 0 0
else
    run_part Scenarios $((TOTAL_BUDGET - SECONDS)) "${scenarios[@]}"
fi

echo "check-gpu: the report is $report"
! $failed
