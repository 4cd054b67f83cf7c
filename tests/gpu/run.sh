#!/bin/sh
# Runs the GPU tests. Arguments pick tests by name. `run.sh bench [NAME...]` runs the benchmarks that
# need a GPU instead.
#
# The machine needs no Rust. It needs CUDA, CMake, Ninja, Make and mpirun, and Python with PyTorch,
# Triton, CuPy, Numba, JAX, pytest, pytest-xdist, Meson, scikit-build-core and pybind11.
set -u
CUDACHECK_PACK=$(cd "$(dirname "$0")" && pwd)
export CUDACHECK_PACK PATH="$PATH:/usr/local/cuda/bin"
chmod +x "$CUDACHECK_PACK"/cargo-cudacheck "$CUDACHECK_PACK"/gpu-tests "$CUDACHECK_PACK"/xtask
if [ "${1-}" = bench ]; then
    shift
    exec "$CUDACHECK_PACK/xtask" bench-gpu "$CUDACHECK_PACK" "$@"
fi
log=$(mktemp)
trap 'rm "$log"' EXIT
# A test whose name has `alone_` needs the whole GPU, so those run one by one after the others.
alone=$("$CUDACHECK_PACK/gpu-tests" --list "$@" | sed -n 's/^\(.*alone_.*\): test$/\1/p')
{
    "$CUDACHECK_PACK/gpu-tests" --test-threads=8 --skip alone_ "$@"
    [ -z "$alone" ] || "$CUDACHECK_PACK/gpu-tests" --test-threads=1 --exact $alone
} 2>&1 | tee "$log"
# This fails if a test failed, if a run ended without its result, or if no test ran at all.
awk -v missing_results=$((${#alone} ? 2 : 1)) '
    /^test result/ { passed += $4; failed += $6; missing_results-- }
    END {
        print passed + 0 " passed, " failed + 0 " failed"
        exit failed || missing_results || !passed
    }' "$log"
