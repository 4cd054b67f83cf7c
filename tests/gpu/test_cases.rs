//! The cases of pytest and GoogleTest, with the real driver and sanitizer.

use crate::sandbox;
use crate::support::{Outcome, Sandbox, root, strings};

const BAD_SHAPE: &str = "test_ops.py::test_shape[1008]";

fn case(name: &str) -> Sandbox {
    let mut sandbox = sandbox();
    sandbox.copy(&format!("tests/gpu/cases/{name}"), "");
    sandbox.copy("tests/gpu/cases/case.cmake", "../case.cmake");
    // Whatever plugins the machine has would only slow each start down.
    sandbox.set("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
    sandbox
}

/// Runs the tests of a folder that has nothing to build.
fn test_without_build(sandbox: &Sandbox, options: &str, arguments: &str) -> Outcome {
    let list = "cmake_minimum_required(VERSION 3.24)\nproject(demo NONE)\n";
    sandbox.write("CMakeLists.txt", list);
    sandbox.json(&format!(
        "{options} --test-command 'python3 -m pytest {arguments}'"
    ))
}

fn runs_with<'a>(outcome: &'a Outcome, status: &str) -> Vec<&'a str> {
    let runs = outcome.runs().into_iter().filter(|run| run.1 == status);
    runs.map(|run| run.0.trim_start_matches("pytest::test_ops.py::"))
        .collect()
}

#[track_caller]
fn assert_bad_shape(outcome: &Outcome) {
    assert_eq!(outcome.findings(), [("invalid-read", "ops.py", 5)]);
    let finding = &outcome.list("findings")[0];
    assert_eq!(strings(&finding["cases"]), [BAD_SHAPE]);
    assert_eq!(finding["launches"][0]["file"], "ops.py");
    assert_eq!(finding["launches"][0]["line"], 8);
    assert!(finding["reproduce"].as_str().unwrap().contains(BAD_SHAPE));
}

fn assert_only_bad_shape(options: &str, arguments: &str) {
    let outcome = test_without_build(&case("pytest-wrapper"), options, arguments).exits(1);
    assert_bad_shape(&outcome);
    assert_eq!(runs_with(&outcome, "findings"), ["test_shape[1008]"]);
    assert_eq!(runs_with(&outcome, "clean").len(), 29);
}

#[test]
fn pytest_wrapper() {
    assert_only_bad_shape("", "");
}

#[test]
fn pytest_wrapper_with_xdist() {
    assert_only_bad_shape("", "-p xdist -n 2");
}

#[test]
fn pytest_wrapper_under_guard() {
    assert_only_bad_shape("--tool guard", "");
}

#[test]
fn pytest_wrapper_under_exec() {
    let outcome = case("pytest-wrapper").json("exec -- python3 -m pytest -p xdist -n 2");
    assert_bad_shape(&outcome.exits(1));
}

#[test]
fn pytest_all_skipped() {
    let outcome = test_without_build(&case("pytest-all-skipped"), "", "")
        .exits(3)
        .names("nothing-checked");
    assert_eq!(outcome.statuses(), ["skipped"]);
}

#[test]
fn no_case_is_blamed_for_another() {
    let sandbox = case("pytest-troubles");
    let test = |options: &str| {
        let arguments = format!("--test-command 'python3 -m pytest' {options}");
        sandbox.json(&arguments).exits(1)
    };
    let outcome = test("");
    assert_eq!(
        runs_with(&outcome, "findings"),
        ["test_die", "test_fill[33]", "test_flood", "test_leak"]
    );
    assert_eq!(runs_with(&outcome, "failed"), ["test_crash"]);
    assert_eq!(runs_with(&outcome, "clean").len(), 6);

    let outcome = test("--tool racecheck shift die last");
    assert_eq!(runs_with(&outcome, "findings"), ["test_shift[race]"]);
    assert_eq!(runs_with(&outcome, "not-checked"), ["test_die"]);
    assert_eq!(runs_with(&outcome, "clean").len(), 3);

    let outcome = test("--tool guard fill flood die last");
    assert_eq!(
        runs_with(&outcome, "findings"),
        ["test_die", "test_fill[33]", "test_flood"]
    );
    assert_eq!(runs_with(&outcome, "clean").len(), 3);
    assert_eq!(
        outcome.findings(),
        [("trap", "ops.cu", 11), ("invalid-write", "ops.cu", 2)]
    );
}

#[test]
fn no_case_counts_that_ends_after_the_sanitizer() {
    let mut sandbox = case("pytest-troubles");
    for (trouble, options, status) in [
        ("end_sanitizer", "--tool memcheck", "not-checked"),
        ("end_sanitizer", "--tool racecheck", "not-checked"),
        ("outlast_time_limit", "--timeout 20", "timeout"),
    ] {
        sandbox.set("TROUBLE", trouble);
        let arguments = format!("--test-command 'python3 -m pytest outliving.py' {options}");
        let outcome = sandbox.json(&arguments).exits(1);
        assert_eq!(
            outcome.runs(),
            [
                ("pytest::outliving.py::test_before", "clean"),
                ("pytest::outliving.py::test_defect", "findings"),
                ("pytest::outliving.py::test_trouble", status),
            ]
        );
    }
}

#[test]
fn gtest_one_binary() {
    let mut sandbox = case("gtest-one-binary");
    sandbox.set("GTest_ROOT", root().join("googletest"));
    let outcome = sandbox.json("test").exits(1);
    assert_eq!(outcome.findings(), [("invalid-write", "main.cu", 4)]);
    let finding = &outcome.list("findings")[0];
    assert_eq!(strings(&finding["cases"]), ["Sizes/Fill.Works/8"]);

    let alone = sandbox.sh(finding["reproduce"].as_str().unwrap());
    alone.exits(1).says("in the case `Sizes/Fill.Works/8`");

    let guarded = sandbox
        .json("test --tool guard --guard-alignment 4")
        .exits(1);
    assert_eq!(guarded.findings(), [("invalid-write", "main.cu", 4)]);
    assert_eq!(guarded.list("findings")[0]["cases"], finding["cases"]);
}
