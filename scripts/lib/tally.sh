# shellcheck shell=bash disable=SC2154 # sourced after common.sh
# Runs tests and counts them. Each gets one line, and its output is shown only if it fails.

passed=0 failed=0 skipped=0
failed_names=()
time_limit=900

# usage: record NAME STATUS PASSED FAILED SKIPPED
record() {
    local name=$1 status=$2 verdict=ok
    # A crash has no count of its own, and a suite that ran nothing has proved nothing.
    if ((status != 0 || $4 > 0 || $3 + $5 == 0)); then
        verdict=FAILED
        failed=$((failed + ($4 > 0 ? $4 : 1)))
        failed_names+=("$name")
        tail -n 300 "$log"
    fi
    passed=$((passed + $3)) skipped=$((skipped + $5))
    local counts=
    (($3 + $4 + $5 <= 1)) || counts="  ($3 ok, $4 not ok, $5 skipped)"
    printf '%-7s %s, %d s%s\n' "$verdict" "$name" $((SECONDS - started)) "$counts"
}

# Runs a program under the time limit, or a function, with its output in `log`.
capture() {
    log=$logs/${1//[^a-zA-Z0-9.]/_}.log started=$SECONDS
    shift
    if declare -F "$1" >/dev/null; then
        "$@"
    else
        timeout --foreground --kill-after=10 "$time_limit" "$@"
    fi </dev/null >"$log" 2>&1
}

# usage: check NAME COMMAND...      one test, which passes if the command does
check() {
    local status=0
    capture "$@" || status=$?
    record "$1" "$status" $((status == 0)) 0 0
    return $status
}

# usage: suite NAME COMMAND...      for a command that ends with "N passed, N failed, N skipped"
suite() {
    local status=0 counts
    capture "$@" || status=$?
    read -r -a counts < <(sed -nE 's/^([0-9]+) passed, ([0-9]+) failed, ([0-9]+) skipped.*/\1 \2 \3/p' "$log" |
        tail -n 1)
    record "$1" "$status" "${counts[0]:-0}" "${counts[1]:-0}" "${counts[2]:-0}"
}

# usage: cmocka_suite NAME FOLDER [CTEST_OPTION...]
cmocka_suite() {
    local name=$1 folder=$2 status=0 ok not_run
    shift 2
    rm -f "$folder/Testing/Temporary/LastTest.log"
    capture "$name" ctest --test-dir "$folder" --output-on-failure --no-tests=error "$@" || status=$?
    read -r ok not_run < <(awk '/^\[ +OK \]|^ok: / { ok++ } /^\[ +SKIPPED \] [0-9]+ test/ { skipped += $4 }
        END { print ok + 0, skipped + 0 }' "$folder/Testing/Temporary/LastTest.log")
    not_run=$((not_run + $(grep -c '\*\*\*Skipped' "$log")))
    record "$name" "$status" "${ok:-0}" "$(grep -cE '\*\*\*(Failed|Exception|Timeout)' "$log")" "$not_run"
}

# usage: skip NAME WHY
skip() {
    skipped=$((skipped + 1))
    printf '%-7s %s: %s\n' skipped "$1" "$2"
}

# For a tool that a developer may lack, but that CI must have.
skip_outside_ci() {
    [[ ${CI:-} ]] || { skip "$@" && return; }
    echo "CI may not skip this: $2"
    check "$1" false
}

finish() {
    ((failed == 0)) || printf 'failed: %s\n' "${failed_names[@]}"
    echo "$passed passed, $failed failed, $skipped skipped"
    ((failed == 0))
}
