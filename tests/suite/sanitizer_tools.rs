//! Each of the sanitizer's four tools finds its own kinds of defect, and no others.

use crate::explain::recording;
use crate::kit::with_stand_ins;

const TOOLS: [&str; 4] = ["memcheck", "racecheck", "initcheck", "synccheck"];

/// Each row is a recording, the one tool that finds its defect, and the finding's kind and line.
const DEFECTS: [(&str, &str, &str, u64); 6] = [
    ("oob-write", "memcheck", "invalid-write", 18),
    ("bad-device", "memcheck", "api-error", 74),
    ("leak", "memcheck", "leak", 58),
    ("race", "racecheck", "race", 40),
    ("uninit", "initcheck", "uninitialized-read", 44),
    ("bad-sync", "synccheck", "barrier", 49),
];

#[test]
fn a_defect_is_a_finding_under_its_own_tool_and_clean_under_the_others() {
    let sandbox = with_stand_ins();
    for (case, owner, kind, line) in DEFECTS {
        for tool in TOOLS {
            let outcome = sandbox.json(&format!("exec --tool {tool} did {case}"));
            if tool == owner {
                assert_eq!(outcome.exits(1).findings(), [(kind, "zoo.cu", line)]);
            } else {
                assert_eq!(outcome.exits(0).runs(), [("did", "clean")]);
            }
        }
    }
}

#[test]
fn all_tools_together_find_each_defect_once() {
    let sandbox = with_stand_ins();
    for (case, owner, kind, line) in DEFECTS {
        let outcome = sandbox
            .json(&format!("exec --tool all did {case}"))
            .exits(1);
        assert_eq!(outcome.findings(), [(kind, "zoo.cu", line)]);
        assert_eq!(outcome.list("runs").len(), TOOLS.len());
        for run in outcome.list("runs") {
            let status = if run["tool"] == owner {
                "findings"
            } else {
                "clean"
            };
            assert_eq!(run["status"], status, "{case} under {}", run["tool"]);
        }
    }
}

#[test]
fn a_leak_is_found_only_while_leaks_are_checked() {
    let sandbox = with_stand_ins();
    sandbox.json("exec did leak").exits(1);
    sandbox.json("exec --no-leak-check did leak").exits(0);
}

/// The other tests are worth only as much as the stand-in is true to the real sanitizer.
#[test]
fn the_stand_in_gives_the_recorded_log_and_exit_code() {
    let sandbox = with_stand_ins();
    // Each row is a recording, the flags it was made with, the program, and the real exit code.
    let cases = [
        ("clean", "", "did clean", 0),
        ("clean-racecheck", "--tool racecheck", "did clean", 0),
        ("clean-initcheck", "--tool initcheck", "did clean", 0),
        ("clean-synccheck", "--tool synccheck", "did clean", 0),
        ("oob-write", "", "did oob-write", 0),
        ("oob-write", "--error-exitcode 86", "did oob-write", 86),
        ("leak", "--leak-check full", "did leak", 0),
        ("race", "--tool racecheck", "did race", 0),
        ("uninit", "--tool initcheck", "did uninit", 0),
        ("bad-sync", "--tool synccheck", "did bad-sync", 0),
        ("exit-3", "--error-exitcode 86", "did clean; exit 3", 3),
        ("then-crash", "", "did then-crash; kill -ABRT $$", 6),
        ("abort-early", "", "kill -ABRT $$", 255),
        ("no-cuda", "", "true", 255),
    ];
    for (case, flags, program, code) in cases {
        sandbox
            .sh(&format!(
                "compute-sanitizer --log-file log {flags} sh -c '{program}'"
            ))
            .exits(code);
        assert_eq!(
            sandbox.read("log"),
            recording(&format!("2025.3/{case}/log.txt"))
        );
    }
}

/// A reader can see a part of even a single write, if that crosses the end of a page.
#[test]
fn the_stand_in_waits_for_the_rest_of_an_event() {
    let sandbox = with_stand_ins();
    let program = r#"
        printf 'clean\noob-' >> "$STAND_IN_EVENTS"
        timeout 60 sh -c 'until [ -s "$STAND_IN_PROGRESS" ]; do sleep 0.01; done'
        did write"#;
    sandbox.write("program", program);
    sandbox.ok("compute-sanitizer --log-file log sh program");
    assert_eq!(sandbox.read("log"), recording("2025.3/oob-write/log.txt"));
}
