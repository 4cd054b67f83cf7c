//! `--tool guard` with the real hook, on the stand-in driver.

use serde_json::{Value, json};

use crate::kit::{AWAIT_END_OF_INPUT, tool, with_stand_ins};
use crate::support::{Outcome, Sandbox, planted, root};

const MAIN: &str = "tests/projects/guarded/main.c";

/// Returns a sandbox that has the program `guarded`, and a sanitizer.
fn with_sanitizer() -> Sandbox {
    let sandbox = with_stand_ins();
    sandbox.copy("tests/projects/guarded", "");
    sandbox.ok(&format!(
        "cc -g -I '{}' main.c -L ../driver -l:libcuda.so.1 -o guarded",
        tool("python/cuda/include").display()
    ));
    sandbox
}

fn without_sanitizer() -> Sandbox {
    let sandbox = with_sanitizer();
    sandbox.ok("rm ../bin/compute-sanitizer");
    sandbox
}

/// The stand-in driver then writes this recording whenever it is to dump core.
pub fn replay_dump(sandbox: &mut Sandbox, name: &str) {
    let packed = root().join(format!("tests/recordings/dumps/{name}.core.zst"));
    let dump = zstd::decode_all(std::fs::File::open(packed).unwrap()).unwrap();
    sandbox.write("../recorded.core", dump);
    sandbox.set("STAND_IN_DUMP", sandbox.path("../recorded.core"));
}

fn guard(sandbox: &Sandbox, mode: &str) -> Outcome {
    sandbox.json(&format!("exec --tool guard -- ./guarded {mode}"))
}

#[track_caller]
fn only_finding(outcome: Outcome) -> Value {
    let outcome = outcome.exits(1);
    let [finding] = outcome.list("findings") else {
        panic!("there is not just one finding");
    };
    finding.clone()
}

fn allocations(outcome: &Outcome) -> &Value {
    &outcome.list("runs")[0]["allocations"]
}

#[test]
fn clean_needs_no_sanitizer_and_says_what_was_not_seen() {
    let sandbox = without_sanitizer();
    sandbox
        .ok("cargo-cudacheck exec --tool guard -- ./guarded plain")
        .says("Proving")
        .says("guard does not see underruns, overruns that stay within the 16-byte alignment")
        .says("1 of 1 allocation guarded");
    sandbox.json("doctor --tool guard").exits(0);
    sandbox.json("doctor").exits(3).names("sanitizer-not-found");

    let both = sandbox.json("exec --tool guard,memcheck -- ./guarded plain");
    assert_eq!(both.exits(3).statuses(), ["clean", "not-checked"]);
}

#[test]
fn a_guard_that_misses_the_planted_bug_checks_nothing() {
    let mut sandbox = with_sanitizer();
    sandbox.set("STAND_IN_BLIND", "1");
    let outcome = guard(&sandbox, "plain").exits(3).names("guard-unproven");
    assert_eq!(outcome.statuses(), ["not-checked"]);
    sandbox.json("doctor --tool guard").exits(3);
    // Whoever has not asked for the guard is only told.
    let doctor = sandbox.json("doctor").exits(0);
    assert_eq!(doctor.diagnostic("guard-unproven")["severity"], "note");
}

#[test]
fn a_run_that_can_have_lost_a_fault_is_not_clean() {
    let sandbox = without_sanitizer();
    let through = |setting: &str| {
        sandbox.json(&format!(
            "exec --tool guard -- env {setting} ./guarded plain 1024"
        ))
    };
    through("-u LD_AUDIT").exits(3).names("nothing-checked");
    through("-u CUDACHECK_GUARD")
        .exits(3)
        .names("guard-unproven");
    through("CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1")
        .exits(3)
        .names("guard-unproven");
    guard(&sandbox, "abandon").exits(3).names("log-incomplete");

    // The user's own setting is taken out of the environment.
    let line = "CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 cargo-cudacheck exec --tool guard -- ./guarded";
    sandbox.sh(&format!("{line} plain 1024")).exits(1);
}

#[test]
fn a_fault_without_a_line_names_its_kernel_its_launch_and_its_buffer() {
    let sandbox = without_sanitizer();
    for mode in ["plain", "among-others", "abandon"] {
        let finding = only_finding(guard(&sandbox, &format!("{mode} 1001")));
        assert_eq!(finding["kind"], "invalid-access");
        assert_eq!(finding["kernel"], "fill");
        assert_eq!(finding["line"], Value::Null);
        let launch = &finding["launches"][0];
        assert_eq!(launch["line"], planted(MAIN, "launch"));
        assert_eq!(launch["block"], json!([1001, 1, 1]));
        assert_eq!(launch["allocation"]["size"], 4000);
        assert_eq!(launch["allocation"]["line"], planted(MAIN, "allocation"));
    }
    let freed = only_finding(guard(&sandbox, "freed"));
    assert_eq!(freed["cause"], "use-after-free");
    let buffer = &freed["launches"][0]["allocation"];
    assert_eq!(buffer["freed"]["line"], planted(MAIN, "free"));

    let copy = only_finding(guard(&sandbox, "long-copy"));
    assert_eq!(copy["line"], planted(MAIN, "copy"));
    let detail = "it copies 4,100 bytes to a buffer of 4,000 bytes";
    assert_eq!(copy["detail"], detail);
}

#[test]
fn a_dump_gives_the_line_the_thread_and_the_address() {
    let mut sandbox = without_sanitizer();
    replay_dump(&mut sandbox, "called");
    let outcome = guard(&sandbox, "called 2");
    let line = planted("tests/zoo/zoo.cu", "called");
    assert_eq!(outcome.findings(), [("invalid-read", "zoo.cu", line)]);
    let finding = only_finding(outcome);
    assert_eq!(finding["kernel"], "called(int*, int)");
    assert_eq!(finding["function"], "load_called(int const*, int)");
    assert_eq!(finding["cause"], "out-of-bounds");
    assert_eq!(finding["thread"], json!([0, 0, 0]));
    let buffer = &finding["launches"][0]["allocation"];
    assert_eq!(buffer["access_offset"], 16384);
    assert_eq!(buffer["is_guess"], false);

    // The address in the registers explains no fault here, so the thread is not known.
    let unexplained = only_finding(guard(&sandbox, "called-on-another 2"));
    assert_eq!(unexplained["line"], line);
    assert_eq!(unexplained["thread"], Value::Null);

    // This dump is of another kernel than the one that died.
    assert_eq!(
        only_finding(guard(&sandbox, "plain 1001"))["kernel"],
        "fill"
    );
}

#[test]
fn memcheck_gives_the_line_that_a_dump_has_lost() {
    let outcome = guard(&with_sanitizer(), "plain 1001").says("under memcheck");
    assert_eq!(outcome.list("runs").len(), 1);
    let finding = only_finding(outcome);
    assert_eq!(finding["kind"], "invalid-write");
    assert!(finding["line"].is_u64());
}

#[test]
fn a_waived_fault_leaves_the_rest_unchecked() {
    let sandbox = without_sanitizer();
    let fingerprint = guard(&sandbox, "plain 1001").fingerprint().to_owned();
    let waiver = format!("[[waiver]]\nfingerprint = '{fingerprint}'\nreason = 'known'\n");
    sandbox.write("cudacheck.toml", waiver);
    let line = "--config-file cudacheck.toml exec --tool guard -- ./guarded plain 1001";
    sandbox.json(line).exits(3).names("kernel-died");
}

#[test]
fn a_time_out_gives_the_line_on_which_the_kernel_spins() {
    let mut sandbox = without_sanitizer();
    replay_dump(&mut sandbox, "spin");
    let outcome = sandbox.json("exec --tool guard --timeout 2 -- ./guarded spin");
    assert_eq!(outcome.statuses(), ["timeout"]);
    let spins = outcome.exits(3).diagnostic("kernel-spins").clone();
    assert!(spins["file"].as_str().unwrap().ends_with("probe.cu"));
    assert_eq!(spins["line"], 9);
}

#[test]
fn each_kind_of_memory_works_and_shows_an_overrun() {
    let mut sandbox = without_sanitizer();
    sandbox.set("STAND_IN_GPUS", "2");
    for mode in [
        "stream-ordered",
        "pitched",
        "shared",
        "peer",
        "reset",
        "range",
        "relaxed-capture",
    ] {
        let outcome = guard(&sandbox, mode).exits(0);
        assert_eq!(allocations(&outcome)["unguarded"], json!({}), "{mode}");
        let overrun = only_finding(guard(&sandbox, &format!("{mode} 1001")));
        assert_eq!(overrun["kernel"], "fill", "{mode}");
    }
    let freed = only_finding(guard(&sandbox, "freed-in-stream"));
    assert_eq!(freed["cause"], "use-after-free");
}

#[test]
fn addresses_are_reserved_in_few_calls_and_used_again() {
    let mut sandbox = without_sanitizer();
    // That many reservations hold 4,096 small buffers, and a little over a TiB of huge ones.
    for (mode, reservations, buffers) in [
        ("small-in-turn", "17", 20_001),
        ("huge-in-turn", "66", 5_001),
    ] {
        sandbox.set("STAND_IN_RESERVATIONS", reservations);
        let counts = json!({"guarded": buffers, "unguarded": {}});
        assert_eq!(*allocations(&guard(&sandbox, mode).exits(0)), counts);
    }

    // Once no addresses are left, a buffer comes from the driver and is counted.
    sandbox.set("STAND_IN_RESERVATIONS", "1");
    let counts = json!({"guarded": 248, "unguarded": {"no-room": 19_753}});
    assert_eq!(
        *allocations(&guard(&sandbox, "small-in-turn").exits(0)),
        counts
    );
}

#[test]
fn the_last_4096_freed_buffers_stay_unmapped() {
    let finding = only_finding(guard(&without_sanitizer(), "freed-long-ago"));
    assert_eq!(finding["cause"], "use-after-free");
}

#[test]
fn what_cannot_be_guarded_is_passed_through_and_counted() {
    let sandbox = without_sanitizer();
    let managed = guard(&sandbox, "managed")
        .exits(0)
        .says("1 of managed memory");
    let counts = json!({"guarded": 0, "unguarded": {"managed": 1}});
    assert_eq!(*allocations(&managed), counts);

    let captured = guard(&sandbox, "strict-capture").exits(0);
    assert_eq!(allocations(&captured)["unguarded"], json!({"in-graph": 1}));

    // An eighth of the stand-in's memory is 64 pages.
    let many = guard(&sandbox, "many-small").exits(0);
    let counts = json!({"guarded": 64, "unguarded": {"no-room": 17}});
    assert_eq!(*allocations(&many), counts);

    let tight = guard(&sandbox, "tight-fit")
        .exits(0)
        .says("ran out of GPU memory");
    assert_eq!(allocations(&tight)["unguarded"], json!({"no-room": 81}));
}

#[test]
fn a_program_that_needs_the_drivers_alignment_gets_it() {
    let sandbox = without_sanitizer();
    for mode in [
        "needs-alignment",
        "checks-alignment",
        "ignores-refused-texture",
    ] {
        let outcome = guard(&sandbox, mode).exits(0).names("guard-relaxed");
        assert_eq!(outcome.findings(), []);
    }
    let line = "exec --tool guard --guard-alignment 256 -- ./guarded needs-alignment";
    assert!(!sandbox.json(line).exits(0).stderr.contains("Repeating"));
    sandbox
        .sh("cargo-cudacheck exec --guard-alignment 24 -- true")
        .exits(2)
        .says("a power of two");
}

#[test]
fn the_alignment_does_not_excuse_what_goes_wrong_only_once() {
    let sandbox = without_sanitizer();
    guard(&sandbox, "fails-once")
        .exits(3)
        .says("went wrong once and then passed");
    assert_eq!(
        only_finding(guard(&sandbox, "faults-once"))["cause"],
        "misaligned"
    );
}

#[test]
fn buffers_at_the_start_of_their_pages_show_an_underrun() {
    let sandbox = without_sanitizer();
    guard(&sandbox, "underrun").exits(0);
    let line = "exec --tool guard --guard-side start -- ./guarded underrun";
    sandbox.json(line).exits(1);
    sandbox.write(
        "cudacheck.toml",
        "tools = ['guard']\nguard-side = 'Start'\n",
    );
    let line = "--config-file cudacheck.toml exec -- ./guarded underrun";
    sandbox.json(line).exits(1);
}

#[test]
fn each_rank_is_guarded() {
    let mut sandbox = without_sanitizer();
    sandbox.put_on_path(&tool("mpich/bin"));
    let ranks = |line: &str| {
        sandbox.json(&format!(
            "exec --tool guard --launcher 'mpiexec -n 2' -- sh -c '{AWAIT_END_OF_INPUT}; {line}'"
        ))
    };
    assert_eq!(
        allocations(&ranks("./guarded plain").exits(0))["guarded"],
        2
    );
    let finding = only_finding(ranks("./guarded plain 100$PMI_RANK"));
    assert_eq!(finding["ranks"], json!([1]));
}

#[test]
fn shards_of_an_archive_merge_and_plain_ctest_is_guarded() {
    let sandbox = with_stand_ins();
    sandbox.ok("rm ../bin/compute-sanitizer");
    sandbox.copy("tests/projects/traced", "");
    sandbox.copy("tests/stand-ins/cudart.c", "cudart.c");
    sandbox.write("cudacheck.toml", "tools = ['guard']\n");
    sandbox.ok("cargo-cudacheck build --arch sm_90 --archive ../app.zst");
    for shard in 1..=2 {
        sandbox.ok(&format!(
            "cargo-cudacheck test --archive ../app.zst --partition {shard}/2 \
             --output json=../{shard}.json"
        ));
    }
    sandbox
        .ok("cargo-cudacheck merge ../1.json ../2.json")
        .says("4 of 4 allocations guarded")
        .says("3 of 12 kernels ran");

    let graph = sandbox.json("run --archive ../app.zst -- graph 256 1");
    let launches = only_finding(graph)["launches"].clone();
    let node = planted("tests/projects/traced/main.cu", "node");
    let mut launches = launches.as_array().unwrap().iter();
    assert!(launches.any(|launch| launch["line"] == node));

    // These are the words with which the CMake module starts a test.
    let program = sandbox.json("build").artifact("app").to_owned();
    let wrapped = format!("cargo-cudacheck __ctest \"$PWD\" \"$PWD/../b\" one '{program}'");
    sandbox.ok(&format!("mkdir ../b && {wrapped} forward"));
    let failed = sandbox
        .sh(&format!("{wrapped} causes"))
        .says("invalid access");
    assert_ne!(failed.code, 0);
}
