//! `--tool guard` with the real driver.

use serde_json::{Value, json};

use crate::python::{CORRECT_PROGRAMS, FAULTY_PROGRAMS, assert_clean, programs};
use crate::support::{Outcome, Sandbox, planted};
use crate::traces::{case, finding_in};
use crate::zoo::{DEFECTS, findings_of, zoo};

/// With this, no line can come from memcheck.
pub const GUARD_ALONE: &str = "--tool guard --sanitizer /bin/false";
/// The driver serves its processes in turn, so more than this only wait for each other.
const MOST_AT_ONCE: usize = 3;

fn guard(sandbox: &Sandbox, command: &str, rest: &str) -> Outcome {
    sandbox.json(&format!("{command} {GUARD_ALONE} {rest}"))
}

fn run_named<'a>(outcome: &'a Outcome, name: &str) -> &'a Value {
    let mut runs = outcome.list("runs").iter();
    runs.find(|run| run["name"] == name).unwrap()
}

/// The modes of the zoo in which the guard finds all that the sanitizer does.
const MODES: &str = "clean|mimic|oob-write|inlined|called|templated|misaligned|shared-oob|\
                     neighbour|use-after-free|flood|assert|children|then-crash";

#[test]
fn each_defect_of_global_memory_has_its_line_without_a_sanitizer() {
    let sandbox = zoo();
    let outcome = guard(&sandbox, "test", &format!("'^({MODES})$'")).exits(1);
    for mode in MODES.split('|') {
        let (_, defects) = DEFECTS.iter().find(|(name, _)| *name == mode).unwrap();
        let expected: Vec<_> = defects
            .iter()
            .map(|(kind, name)| (*kind, "zoo.cu", planted("tests/zoo/zoo.cu", name)))
            .collect();
        assert_eq!(findings_of(&outcome, mode), expected, "{mode}");
    }
    assert_eq!(run_named(&outcome, "clean")["status"], "clean");
    assert_eq!(
        finding_in(&outcome, "use-after-free")["cause"],
        "use-after-free"
    );
    assert_eq!(finding_in(&outcome, "misaligned")["cause"], "misaligned");

    // The first of its two bugs is an overrun, which goes unseen on this side.
    let underrun = guard(&sandbox, "test", "--guard-side start '^two-bugs$'").exits(1);
    let line = planted("tests/zoo/zoo.cu", "two-bugs");
    assert_eq!(underrun.findings(), [("invalid-read", "zoo.cu", line)]);

    for (mode, kind) in [
        ("atomic", "invalid-write"),
        ("cub", "invalid-read"),
        ("trap", "trap"),
    ] {
        let outcome = guard(&sandbox, "run annex", &format!("-- {mode}")).exits(1);
        let line = planted("tests/zoo/annex.cu", mode);
        assert_eq!(outcome.findings(), [(kind, "annex.cu", line)]);
    }
}

#[test]
fn shards_of_an_archive_and_ranks_of_mpi() {
    let mut sandbox = zoo();
    let line = planted("tests/zoo/zoo.cu", "oob-write");
    sandbox.ok("cargo-cudacheck build zoo --archive ../zoo.zst && rm -r *");
    for shard in 1..=2 {
        let options = format!("--partition {shard}/2 --output json=../{shard}.json");
        guard(
            &sandbox,
            "test --archive ../zoo.zst",
            &format!("{options} '^(clean|oob-write)$'"),
        );
    }
    let merged = sandbox.json("merge ../1.json ../2.json").exits(1);
    assert_eq!(
        merged.runs(),
        [("clean", "clean"), ("oob-write", "findings")]
    );
    assert_eq!(merged.findings(), [("invalid-write", "zoo.cu", line)]);

    // One waiver serves both tools.
    let under_memcheck = sandbox.json("test --archive ../zoo.zst '^oob-write$'");
    assert_eq!(under_memcheck.fingerprint(), merged.fingerprint());

    sandbox.set("OMPI_ALLOW_RUN_AS_ROOT", "1");
    sandbox.set("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    let ranks = "run zoo --archive ../zoo.zst --launcher 'mpirun -n 2'";
    let sound = guard(&sandbox, ranks, "-- clean").exits(0);
    assert_eq!(sound.list("runs")[0]["allocations"]["guarded"], 4);
    let faulty = guard(&sandbox, ranks, "-- oob-write").exits(1);
    assert_eq!(faulty.findings(), merged.findings());
}

#[test]
fn graphs_cooperative_launches_copies_and_host_pointers() {
    let outcome = guard(&case("modern"), "test", "").exits(1);
    for (mode, line, cause) in [
        ("graph", 6, "out-of-bounds"),
        ("async_uaf", 6, "use-after-free"),
        ("hostptr", 6, "host-pointer"),
    ] {
        let finding = finding_in(&outcome, mode);
        assert_eq!(
            (&finding["line"], &finding["cause"]),
            (&json!(line), &json!(cause))
        );
    }
    for (mode, line) in [("coop", 11), ("cp_async", 15), ("memcpy", 36)] {
        assert_eq!(finding_in(&outcome, mode)["line"], line, "{mode}");
    }
}

#[test]
fn an_overrun_through_a_tensor_map() {
    let outcome = guard(&case("tma"), "test", "").exits(1);
    assert_eq!(run_named(&outcome, "fine")["status"], "clean");
    let tensor = finding_in(&outcome, "tensor");
    assert_eq!(
        (&tensor["line"], &tensor["cause"]),
        (&json!(8), &json!("out-of-bounds"))
    );
    assert_eq!(tensor["launches"][0]["allocation"]["size"], 2048);
    assert_eq!(
        findings_of(&outcome, "bulk"),
        [("invalid-write", "main.cu", 16)]
    );
}

#[test]
fn each_kind_of_memory_stays_correct_and_shows_an_overrun() {
    let outcome = guard(&case("memory-kinds"), "test", "").exits(1);
    let line = planted("tests/gpu/cases/memory-kinds/main.cu", "overrun");
    for (name, status) in outcome.runs() {
        if name.starts_with("overrun-") {
            assert_eq!(
                findings_of(&outcome, name),
                [("invalid-write", "main.cu", line)]
            );
        } else {
            assert_eq!(status, "clean", "{name}");
        }
    }
    let plain = finding_in(&outcome, "overrun-plain");
    assert_eq!(
        (&plain["thread"][0], &plain["block"][0]),
        (&json!(232), &json!(3))
    );
    assert_eq!(
        finding_in(&outcome, "overrun-freed")["cause"],
        "use-after-free"
    );

    let unguarded = |name| &run_named(&outcome, name)["allocations"]["unguarded"];
    assert_eq!(*unguarded("stream-ordered"), json!({}));
    assert_eq!(*unguarded("own-pool"), json!({"own-pool": 1}));
    assert_eq!(*unguarded("graph"), json!({"in-graph": 2}));
    let diagnostics = outcome.list("diagnostics").iter();
    assert_eq!(
        diagnostics
            .filter(|it| it["code"] == "guard-relaxed")
            .count(),
        2
    );
}

#[test]
fn alone_memory_and_addresses_are_used_again_and_small_buffers_run_out_of_room() {
    let sandbox = case("memory-kinds");
    for mode in ["resets", "contexts", "many-in-turn"] {
        let outcome = guard(&sandbox, "run", &format!("-- {mode}")).exits(0);
        assert_eq!(
            outcome.list("runs")[0]["allocations"]["unguarded"],
            json!({})
        );
    }
    let outcome = guard(&sandbox, "run", "-- many-small").exits(0);
    let allocations = &outcome.list("runs")[0]["allocations"];
    assert_ne!(allocations["guarded"], 0);
    assert!(allocations["unguarded"]["no-room"].is_u64());
}

#[test]
fn make_meson_and_a_single_file() {
    let line = planted("tests/gpu/cases/builds/foo.cu", "");
    let commands = [
        "test --build-system make",
        "test --build-system meson",
        "run foo.cu",
    ];
    side_by_side(&commands, |command| {
        let sandbox = crate::sandbox();
        sandbox.copy("tests/gpu/cases/builds", "");
        let outcome = guard(&sandbox, command, "").exits(1);
        assert_eq!(outcome.findings(), [("invalid-read", "foo.cu", line)]);
    });
}

#[test]
fn alone_a_time_out_has_the_line_on_which_the_kernel_spins() {
    let outcome = guard(&case("slow-kernel"), "test", "--timeout 6").exits(3);
    let spins = outcome.diagnostic("kernel-spins");
    assert_eq!(
        (&spins["file"], &spins["line"]),
        (&json!("main.cu"), &json!(3))
    );
}

#[test]
fn a_fault_inside_cublas_is_shown_at_the_call() {
    let sandbox = case("cublas-small");
    let outcome = guard(&sandbox, "run", "-- bug").exits(1);
    assert_eq!(outcome.findings(), [("invalid-write", "main.cu", 9)]);
    guard(&sandbox, "run", "-- fine").exits(0);
}

/// For programs that spend most of their time in imports or in the compiler.
fn side_by_side<T: Sync>(items: &[T], check: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for share in items.chunks(items.len().div_ceil(MOST_AT_ONCE)) {
            scope.spawn(|| share.iter().for_each(&check));
        }
    });
}

#[test]
fn correct_python_programs_pass() {
    let all = [CORRECT_PROGRAMS, &["many_layers.py"]].concat();
    side_by_side(&all, |program| {
        let outcome = guard(&programs("correct"), "exec", &format!("python3 {program}"));
        if *program == "jax_jit.py" {
            // JAX maps its buffers itself.
            outcome.exits(0).says("that the program mapped itself");
        } else {
            assert_clean(outcome);
        }
    });
}

#[test]
fn faulty_python_programs_give_their_lines() {
    side_by_side(FAULTY_PROGRAMS, |(program, finding)| {
        let outcome = guard(&programs("faulty"), "exec", &format!("python3 {program}"));
        assert_eq!(outcome.exits(1).findings(), [*finding]);
    });
}
