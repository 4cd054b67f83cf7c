//! Each test is run by the real `ctest` and by this program, and the two must agree.

use std::collections::BTreeMap;

use regex::Regex;

use crate::kit::{AWAIT_END_OF_INPUT, tool, with_stand_ins};
use crate::support::{Outcome, Sandbox};

/// Whether each test passed, failed, was skipped or was not run, by its name.
type Results = BTreeMap<String, &'static str>;

/// Declares `script_test(NAME SCRIPT PROPERTIES…)`. Each test notes the folder that it ran in.
const PRELUDE: &str = r#"enable_testing()
function(script_test name script)
  file(WRITE ${CMAKE_BINARY_DIR}/${name}.sh
    "did clean\necho ${name} \${PWD#${CMAKE_BINARY_DIR}} >> $ENV{PWD}/places\n${script}\n")
  add_test(NAME ${name} COMMAND sh ${CMAKE_BINARY_DIR}/${name}.sh)
  set_tests_properties(${name} PROPERTIES COST 0 ${ARGN})
endfunction()
"#;

fn project(lines: &str) -> Sandbox {
    let mut sandbox = with_stand_ins();
    // Outside of the sanitizer, nobody reads what a test did.
    sandbox.set("STAND_IN_EVENTS", "/dev/null");
    let prelude = PRELUDE.replace("$ENV{PWD}", sandbox.dir.to_str().unwrap());
    sandbox.cmake("NONE", &(prelude + lines));
    sandbox
}

fn results_of_ctest(outcome: &Outcome) -> Results {
    let line = Regex::new(r"Test +#\d+: (\S+) \.* *\**(\w+)(.*Disabled)?").unwrap();
    let mut results = Results::new();
    for found in line.captures_iter(&outcome.stdout) {
        let result = match &found[2] {
            _ if found.get(3).is_some() => "skipped",
            "Passed" => "passed",
            "Skipped" => "skipped",
            "Not" => "not run",
            _ => "failed",
        };
        results.insert(found[1].to_owned(), result);
    }
    results
}

fn our_results(outcome: &Outcome) -> Results {
    let mut results = Results::new();
    for (name, status) in outcome.runs() {
        let result = match status {
            "clean" | "no-cuda" | "no-kernel" => "passed",
            "skipped" => "skipped",
            "not-checked" => "not run",
            _ => "failed",
        };
        results.insert(name.to_owned(), result);
    }
    results
}

/// Returns the folders that the tests have noted since the last call.
fn take_places(sandbox: &Sandbox) -> String {
    sandbox.ok("touch places; sort places; rm places").stdout
}

/// A test that fails runs once more without our changes, and so notes its folder twice.
fn with_repeats(places: &str, results: &Results) -> String {
    let failed = names_with(results, "failed");
    let lines = places.split_inclusive('\n').map(|line| {
        let name = line.split_whitespace().next().unwrap();
        line.repeat(if failed.contains(&name) { 2 } else { 1 })
    });
    lines.collect()
}

/// Runs a line of shell that ends in `ctest`, and then this program with these arguments.
#[track_caller]
fn assert_agree(sandbox: &Sandbox, ctest: &str, arguments: &str) -> Results {
    let theirs = results_of_ctest(&sandbox.sh(ctest));
    let their_places = take_places(sandbox);
    assert_eq!(our_results(&sandbox.json(arguments)), theirs);
    assert_eq!(take_places(sandbox), with_repeats(&their_places, &theirs));
    theirs
}

const PLAIN_CTEST: &str = "rm -rf out && cmake -B out -G Ninja && cd out && ctest";

fn names_with<'a>(results: &'a Results, wanted: &str) -> Vec<&'a str> {
    let matching = results.iter().filter(|(_, result)| **result == wanted);
    matching.map(|(name, _)| name.as_str()).collect()
}

const PATTERNS: &str = r#"
script_test(no_newline [[printf 'result 42']] PASS_REGULAR_EXPRESSION "42\n")
script_test(crlf [[printf 'ok\r\n']] PASS_REGULAR_EXPRESSION "ok\n")
script_test(latin1 [[printf 'error 5 \265m too large\n']] FAIL_REGULAR_EXPRESSION "error.*large")
script_test(fail_no_newline [[printf FAILED]] FAIL_REGULAR_EXPRESSION "FAILED[^a-z]")
script_test(range [[echo a,b]] PASS_REGULAR_EXPRESSION "a[+--]b")
script_test(end_of_text [[echo done]] PASS_REGULAR_EXPRESSION "done$")
script_test(start_of_text [[printf 'a\nb\n']] PASS_REGULAR_EXPRESSION "^b")
script_test(silent true PASS_REGULAR_EXPRESSION "^$")
script_test(zero_byte [[printf 'a\0ERROR\n']] FAIL_REGULAR_EXPRESSION ERROR)
script_test(order [[echo '<CTestLabel>ERROR</CTestLabel>']] FAIL_REGULAR_EXPRESSION ERROR)
script_test(both_streams [[echo a && echo b >&2]] PASS_REGULAR_EXPRESSION "^a\nb\n$")
script_test(two_bytes [[echo é]] PASS_REGULAR_EXPRESSION "^..\n")
script_test(skips [[printf 'no GPU']] SKIP_REGULAR_EXPRESSION "GPU\n" WILL_FAIL ON)
script_test(crash [[echo ok && kill -SEGV $$]] PASS_REGULAR_EXPRESSION ok WILL_FAIL ON)"#;

#[test]
fn patterns_see_the_same_text() {
    let results = assert_agree(&project(PATTERNS), PLAIN_CTEST, "");
    assert_eq!(results.len(), 14);
    assert_eq!(names_with(&results, "failed").len(), 6);
}

const FOLDERS_AND_FIXTURES: &str = r##"
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/run ${CMAKE_BINARY_DIR}/part/run)
file(WRITE ${CMAKE_BINARY_DIR}/run/data "")
file(COPY program DESTINATION run)
script_test(dot true WORKING_DIRECTORY .)
script_test(needs_data true WORKING_DIRECTORY run REQUIRED_FILES data)
script_test(no_folder true WORKING_DIRECTORY absent)
add_test(NAME relative_program COMMAND ./program "a;b" "" WORKING_DIRECTORY run)
add_subdirectory(part)
script_test(make "mkdir made && cp run/program made/new" FIXTURES_SETUP F)
add_test(NAME made_program COMMAND ${CMAKE_BINARY_DIR}/made/new "a;b" "")
add_test(NAME made_both COMMAND new "a;b" "" WORKING_DIRECTORY made)
add_test(NAME never_made COMMAND made/other)
set_tests_properties(made_program made_both never_made PROPERTIES FIXTURES_REQUIRED F)"##;

#[test]
fn folders_and_programs_that_a_fixture_makes() {
    let mut sandbox = project(FOLDERS_AND_FIXTURES);
    let part = "script_test(in_part true)\nscript_test(from_part true WORKING_DIRECTORY run)";
    sandbox.write("part/CMakeLists.txt", part).write(
        "program",
        "#!/bin/sh\ndid clean\ntest \"$# $1\" = '2 a;b'\n",
    );
    let results = assert_agree(&sandbox, PLAIN_CTEST, "");
    assert_eq!(results.len(), 10);
    assert_eq!(names_with(&results, "not run"), ["never_made", "no_folder"]);
    assert_eq!(names_with(&results, "passed").len(), 8);

    sandbox.put_on_path(&tool("old-cmake/bin"));
    assert_agree(&sandbox, PLAIN_CTEST, "--work-dir ../old");
}

const CUSTOMIZED: &str = r#"
script_test(ignored false)
script_test(prepared "test -f 'made before'")
script_test(variables [[test "$CTEST_INTERACTIVE_DEBUG_MODE $CUSTOM $INCLUDED" = '1 a b']])
file(WRITE ${CMAKE_BINARY_DIR}/included.cmake "set(ENV{INCLUDED} b)")
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${CMAKE_BINARY_DIR}/included.cmake)
configure_file(CTestCustom.cmake CTestCustom.cmake)"#;

const CUSTOM_FILE: &str = r#"
set(CTEST_CUSTOM_TESTS_IGNORE ignored)
set(CTEST_CUSTOM_PRE_TEST "touch first" "mv first \"made before\"")
set(CTEST_CUSTOM_POST_TEST "mv \"made before\" @CMAKE_SOURCE_DIR@/after")
set(ENV{CUSTOM} a)"#;

#[test]
fn the_custom_file_applies_also_in_an_archive() {
    let sandbox = project(CUSTOMIZED);
    sandbox.write("CTestCustom.cmake", CUSTOM_FILE);
    let results = assert_agree(&sandbox, &format!("{PLAIN_CTEST} && rm ../after"), "");
    assert_eq!(names_with(&results, "passed"), ["prepared", "variables"]);
    assert_eq!(results.len(), 2);
    assert!(sandbox.path("after").exists());

    sandbox
        .json("build --allow-unknown --archive ../tests.tar.zst")
        .exits(0);
    let unpacked = sandbox.json("--archive ../tests.tar.zst").exits(0);
    assert_eq!(our_results(&unpacked), results);

    sandbox.edit("CTestCustom.cmake", "touch first", "cat absent");
    let stopped = sandbox.json("").exits(3).names("step-failed");
    assert_eq!(stopped.says("absent").statuses(), ["not-checked"; 2]);
}

const LABELLED: &str = "
script_test(plain true)
script_test(quick true LABELS gpu)
script_test(long true FIXTURES_REQUIRED F)
set_tests_properties(long PROPERTIES LABELS \"gpu;slow\")
script_test(setup true FIXTURES_SETUP F)";

#[test]
fn labels_pick_the_same_tests() {
    let sandbox = project(LABELLED);
    for (theirs, ours, count) in [
        ("-L ^gp", "-L ^gp", 3),
        ("-L gpu -L slow", "-L gpu -L slow", 2),
        ("-L gpu -LE slow", "-L gpu --label-exclude slow", 1),
        (
            "-LE gpu -LE slow",
            "--label-exclude gpu --label-exclude slow",
            3,
        ),
    ] {
        let results = assert_agree(&sandbox, &format!("{PLAIN_CTEST} {theirs}"), ours);
        assert_eq!(results.len(), count, "{ours}");
    }
    sandbox
        .json("-L cpu")
        .exits(3)
        .says("the labels are gpu, slow");
}

const UNDER_MPICH: &str = "
set(rank ${CMAKE_SOURCE_DIR}/rank)
add_test(NAME two_words COMMAND mpiexec -n 2 -genv A 1 sh ${rank})
add_test(NAME one_word COMMAND mpiexec -n 2 -genv A=1 sh ${rank})
add_test(NAME one_word_alone COMMAND mpiexec -n 2 -genv A=1 ${rank})
add_test(NAME elsewhere COMMAND mpiexec -env A 1 -wdir ${CMAKE_SOURCE_DIR} -l -n 2 ./rank)
add_test(NAME two_programs COMMAND mpiexec -genv A=1 -n 1 ${rank} : -n 1 sh ${rank})";

#[test]
fn each_rank_of_mpich_has_a_sanitizer() {
    let mut sandbox = project(UNDER_MPICH);
    sandbox.put_on_path(&tool("mpich/bin"));
    let rank = format!("#!/bin/sh\n{AWAIT_END_OF_INPUT}\ntest \"$A\" = 1 && did $EVENT\n");
    sandbox.write("rank", rank);
    sandbox.set("EVENT", "clean");
    let results = assert_agree(&sandbox, PLAIN_CTEST, "");
    assert_eq!(names_with(&results, "passed").len(), 5);

    let logs = "find build/cudacheck/logs -name '*.events' -size +0 | wc -l";
    assert_eq!(sandbox.ok(logs).stdout.trim(), "10");
    sandbox.set("EVENT", "oob-write");
    let faulty = sandbox.json("one_word_alone").exits(1);
    assert_eq!(
        faulty.list("findings")[0]["ranks"],
        serde_json::json!([0, 1])
    );
}

const PRESETS: &str = r#"{
  "version": 3,
  "configurePresets": [
    {"name": "gpu", "binaryDir": "out", "generator": "Ninja Multi-Config",
     "environment": {"FROM": "configure", "DROPPED": "1"}}
  ],
  "testPresets": [
    {"name": "base", "hidden": true, "configurePreset": "gpu", "configuration": "Release",
     "environment": {"A": "$env{Z}-$env{FROM}", "Z": "base", "DROPPED": null},
     "filter": {"exclude": {"label": "slow"}}, "output": {"outputLogFile": "ctest.log"}},
    {"name": "gpu", "inherits": "base", "environment": {"Z": "${presetName}"}},
    {"name": "labelled", "inherits": "base", "filter": {"include": {"label": "gpu"}}},
    {"name": "bare", "inherits": "gpu", "inheritConfigureEnvironment": false,
     "filter": {"exclude": {"label": "none", "name": "^q", "fixtures": {"any": "F"}}}},
    {"name": "union", "inherits": "base",
     "filter": {"include": {"name": "quick", "useUnion": true, "index": {"start": 1, "end": 1}}}}
  ]
}"#;

const SEES_ITS_PRESET: &str = r#"
script_test(variables [[test "$A $DROPPED $CMAKE_CONFIG_TYPE" = 'gpu-configure  Release']])"#;

#[test]
fn a_test_preset_gives_the_same_tests_and_variables() {
    let sandbox = project(&format!("{LABELLED}{SEES_ITS_PRESET}"));
    sandbox
        .write("CMakePresets.json", PRESETS)
        .ok("cmake --preset gpu");
    for (preset, passed, failed) in [
        ("gpu", 4, 0),
        ("labelled", 1, 0),
        ("bare", 3, 1),
        ("union", 2, 0),
    ] {
        let ctest = format!("ctest --preset {preset}; rm ctest.log");
        let results = assert_agree(&sandbox, &ctest, &format!("--preset {preset}"));
        assert_eq!(names_with(&results, "passed").len(), passed, "{preset}");
        assert_eq!(names_with(&results, "failed").len(), failed, "{preset}");
    }
    assert!(!sandbox.path("ctest.log").exists());
}

#[test]
fn the_default_configuration_of_a_build_with_several_is_tested() {
    let sandbox = project("add_test(NAME t COMMAND sh -c \"did clean; test $<CONFIG> = Release\")");
    sandbox.ok("cmake -B out -G 'Ninja Multi-Config' -DCMAKE_DEFAULT_BUILD_TYPE=Release");
    assert_eq!(sandbox.json("-B out").statuses(), ["clean"]);
    assert_eq!(
        sandbox.json("-B out --build-type Debug").statuses(),
        ["failed"]
    );
}
