#!/usr/bin/env bash
# Everything that needs a GPU: benchmarks/gpu.sh [STEP...] [-- options for the scripts]
#
#   targets     the goals for an H100, up to Isomap of a million points, within 10 minutes
#   kernels     each kernel, devices, streams, PyTorch, out of memory, 64-bit offsets
#   tests       the whole suite, with the GPU demanded
#   agreement   the four estimators against NumPy, on Fashion-MNIST (needs --fashion FOLDER)
#   memcheck    the kernels under compute-sanitizer
#   racecheck   likewise; it watches shared memory only
#   float32     the benchmark beside floors and peers
#   float64     likewise
#   large64     Isomap of a million points in float64
#   crossover   the size from which host input gains
#
# With no step it runs them all, and goes on after a failure. PYTHON names the interpreter, and
# OUT a folder for one log a step. To try the benchmarks out with no GPU:
#
#   tests/emulator/run benchmarks/gpu.sh targets float32 crossover -- --tiny
set -uo pipefail
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python}
export GPUDR_REQUIRE_GPU=1 PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}

steps=()
while (($#)) && [[ $1 != -- ]]; do
    steps+=("$1")
    shift
done
options=("${@:2}")
((${#steps[@]})) ||
    steps=(targets kernels tests agreement memcheck racecheck float32 float64 large64 crossover)

sanitize() {
    # Without CuPy's pool, an overrun cannot land in a neighbouring array and pass unseen.
    # API errors are left out because CUDA's libraries provoke and handle some themselves.
    compute-sanitizer --tool "$1" --error-exitcode 1 --report-api-errors no \
        --kernel-name kns=_gpu "$python" -c '
import sys, cupy, pytest
cupy.cuda.set_allocator(None)
sys.exit(pytest.main(sys.argv[1:]))' -q tests/gpu/test_*_kernel*.py
}

benchmark() {
    "$python" benchmarks/gpu.py "$@" "${options[@]}"
}

run() {
    case $1 in
        targets) timeout --foreground 590 "$python" benchmarks/gpu.py --targets "${options[@]}" ;;
        kernels) "$python" -m pytest -q tests/gpu ;;
        tests) "$python" -m pytest -q -n 4 ;;
        agreement) "$python" benchmarks/agreement.py "${options[@]}" ;;
        memcheck | racecheck) sanitize "$1" ;;
        float32 | float64) benchmark --dtype "$1" ;;
        large64) benchmark --targets --only once --dtype float64 ;;
        crossover) benchmark --crossover ;;
        *) echo "There is no step '$1'. The top of $0 lists them." && return 2 ;;
    esac
}

failed=()
for step in "${steps[@]}"; do
    echo "==== $step"
    log=/dev/null
    [[ -z ${OUT:-} ]] || { mkdir -p "$OUT" && log=$OUT/$step.log; }
    run "$step" 2>&1 | tee "$log" || failed+=("$step")
done
((${#failed[@]} == 0)) || { echo "Failed: ${failed[*]}" && exit 1; }
