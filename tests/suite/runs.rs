//! One program under the stand-in sanitizer: every way in which it can end, and what must never be
//! called clean.

use crate::kit::with_stand_ins;
use crate::processes::{is_alive, signalled};
use crate::support::{Outcome, Sandbox};

fn exec(sandbox: &Sandbox, options: &str, script: &str) -> Outcome {
    sandbox
        .write("script", format!("#!/bin/bash\n{script}\n"))
        .json(&format!("exec {options} -- ./script"))
}

#[test]
fn one_bug_is_one_finding_and_its_aftermath_is_set_aside() {
    let sandbox = with_stand_ins();
    let outcome = exec(&sandbox, "", "did oob-write")
        .exits(1)
        .says("not used: racecheck, initcheck, synccheck");
    assert_eq!(outcome.findings(), [("invalid-write", "zoo.cu", 18)]);
    assert_eq!(outcome.list("findings")[0]["count"], 4);
    assert_eq!(outcome.list("set_aside").len(), 3);
    let log = outcome.list("runs")[0]["log"].as_str().unwrap();
    assert!(
        std::fs::read_to_string(log)
            .unwrap()
            .contains("ERROR SUMMARY")
    );
}

const MIMICS_A_RECORD: &str = "\
did clean
cat
echo '========= Invalid __global__ read of size 4 bytes'
test $PYTORCH_NO_CUDA_MEMORY_CACHING = 1";

#[test]
fn the_program_keeps_its_streams_and_cannot_fake_a_log() {
    let sandbox = with_stand_ins();
    exec(&sandbox, "", MIMICS_A_RECORD).exits(0);
    let piped = sandbox.ok("echo through | cargo-cudacheck exec ./script");
    assert!(piped.stdout.starts_with("through\n"));
    exec(&sandbox, "", "echo '========= ERROR SUMMARY: 0 errors'").exits(3);
}

#[test]
fn the_ways_to_end_before_cuda_are_told_apart() {
    let sandbox = with_stand_ins();
    assert_eq!(
        exec(&sandbox, "", "true")
            .exits(3)
            .names("nothing-checked")
            .runs(),
        [("script", "no-cuda")]
    );
    exec(&sandbox, "", "echo last words >&2; kill -ABRT $$")
        .exits(3)
        .names("exited-before-cuda")
        .says("SIGABRT")
        .says("output: last words");
    exec(&sandbox, "", "exit 9")
        .exits(3)
        .says("exited with code 9 before its first CUDA call");
    sandbox.ok("echo 'int f;' | cc -shared -xc - -o libgone.so");
    sandbox.ok("echo 'extern int f; int main() { return f; }' | cc -xc - -L. -lgone -o needy");
    sandbox
        .json("exec ./needy")
        .exits(3)
        .says("the shared library libgone.so was not found");
    let failed = exec(&sandbox, "", "did clean; exit 3").exits(1);
    assert_eq!(failed.runs(), [("script", "failed")]);
    assert_eq!(failed.list("runs")[0]["exit_code"], 3);
    sandbox.json("exec ./absent").exits(2);
}

#[test]
fn records_past_the_print_limit_are_not_taken_to_be_harmless() {
    let sandbox = with_stand_ins();
    let noise = exec(&sandbox, "", "did bad-device").exits(1);
    sandbox.ok(&format!(
        "cargo-cudacheck waive {} --reason 'it probes'",
        noise.fingerprint()
    ));
    exec(&sandbox, "", "did bad-device 1500")
        .exits(0)
        .says("set aside: 1,500 records, waived: it probes");
    assert_eq!(
        exec(&sandbox, "", "did bad-device 1500; did oob-write")
            .exits(1)
            .findings(),
        [("invalid-write", "zoo.cu", 18)]
    );
    exec(
        &sandbox,
        "--sanitizer-arg --print-limit=10",
        "did bad-device 20; did oob-write",
    )
    .exits(3)
    .names("log-incomplete");
    exec(&sandbox, "--strict", "did bad-device").exits(1);
    assert_eq!(
        exec(&sandbox, "", "did clean")
            .exits(0)
            .diagnostic("unused-waiver")["line"],
        1
    );
}

/// Runs a clean program that prints the flags which the sanitizer was given.
#[track_caller]
fn flags(sandbox: &Sandbox, options: &str) -> Outcome {
    exec(sandbox, options, "did clean; echo $STAND_IN_FLAGS >&2").exits(0)
}

#[test]
fn flags_follow_the_options_and_the_version() {
    let mut sandbox = with_stand_ins();
    flags(&sandbox, "")
        .says("--destroy-on-device-error kernel --padding 256 --leak-check full")
        .says("--target-processes all");
    let without_leaks = flags(&sandbox, "--no-leak-check");
    assert!(!without_leaks.stderr.contains("--leak-check"));
    let all = flags(&sandbox, "--tool ALL").says("--racecheck-num-workers");
    assert_eq!(all.runs().len(), 4);
    sandbox.write("known.xml", "");
    flags(&sandbox, "--suppressions known.xml").says("/known.xml");
    exec(&sandbox, "--sanitizer-arg=--log-file=x", "true").exits(2);
    sandbox.set("STAND_IN_LACKS", "--padding");
    flags(&sandbox, "").names("check-not-run");
}

#[test]
fn padding_is_given_up_if_memory_runs_out() {
    let script = "case $STAND_IN_FLAGS in *--padding*) did out-of-memory; exit 1;; esac; did clean";
    exec(&with_stand_ins(), "", script)
        .exits(0)
        .names("padding-off");
}

#[test]
fn a_memory_pool_makes_a_clean_run_weak() {
    let sandbox = with_stand_ins();
    sandbox.ok("echo 'int f;' | cc -shared -xc - -o librmm.so");
    exec(&sandbox, "", "LD_PRELOAD=$PWD/librmm.so did clean")
        .exits(0)
        .names("memory-pool")
        .says("RMM");
}

/// It hits a bug, starts a process outside its own process group, and then hangs.
const HANGS: &str = "\
did oob-write
setsid sleep 600 &
echo $! > daemon
sleep 0.5
touch ready
sleep 600";

/// Checks that the finding of [`HANGS`] was kept, and that its daemon is gone or a zombie.
#[track_caller]
fn assert_ended(sandbox: &Sandbox, outcome: Outcome) {
    assert_eq!(
        outcome.exits(1).findings(),
        [("invalid-write", "zoo.cu", 18)]
    );
    assert!(!is_alive(sandbox, "daemon"));
}

#[test]
fn a_time_out_ends_the_tree_and_keeps_the_findings() {
    let sandbox = with_stand_ins();
    assert_ended(
        &sandbox,
        exec(&sandbox, "--timeout 4", HANGS).says("timed out"),
    );
    assert_eq!(
        exec(&sandbox, "--timeout 1", "did clean; sleep 600")
            .exits(3)
            .runs(),
        [("script", "timeout")]
    );
}

#[test]
fn so_does_a_signal() {
    for signal in ["INT", "TERM"] {
        let sandbox = with_stand_ins();
        sandbox.write("script", format!("#!/bin/bash\n{HANGS}\n"));
        let arguments = "exec --timeout 100 ./script";
        let outcome = signalled(&sandbox, arguments, signal, || {
            sandbox.path("ready").exists()
        });
        assert_ended(&sandbox, outcome.names("interrupted"));
    }
}

/// Its pattern makes us search all of the test's 600 MB of output.
const LOUD_TEST: &str = r#"
add_test(NAME loud COMMAND sh -c "did clean && head -c 600M /dev/zero && echo done && false")
set_tests_properties(loud PROPERTIES SKIP_REGULAR_EXPRESSION never)"#;

#[test]
fn endless_output_does_not_grow_our_memory() {
    let sandbox = with_stand_ins();
    sandbox.cmake("NONE", LOUD_TEST);
    let capped = sandbox.sh("ulimit -d 300000; cargo-cudacheck --format json");
    assert_eq!(capped.exits(1).runs(), [("loud", "failed")]);
}

/// A stand-in for `mpiexec -n SIZE`. It starts the ranks one after another, and leaves out the one
/// that `$LOST` names.
pub const MPIEXEC: &str = r#"#!/bin/bash
size=$2
shift 2
for ((rank = 0; rank < size; rank++)); do
    [ $rank = "$LOST" ] || OMPI_COMM_WORLD_RANK=$rank OMPI_COMM_WORLD_SIZE=$size "$@"
done
true
"#;

#[test]
fn each_rank_has_its_own_log() {
    let sandbox = with_stand_ins();
    sandbox.write("../bin/mpiexec", MPIEXEC);
    let all = exec(&sandbox, "--launcher 'mpiexec -n 3'", "did oob-write")
        .exits(1)
        .says("on rank 0, 1, 2");
    assert_eq!(all.findings().len(), 1);
    assert_eq!(all.list("findings")[0]["count"], 12);
    exec(
        &sandbox,
        "--launcher 'mpiexec -n 3'",
        "[ $OMPI_COMM_WORLD_RANK = 1 ] || did clean",
    )
    .exits(0);
    sandbox
        .cmake(
            "NONE",
            "add_test(NAME parallel COMMAND mpiexec -n 2 did clean)",
        )
        .json("")
        .exits(0);
    sandbox
        .sh("LOST=1 cargo-cudacheck --format json")
        .exits(3)
        .says("rank 1 left no log");
}

/// Runs a clean program with one of the sanitizer's own variables set.
fn with_variable(sandbox: &Sandbox, options: &str, setting: &str) -> Outcome {
    exec(
        sandbox,
        options,
        &format!("NV_COMPUTE_SANITIZER_{setting} did clean"),
    )
}

#[test]
fn a_variable_that_turns_the_tool_off_is_never_clean() {
    let sandbox = with_stand_ins();
    let off = with_variable(&sandbox, "", "BINARY_PATCHING=0")
        .exits(3)
        .names("sanitizer-unproven")
        .says("BINARY_PATCHING=0 turns memcheck off");
    assert_eq!(off.runs(), [("script", "not-checked")]);
    with_variable(&sandbox, "", "BINARY_PATCHING=1").exits(0);
    with_variable(&sandbox, "", "MAX_RACECHECK_HAZARDS=0").exits(0);
    with_variable(&sandbox, "--tool racecheck", "MAX_RACECHECK_HAZARDS=0").exits(3);
    with_variable(
        &sandbox,
        "--tool racecheck",
        "MAX_RACECHECK_HAZARDS=20000000",
    )
    .exits(0);
    // The sanitizer was proven without the variable, and that proof must not cover this run.
    sandbox
        .sh("NV_COMPUTE_SANITIZER_BINARY_PATCHING=0 cargo-cudacheck exec did clean")
        .exits(3);
}

#[test]
fn what_the_sanitizer_leaves_out_is_named() {
    let sandbox = with_stand_ins();
    for filter in [
        "--kernel-name=kns=typo",
        "--launch-skip=9",
        "--target-processes-filter=other",
    ] {
        exec(&sandbox, &format!("--sanitizer-arg={filter}"), "did clean")
            .exits(0)
            .names("check-not-run");
    }
    assert!(
        exec(&sandbox, "--sanitizer-arg=--launch-timeout=9", "did clean")
            .exits(0)
            .list("diagnostics")
            .is_empty()
    );
    exec(&sandbox, "--sanitizer-arg=--quiet", "did clean")
        .exits(2)
        .says("summary");
    sandbox.ok("echo 'int f;' | cc -shared -xc - -o libnvoptix.so.1");
    let uses_optix = "LD_PRELOAD=$PWD/libnvoptix.so.1 did clean";
    exec(&sandbox, "--tool initcheck", uses_optix)
        .exits(0)
        .says("did not check the launches of OptiX");
    let under_memcheck = exec(&sandbox, "", uses_optix).exits(0);
    assert!(under_memcheck.list("diagnostics").is_empty());
}
