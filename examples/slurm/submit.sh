#!/bin/sh
# Checks the tests of an archive as a Slurm job array, then merges the reports.
#
#   cargo cudacheck build --arch sm_90 --archive tests.tar.zst
#   ./submit.sh tests.tar.zst 8 --gpus=1 --time=30
#
# What follows the number of shards goes to sbatch. All nodes must see this folder and find cargo-cudacheck on PATH.
# The exit code is that of `merge`: 3 if a shard left no report.
set -eu

if [ "${1-}" = --shard ]; then
    exec cargo-cudacheck test --archive "$2" --partition "$SLURM_ARRAY_TASK_ID/$3" \
        --work-dir "$4/work" --output "json=$4/shard-$SLURM_ARRAY_TASK_ID.json"
fi

archive=${1:?usage: submit.sh ARCHIVE SHARDS [SBATCH OPTIONS]} shards=${2:?name the number of shards}
shift 2
reports=$(mktemp -d cudacheck-reports.XXXXXX)
# A shard with findings exits 1, and so does sbatch. The merged report judges them all.
sbatch --wait --array "1-$shards" --output "$reports/shard-%a.out" "$@" "$0" --shard "$archive" "$shards" "$reports" || true
cargo-cudacheck merge "$reports"/shard-*.json --output "json=$reports/merged.json"
