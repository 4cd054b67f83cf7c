//! Measures many short tests, and many short launches, on a GPU.

use std::path::Path;

use anyhow::Result;

use super::{Bench, row};
use crate::shell::{self, write};

/// The numbers of jobs with which a peer is tried.
const JOBS: [usize; 3] = [4, 8, 16];

const SHORT_TESTS: &str = "\
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES native)
project(short CUDA)
include(CTest)
add_executable(zoo zoo.cu)
foreach(index RANGE 1 64)
  add_test(NAME t${index} COMMAND zoo clean)
endforeach()
";

const SHORT_LAUNCHES: &str = "\
__global__ void tick(int* values, int count) { values[threadIdx.x] = count; }
int main() {
    int* values;
    cudaMalloc(&values, 128);
    for (int i = 0; i < 50000; i++) tick<<<1, 32>>>(values, i);
    cudaDeviceSynchronize();
    return cudaFree(values);
}
";

/// The fastest run of a peer.
struct Best {
    jobs: usize,
    seconds: f64,
}

/// Writes a crate with 200 tests that each launch a sound kernel.
pub fn write_rust_tests(dir: &Path) -> Result<()> {
    shell::copy_project("examples/cc-dependency", dir)?;
    let mut tests = String::new();
    for index in 0..200 {
        let body = format!("assert_eq!(blur::blur(&[{index}.0], 0), [{index}.0]);");
        tests += &format!("#[test]\nfn t{index}() {{ {body} }}\n");
    }
    write(dir.join("tests/signals.rs"), tests)
}

/// Times the line of shell that `line` gives for each number of jobs.
fn best(bench: &Bench, line: fn(usize) -> String) -> Result<Best> {
    let mut best = Best {
        jobs: 0,
        seconds: f64::INFINITY,
    };
    for jobs in JOBS {
        let seconds = bench.time(1, &line(jobs))?;
        if seconds < best.seconds {
            best = Best { jobs, seconds };
        }
    }
    Ok(best)
}

fn ctest_memcheck(jobs: usize) -> String {
    format!("ctest --test-dir out -T memcheck -j{jobs}")
}

fn one_sanitizer_for_each_test(jobs: usize) -> String {
    let program = "$(find work -name 'signals-*' -type f)";
    format!("seq 0 199 | xargs -P{jobs} -I% compute-sanitizer {program} --exact t%")
}

pub fn ctest(bench: &Bench, pack: &Path) -> Result<()> {
    std::fs::copy(pack.join("tests/zoo/zoo.cu"), bench.dir.join("zoo.cu"))?;
    write(bench.dir.join("CMakeLists.txt"), SHORT_TESTS)?;
    bench.sh("cmake -B out -G Ninja -DMEMORYCHECK_COMMAND=$(which compute-sanitizer)")?;
    // Both sides build, and ours proves the sanitizer, before anything is timed.
    bench.sh("ninja -C out && cargo-cudacheck -B out '^t1$'")?;

    let ours = bench.time(1, "cargo-cudacheck test -B out")?;
    let best = best(bench, ctest_memcheck)?;
    let one_by_one = bench.time(1, &ctest_memcheck(1))?;
    row(
        "`test`, 64 short CTest tests",
        ours,
        "`ctest -T memcheck`",
        one_by_one,
    );
    let beside = format!("that at its best, `-j{}`", best.jobs);
    row("the same", ours, &beside, best.seconds);
    Ok(())
}

pub fn rust_tests(bench: &Bench, pack: &Path) -> Result<()> {
    let archive = pack.join("archives/rust-tests.tar.zst");
    let line = format!(
        "cargo-cudacheck test --archive '{}' --work-dir work",
        archive.display()
    );
    let ours = bench.time(3, &line)?;
    let best = best(bench, one_sanitizer_for_each_test)?;
    let beside = format!(
        "one sanitizer for each, at its best, {} at a time",
        best.jobs
    );
    row(
        "`test`, 200 short Rust GPU tests",
        ours,
        &beside,
        best.seconds,
    );
    Ok(())
}

/// The hook writes no trace in a program that is not told where to. A command that has left no
/// trace gets a costly check from its next run on, so the shell's process id makes each one new.
pub fn trace(bench: &Bench) -> Result<()> {
    const ROUNDS: usize = 7;
    write(bench.dir.join("ticks.cu"), SHORT_LAUNCHES)?;
    bench
        .sh("nvcc -arch=native -O2 -lineinfo ticks.cu -o ticks && cargo-cudacheck exec ./ticks")?;
    let [traced, untraced] = bench.time_in_turns(
        ROUNDS,
        [
            "cargo-cudacheck exec env RUN=$$ ./ticks",
            "cargo-cudacheck exec env -u CUDACHECK_TRACES RUN=$$ ./ticks",
        ],
    )?;
    row(
        "`exec`, 50,000 short launches",
        traced,
        "the same without the trace",
        untraced,
    );
    Ok(())
}
