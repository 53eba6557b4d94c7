#!/usr/bin/env bash
# Build a bundle's plans, run each, and tabulate them. It never changes clocks or the power mode.
set -euo pipefail

usage="Usage: $0 BUNDLE RESULTS [RUN OPTIONS] [-- REPORT OPTIONS]
Writes RESULTS/fp32.json, fp16.json and int8.json. Each plan runs for 30 s unless --duration is given."
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PATH=$PATH:$checkout/.venv/bin

fail() {
    printf 'Error: %s\n' "$1" >&2
    exit 2
}

# The exit codes from best to worst are 0, 3, 1 and 2; the script ends with the worst.
worst=0
attempt() {
    local status=0
    cosem-bench "$@" || status=$?
    case $status:$worst in
        130:*) exit 130 ;;
        0:* | [13]:2 | 3:1) ;;
        [13]:*) worst=$status ;;
        *) worst=2 ;;
    esac
}

case ${1:-} in -h | --help) echo "$usage" && exit 0 ;; esac
[[ $# -ge 2 && $1 != -* && $2 != -* ]] || fail "name a bundle and a folder for the results. $usage"
bundle=$1 results=$2
shift 2
run_options=(--duration 30) # long enough for the power sensor; a later --duration wins
while [[ $# -gt 0 && $1 != -- ]]; do
    run_options+=("$1")
    shift
done
[[ $# -eq 0 ]] || shift

command -v cosem-bench >/dev/null || fail "cosem-bench is not installed. Run jetson/setup.sh first."
[[ -f $bundle/manifest.json ]] || fail "$bundle is not a bundle. Copy the whole folder that export wrote."
for precision in fp32 fp16 int8; do
    [[ ! -e $results/$precision.json ]] ||
        fail "$results/$precision.json is an earlier result. Name a new folder, or remove it."
done
mkdir -p "$results"

# Ctrl-C ends the run in hand, which keeps its samples, and starts no other.
trap 'exit 130' INT

# Built every time: a power mode can switch off half the GPU, and a plan is tuned for what it saw.
attempt build "$bundle"
written=()
for precision in fp32 fp16 int8; do
    [[ -f $bundle/$precision.plan ]] || continue
    attempt run --engine "$bundle/$precision.plan" --json "$results/$precision.json" "${run_options[@]}" >&2
    if [[ -f $results/$precision.json ]]; then
        written+=("$results/$precision.json")
    fi
done
[[ ${#written[@]} -gt 0 ]] || fail "no plan ran. Run: cosem-bench doctor $bundle"

attempt report "${written[@]}" "$@"
exit "$worst"
