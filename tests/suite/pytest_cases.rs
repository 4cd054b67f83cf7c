//! The cases of the real pytest and pytest-xdist, on the stand-in driver and runtime.

use std::sync::LazyLock;

use crate::cpp_cases::{cases, launches_of, project, reproduce};
use crate::guard::replay_dump;
use crate::runs::MPIEXEC;
use crate::support::{Outcome, Sandbox, root, strings};
use crate::test_command::with_python;

/// The start of each file of tests.
const HEADER: &str = r#"import ctypes, os, subprocess, sys, pytest
ops = ctypes.CDLL("libops.so")
"#;

const SIZES: &str = r#"
@pytest.mark.parametrize("threads", [8, 16, 33, 32, 4, 2])
def test_fill(threads):
    ops.launch_fill(threads)
"#;
const BAD_SIZE: &str = "test_ops.py::test_fill[33]";

/// Returns a sandbox with these tests, and with the library built once for all and packed as
/// `../ops.zst`. The archive's own folder has no tests, so pytest is pointed at ours.
fn with_tests(tests: &str) -> Sandbox {
    static BUILT: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
        let sandbox = project(with_python());
        let built = sandbox.json("build --arch sm_90 --test-command pytest --archive ../ops.zst");
        let library = built.exits(0).artifact("ops").to_owned();
        [sandbox.path("../ops.zst"), library.into()].map(|file| std::fs::read(file).unwrap())
    });
    let mut sandbox = with_python();
    sandbox.write("../ops.zst", &BUILT[0]);
    sandbox.write("../driver/libops.so", &BUILT[1]);
    sandbox.write("test_ops.py", format!("{HEADER}{tests}"));
    let dir = sandbox.dir.display().to_string();
    sandbox.set("PYTEST_ADDOPTS", format!("--rootdir {dir} {dir}"));
    sandbox
}

/// Returns a sandbox in which pytest is started in the folder of the tests.
pub fn for_exec(tests: &str) -> Sandbox {
    let mut sandbox = with_tests(tests);
    sandbox.set("PYTEST_ADDOPTS", "");
    sandbox
}

fn test(sandbox: &Sandbox, arguments: &str) -> Outcome {
    sandbox.json(&format!("test --archive ../ops.zst {arguments}"))
}

/// Returns `CASE STATUS` for each run, in the report's order.
fn rows(outcome: &Outcome) -> Vec<String> {
    let row = |run: &serde_json::Value| {
        let name = run["name"].as_str().unwrap();
        let case = name.trim_start_matches("pytest::test_ops.py::test_");
        format!("{case} {}", run["status"].as_str().unwrap())
    };
    outcome.list("runs").iter().map(row).collect()
}

fn restarts(outcome: &Outcome) -> usize {
    outcome.stderr.matches("Restarting").count()
}

#[test]
fn each_case_is_a_run_of_one_process_with_its_own_status_and_kernels() {
    let others = r#"
def test_fails(): ops.launch_idle(); assert 1 == 2
def test_skips(): pytest.skip("needs two GPUs")
@pytest.mark.xfail(reason="rounding")
def test_expected(): assert 0
def test_host(): pass
@pytest.fixture
def buffer(): ops.launch_idle()
def test_fixture(buffer): pass
"#;
    let sandbox = with_tests(&format!("{SIZES}{others}"));
    sandbox.write(
        "test_more.py",
        "import pytest\npytest.importorskip('absent')",
    );
    let outcome = test(&sandbox, "--output junit=../junit.xml").exits(1);
    assert_eq!(
        rows(&outcome).join(", "),
        "pytest::test_more.py skipped, fill[8] clean, fill[16] clean, fill[33] findings, \
         fill[32] clean, fill[4] clean, fill[2] clean, fails failed, skips skipped, \
         expected skipped, host no-kernel, fixture clean"
    );
    assert_eq!(restarts(&outcome), 0);
    let runs = outcome.list("runs");
    assert_eq!(runs[7]["reason"], "it failed with `assert 1 == 2`");
    assert_eq!(runs[8]["reason"], "needs two GPUs");
    assert_eq!(runs[9]["reason"], "it failed as expected (xfail): rounding");
    assert_eq!(cases(&outcome), [[BAD_SIZE]]);
    assert_eq!(launches_of(&outcome, "fill"), 6);
    assert_eq!(
        strings(&outcome.list("kernels")[5]["runs"]),
        ["fails", "fixture"].map(|case| format!("pytest::test_ops.py::test_{case}"))
    );
    let junit = sandbox.read("../junit.xml");
    assert_eq!(junit.matches("<testcase ").count(), 12);
    assert_eq!(junit.matches("<failure ").count(), 2);

    let alone = reproduce(&sandbox, &outcome.list("findings")[0]);
    assert_eq!(rows(&alone), ["fill[33] findings"]);
    let left = sandbox.ok("find . -name '*cudacheck*'");
    assert_eq!(left.stdout, "");
}

#[test]
fn filters_arguments_and_shards_pick_cases() {
    let sandbox = with_tests(SIZES);
    let picked = test(&sandbox, "'fill[16]' 'fill[3' -- -k 'not 33'").exits(0);
    assert_eq!(rows(&picked), ["fill[16] clean", "fill[32] clean"]);
    test(&sandbox, "absent").exits(3).names("nothing-checked");

    for shard in 1..=2 {
        let options = format!("--partition {shard}/2 --output json=../{shard}.json");
        assert_eq!(test(&sandbox, &options).runs().len(), 3);
    }
    let merged = sandbox.json("merge ../1.json ../2.json").exits(1);
    assert_eq!(merged.runs().len(), 6);
    assert_eq!(cases(&merged), [[BAD_SIZE]]);
    assert_eq!(launches_of(&merged, "fill"), 6);
}

#[test]
fn what_pytest_does_not_run_is_not_clean() {
    let sandbox = with_tests("");
    test(&sandbox, "").exits(3).says("has no tests");
    let write = |tests: &str| sandbox.write("test_ops.py", format!("{HEADER}{tests}"));

    write("ops.launch_idle()\n@pytest.mark.skip\ndef test_a(): pass");
    test(&sandbox, "").exits(3).says("every test was skipped");

    write("def test_a(): assert 0\ndef test_b(): ops.launch_idle()");
    let stopped = test(&sandbox, "-- -x").exits(1);
    assert_eq!(rows(&stopped), ["a failed", "b not-checked"]);

    write("@pytest.mark.parametrize('n', [os.getpid()])\ndef test_a(n): ops.launch_idle()");
    test(&sandbox, "").exits(3).says("no longer has cases");

    write("def test_a(): ops.launch_idle()");
    sandbox.write("test_broken.py", "import absent");
    test(&sandbox, "").exits(3).says("No module named 'absent'");
    let continued = test(&sandbox, "-- --continue-on-collection-errors").exits(1);
    assert_eq!(rows(&continued), ["a clean", "pytest failed"]);
}

#[test]
fn what_happens_outside_of_the_cases_is_a_run_of_its_own() {
    let tests = "ops.launch_fill(int(os.environ['THREADS']))\ndef test_a(): pass\n\
                 def test_b(): import atexit; atexit.register(os._exit, int(os.environ['CODE']))";
    let mut sandbox = with_tests(tests);
    for (threads, code, status) in [(32, 0, "clean"), (33, 0, "findings"), (32, 7, "failed")] {
        sandbox.set("THREADS", threads.to_string());
        sandbox.set("CODE", code.to_string());
        let outcome = test(&sandbox, "").exits(i32::from(status != "clean"));
        assert_eq!(
            rows(&outcome),
            ["a no-kernel", "b no-kernel", &format!("pytest {status}")]
        );
        assert!(cases(&outcome).iter().all(Vec::is_empty));
        assert_eq!(launches_of(&outcome, "fill"), 1);
    }
}

/// Runs the case `trouble` between a correct one, and two of which one has a defect.
fn around(trouble: &str, arguments: &str) -> Outcome {
    let tests = format!(
        "def test_before(): ops.launch_fill(32)\ndef test_trouble(): {trouble}\n\
         def test_defect(): ops.launch_fill(33)\ndef test_after(): ops.launch_fill(32)"
    );
    test(&with_tests(&tests), arguments)
}

#[test]
fn the_cases_that_one_keeps_from_being_checked_run_again() {
    for (trouble, tool, status) in [
        ("os.abort()", "memcheck", "failed"),
        ("os._exit(0)", "memcheck", "failed"),
        ("ops.launch_flood(1000)", "memcheck", "findings"),
        ("ops.launch_dies()", "memcheck", "not-checked"),
        ("os.abort()", "guard", "failed"),
        ("ops.launch_flood(17)", "guard", "findings"),
        ("ops.launch_dies(); ops.launch_idle()", "guard", "findings"),
    ] {
        let outcome = around(trouble, &format!("--tool {tool}")).exits(1);
        let trouble = format!("trouble {status}");
        assert_eq!(
            rows(&outcome),
            ["before clean", &trouble, "defect findings", "after clean"]
        );
        // Under guard, the defect ends its process too.
        assert_eq!(restarts(&outcome), if tool == "guard" { 2 } else { 1 });
        assert_eq!(launches_of(&outcome, "fill"), 3);
    }
}

#[test]
fn a_case_that_a_crashed_rank_never_reached_runs_again() {
    let tests = r#"
is_first_rank = os.environ.get("OMPI_COMM_WORLD_RANK") == "0"
def test_before(): ops.launch_fill(32)
def test_crash(): is_first_rank and os.abort()
def test_defect(): ops.launch_fill(33 if is_first_rank else 32)
"#;
    let sandbox = with_tests(tests);
    sandbox.write("../bin/mpiexec", MPIEXEC);
    let outcome = test(&sandbox, "--launcher 'mpiexec -n 2'").exits(1);
    assert_eq!(
        rows(&outcome),
        ["before clean", "crash failed", "defect findings"]
    );
}

#[test]
fn a_case_that_a_hanging_rank_never_reached_is_not_clean() {
    let tests = r#"
if os.environ.get("OMPI_COMM_WORLD_RANK") == "1":
    ops.launch_idle()
    __import__("time").sleep(600)
def test_fill(): ops.launch_fill(32)
"#;
    let sandbox = with_tests(tests);
    sandbox.write("../bin/mpiexec", MPIEXEC);
    let outcome = test(&sandbox, "--launcher 'mpiexec -n 2' --timeout 10").exits(3);
    assert_eq!(rows(&outcome), ["fill not-checked", "pytest timeout"]);
}

#[test]
fn a_crash_is_not_blamed_for_the_flood_before_it() {
    let tests = "def test_flood(): ops.launch_flood(1000)\ndef test_crash(): os.abort()";
    let outcome = test(&with_tests(tests), "").exits(1);
    assert_eq!(rows(&outcome), ["flood findings", "crash failed"]);
    assert!(!outcome.stderr.contains("higher print limit"));
}

#[test]
fn only_the_case_that_hangs_times_out() {
    let arguments = "--timeout 10 --tool memcheck,guard";
    let outcome = around("__import__('time').sleep(600)", arguments).exits(1);
    let expected = [
        "before clean",
        "trouble timeout",
        "defect findings",
        "after clean",
    ];
    assert_eq!(rows(&outcome), expected.repeat(2));
}

/// The real sanitizer's program also runs on without it, and no longer waits for its log.
#[test]
fn no_case_counts_that_ends_after_the_sanitizer() {
    let killed = r#"
    os.remove(os.environ["STAND_IN_PROGRESS"])
    sanitizer = open(f"/proc/{os.getppid()}/stat").read().split()[3]
    command_line = open(f"/proc/{sanitizer}/cmdline")
    os.kill(int(sanitizer), 9)
    with contextlib.suppress(ProcessLookupError):
        while os.pread(command_line.fileno(), 1, 0): pass"#;
    let timed_out = r#"
    watcher = os.getppid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while os.getppid() == watcher: time.sleep(0.01)
    os.remove(os.environ["STAND_IN_PROGRESS"])"#;
    for (trouble, arguments, status) in [
        (killed, "", "not-checked"),
        (timed_out, "--timeout 10", "timeout"),
    ] {
        let trouble = format!("\n    import contextlib, signal, time{trouble}");
        let outcome = around(&trouble, arguments).exits(1);
        let trouble = format!("trouble {status}");
        assert_eq!(
            rows(&outcome),
            ["before clean", &trouble, "defect findings", "after clean"]
        );
    }
}

#[test]
fn a_case_that_hangs_before_any_cuda_call_is_named_too() {
    let tests = "def test_host(): pass\ndef test_hangs(): __import__('time').sleep(600)\n\
                 def test_after(): ops.launch_idle()";
    let outcome = test(&with_tests(tests), "--timeout 8").exits(3);
    assert_eq!(
        rows(&outcome),
        ["host no-kernel", "hangs timeout", "after clean"]
    );
}

#[test]
fn under_guard_a_dump_gives_the_python_line_of_the_launch() {
    let tests = r#"
def test_called():
    cuda = ctypes.CDLL("libcuda.so.1")
    module, kernel, values = (ctypes.c_void_p() for _ in range(3))
    cuda.cuModuleLoad(ctypes.byref(module), b"absent.cubin")
    cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"_Z6calledPii")
    cuda.cuMemAlloc_v2(ctypes.byref(values), 4000)
    parameters = ctypes.pointer(ctypes.pointer(values))
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 2, 1, 1, 0, None, parameters, None)
def test_after(): ops.launch_idle()
"#;
    let mut sandbox = with_tests(tests);
    replay_dump(&mut sandbox, "called");
    let outcome = test(&sandbox, "--tool guard").exits(1);
    assert_eq!(rows(&outcome), ["called findings", "after clean"]);
    assert_eq!(outcome.findings()[0].1, "zoo.cu");
    let launch = &outcome.list("findings")[0]["launches"][0];
    assert!(launch["file"].as_str().unwrap().ends_with("test_ops.py"));
    assert_eq!(launch["line"], 11);
}

#[test]
fn a_waived_fault_under_guard_leaves_only_its_own_case_unchecked() {
    let sandbox = with_tests(SIZES);
    let outcome = test(&sandbox, "--tool guard")
        .exits(1)
        .says("the rest of its case was not checked");
    assert_eq!(cases(&outcome), [[BAD_SIZE]]);
    let alone = reproduce(&sandbox, &outcome.list("findings")[0]);
    assert_eq!(rows(&alone), ["fill[33] findings"]);

    let fingerprint = outcome.fingerprint();
    let waiver = format!("[[waiver]]\nfingerprint = '{fingerprint}'\nreason = 'known'\n");
    sandbox.write("cudacheck.toml", waiver);
    assert_eq!(
        rows(&test(&sandbox, "--tool guard").exits(3)).join(", "),
        "fill[8] clean, fill[16] clean, fill[33] not-checked, fill[32] clean, fill[4] clean, \
         fill[2] clean"
    );
}

#[test]
fn only_the_case_that_needs_it_gets_the_drivers_alignment() {
    let outcome = around("ops.launch_needs_alignment()", "--tool guard")
        .exits(1)
        .says("`pytest::test_ops.py::test_trouble` failed with buffers aligned to 16 bytes");
    assert_eq!(
        rows(&outcome).join(", "),
        "before clean, trouble clean, defect findings, after clean"
    );
}

#[test]
fn a_defect_in_every_case_does_not_start_a_process_for_each() {
    let tests = "@pytest.mark.parametrize('n', range(13))\ndef test_a(n): os.abort()\n\
                 ops.launch_idle()";
    let outcome = test(&with_tests(tests), "").exits(1).says("`--isolate`");
    assert_eq!(restarts(&outcome), 10);
    assert_eq!(
        rows(&outcome)[10..13],
        ["a[10] failed", "a[11] not-checked", "a[12] not-checked"]
    );
}

#[test]
fn a_flood_hides_no_other_defect_of_its_case() {
    let outcome = around("ops.launch_flood(1000); ops.launch_fill(33)", "").exits(1);
    let [trouble, defect] = ["trouble", "defect"].map(|it| format!("test_ops.py::test_{it}"));
    assert_eq!(cases(&outcome), [vec![&trouble], vec![&trouble, &defect]]);
}

#[test]
fn a_leak_is_not_lost_behind_the_fault_or_the_crash_of_another_case() {
    let leak = "def test_leaks(): ops.launch_idle(); ops.leak()";
    for (trouble, status) in [
        ("ops.launch_fill(33)", "findings"),
        ("os.abort()", "failed"),
    ] {
        let sandbox = with_tests(&format!("{leak}\ndef test_trouble(): {trouble}"));
        let outcome = test(&sandbox, "").exits(1);
        assert_eq!(
            rows(&outcome),
            ["leaks findings", &format!("trouble {status}")]
        );
    }
}

#[test]
fn no_case_is_settled_without_a_check_that_its_process_needed() {
    let tests = r#"
def test_ordered():
    ops.launch_idle()
    ops.cudaMallocAsync(ctypes.byref(ctypes.c_void_p()), 4, None)
    print(os.environ["STAND_IN_FLAGS"], file=open(os.path.dirname(__file__) + "/starts", "a"))
def test_crash(): os.abort()
def test_plain(): ops.launch_idle()
"#;
    let sandbox = with_tests(tests);
    let tracked_starts = || -> Vec<bool> {
        let outcome = test(sandbox.write("starts", ""), "--no-leak-check").exits(1);
        assert_eq!(
            rows(&outcome),
            ["ordered clean", "crash failed", "plain clean"]
        );
        let starts = sandbox.read("starts");
        starts
            .lines()
            .map(|it| it.contains("--track-stream"))
            .collect()
    };
    assert_eq!(tracked_starts(), [false, true]);
    assert_eq!(tracked_starts(), [true]);
}

#[test]
fn without_the_hook_no_case_is_clean_beside_a_finding() {
    let tests = "def test_a(): os.system('did oob-write')\ndef test_b(): pass";
    let sandbox = with_tests(tests);
    assert_eq!(
        rows(&test(&sandbox, "").exits(1)),
        ["a not-checked", "b not-checked", "pytest findings"]
    );
    let isolated = test(&sandbox, "--isolate").exits(1);
    assert_eq!(rows(&isolated), ["a findings", "b no-cuda"]);
}

#[test]
fn failed_cases_are_tried_together_without_our_changes() {
    let tests = r#"
open(os.path.dirname(__file__) + "/starts", "a").write(".")
@pytest.fixture(autouse=True)
def launch(): ops.launch_idle()
@pytest.mark.parametrize("n", range(3))
def test_broken(n): assert 0
@pytest.mark.parametrize("n", range(2))
def test_pool(n): assert "PYTORCH_NO_CUDA_MEMORY_CACHING" not in os.environ
def test_fine(): pass
"#;
    let sandbox = with_tests(tests);
    let outcome = test(&sandbox, "").exits(1);
    assert_eq!(
        rows(&outcome).join(", "),
        "broken[0] failed, broken[1] failed, broken[2] failed, pool[0] not-checked, \
         pool[1] not-checked, fine clean"
    );
    outcome
        .names("caused-by-check")
        .says("memory pools turned off");
    // The listing, the check, and the trials with nothing, the hook, the pools and the hook again.
    assert_eq!(sandbox.read("starts").len(), 6);
}

#[test]
fn a_kernel_that_outlasts_its_case_keeps_nothing_waiting_for_ever() {
    let tests = "def test_a(): ops.launch_spins()\ndef test_b(): ops.launch_idle()\n\
                 def test_c(): ctypes.CDLL('libcuda.so.1').end_spinning()";
    let outcome = test(&with_tests(tests), "--timeout 120").exits(0);
    assert_eq!(rows(&outcome), ["a clean", "b clean", "c no-kernel"]);
}

#[test]
fn a_race_belongs_to_its_case_though_nothing_waits_for_it() {
    let tests = "def test_a(): ops.launch_races()\ndef test_b(): ops.launch_idle()";
    let outcome = test(&with_tests(tests), "--tool racecheck").exits(1);
    assert_eq!(rows(&outcome), ["a findings", "b clean"]);
}

#[test]
fn with_a_driver_that_cannot_wait_between_cases_a_late_record_finds_its_case() {
    let tests = "def test_races(): ops.launch_races()\n\
                 def test_waits(): ops.cudaDeviceSynchronize()\n\
                 def test_dies(): ops.launch_dies()\ndef test_after(): ops.launch_fill(32)";
    let sandbox = with_tests(tests);
    sandbox.ok(&format!(
        "cc -shared -fPIC -DcuCtxRecordEvent=absent -o ../driver/libcuda.so.1 '{}'",
        root().join("tests/stand-ins/libcuda.c").display()
    ));
    let raced = test(&sandbox, "--tool racecheck races waits").exits(1);
    assert_eq!(rows(&raced), ["races findings", "waits no-kernel"]);
    let guarded = test(&sandbox, "--tool guard dies after").exits(1);
    assert_eq!(rows(&guarded), ["dies findings", "after clean"]);
}

#[test]
fn with_xdist_each_case_keeps_its_own_findings() {
    let others = r#"
@pytest.mark.xdist_group("crashes")
def test_crash(): os.abort()
@pytest.mark.xdist_group("overruns")
def test_grouped(): ops.launch_flood(17)
"#;
    let sandbox = with_tests(&format!("{SIZES}{others}"));
    for tool in ["memcheck", "guard"] {
        let arguments = format!("--tool {tool} -- -n 2 --dist loadgroup");
        let outcome = test(&sandbox, &arguments).exits(1);
        assert_eq!(
            rows(&outcome).join(", "),
            "fill[8] clean, fill[16] clean, fill[33] findings, fill[32] clean, fill[4] clean, \
             fill[2] clean, crash failed, grouped findings"
        );
        let crash = outcome.list("runs")[6]["reason"].as_str().unwrap();
        assert!(crash.starts_with("it ended "), "{crash}");
        let mut named = cases(&outcome);
        named.sort();
        assert_eq!(named, [[BAD_SIZE], ["test_ops.py::test_grouped"]]);
        assert_eq!(launches_of(&outcome, "fill"), 6);
    }
}

#[test]
fn cases_are_named_wherever_a_command_starts_pytest() {
    let mut sandbox = for_exec(SIZES);
    sandbox.write("Makefile", "test:\n\tPYTHONPATH=. pytest -q test_ops.py\n");
    // We may ourselves have been started by a case.
    sandbox.set("PYTEST_CURRENT_TEST", "test_outer.py::test_tool (call)");
    for command in ["python -m pytest -q test_ops.py", "make test"] {
        let outcome = sandbox.json(&format!("exec -- {command}")).exits(1);
        assert_eq!(cases(&outcome), [[BAD_SIZE]]);
        let alone = reproduce(&sandbox, &outcome.list("findings")[0]);
        assert_eq!(launches_of(&alone, "fill"), 1);
    }
}

#[test]
fn what_a_case_starts_or_hides_is_still_its_own() {
    let tests = r#"
INNER = os.path.join(os.path.dirname(__file__), "inner.py")
def test_child(): subprocess.run([sys.executable, "-m", "pytest", INNER], check=True)
def test_inline(): assert pytest.main(["-o", "python_files=none", INNER]) == 0
def test_cleared():
    from unittest import mock
    with mock.patch.dict(os.environ):
        del os.environ["PYTEST_CURRENT_TEST"]
        ops.launch_fill(33)
def test_after(): ops.launch_fill(32)
@pytest.fixture(autouse=True)
def plain(monkeypatch): monkeypatch.delenv("PYTEST_ADDOPTS")
"#;
    let sandbox = with_tests(tests);
    let inner = format!("{HEADER}def test_inner(): ops.launch_fill(33)");
    sandbox.write("inner.py", inner);
    let outcome = test(&sandbox, "").exits(1);
    assert_eq!(
        rows(&outcome).join(", "),
        "child findings, inline findings, cleared findings, after clean"
    );
}
