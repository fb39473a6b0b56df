# shellcheck shell=bash
# What the stages faults, soak and coverage share. tests/faults/suite.h explains the variables.

# run_faults LAUNCHER PROGRAM JOB...: each job is a line of arguments. Adds up what they counted.
run_faults() {
    local launcher=$1 program=$2 log status=0
    shift 2
    log=$(dirname "$program")/../faults.log
    say "running $# jobs, with their output in $log"
    # The jobs mostly wait, so more go at once than there are cores. Not into a pipe: under Wine,
    # what is left of a killed process can keep one open.
    : >"$log"
    printf '%s\n' "$@" | xargs -L 1 -P "$((JOBS * 2))" "$launcher" "$program" >>"$log" 2>&1 ||
        status=$?
    sed -i 's/\r$//' "$log"
    grep -v '^  count: ' "$log"
    say "counts, with CUSHARE_FAULTS_SEED=${CUSHARE_FAULTS_SEED:-1}"
    awk '$1 == "count:" { count = $2; $1 = $2 = ""; sum[$0] += count }
         END { for (what in sum) printf "%8d%s\n", sum[what], what }' "$log" | sort -k 2
    ((status == 0)) || die "some cases failed; see $log"
}

# run_all_faults DIR [CASE-PREFIX...]: builds the program there, and runs it on every setup.
run_all_faults() {
    local dir=$1 setup jobs=()
    shift
    build "$dir" faults
    for setup in $("$dir/bin/faults" --list "$@" | awk '!seen[$2]++ { print $2 }'); do
        jobs+=("--setup $setup${*:+ $*}")
    done
    run_faults env "$dir/bin/faults" "${jobs[@]}"
}

# Wine starts a process slowly, so it gets one setup of each kind.
run_faults_under_wine() {
    local dir=$BUILD_ROOT/windows
    # shellcheck source=scripts/stages/windows-toolchain.sh
    source scripts/stages/windows-toolchain.sh
    windows_toolchain
    configure "$dir" "${WINDOWS_CMAKE[@]}"
    build "$dir" faults
    windows_wine
    run_faults wine "$dir/bin/faults.exe" \
        "--setup host hostile/ limit/s limit/d threads/" \
        "--setup host sweep/system sweep/deaths sweep/stops random/kills random/stops" \
        "--setup vmm sweep/system random/kills" \
        "--setup staged sweep/driver random/kills threads/"
}
