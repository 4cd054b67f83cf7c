//! After any change, a used work directory gives what a new one gives.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::kit::{bare, sandbox, tool};
use crate::support::{Outcome, Sandbox};

/// Each library gets its flags by another way, and `globbed` gets its sources from two globs.
const PROJECT: &str = r#"set(CMAKE_CUDA_ARCHITECTURES 80)
file(GLOB sources kernels/*.kernel ../common/*.cu)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CUDA)
add_library(globbed OBJECT a.cu ${sources})
set_property(SOURCE a.cu PROPERTY COMPILE_OPTIONS -lineinfo)

file(STRINGS arch.txt arch)
set(CACHED_ARCH ${arch} CACHE STRING "")
add_library(read OBJECT a.cu)
set_property(TARGET read PROPERTY CUDA_ARCHITECTURES ${arch}-real ${CACHED_ARCH}-virtual)

execute_process(COMMAND sh -c "cat ${CMAKE_SOURCE_DIR}/../name; echo $SUFFIX" OUTPUT_VARIABLE name)
string(STRIP "${name}" name)
add_library(named_${name} OBJECT a.cu)

if(EXISTS ${CMAKE_SOURCE_DIR}/switch)
    add_library(switched OBJECT a.cu)
endif()
include(local.cmake OPTIONAL)"#;

/// Each line of shell turns one thing on or off, which CMake alone does not watch.
const CHANGES: [&str; 8] = [
    "toggle kernels/b.kernel ''",
    "toggle ../common/c.cu ''",
    "toggle switch ''",
    "toggle local.cmake 'add_library(local OBJECT a.cu)'",
    "toggle ../variables/SUFFIX _more",
    "toggle ../variables/NVCC_APPEND_FLAGS -G",
    "if grep -q 86 arch.txt; then echo 89; else echo 86; fi > next && mv next arch.txt",
    "echo x$(cat ../name) > ../name",
];
const TOGGLE: &str = r#"toggle() { if [ -e $1 ]; then rm $1; else echo "$2" > $1; fi; }"#;
const EXPORT: &str =
    "for name in $(ls ../variables); do export $name=$(cat ../variables/$name); done";

/// Returns all that a report says about the project.
fn answer(outcome: &Outcome) -> (i32, Vec<String>, Vec<String>) {
    (outcome.code, outcome.targets(), outcome.blames())
}

/// `CUDACHECK_SEED` picks another order, and `CUDACHECK_ROUNDS` a longer run.
#[test]
fn random_changes_give_what_a_new_work_directory_gives() {
    let number = |name: &str| std::env::var(name).map_or(1, |value| value.parse::<u8>().unwrap());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[number("CUDACHECK_SEED"); 32]);
    let sandbox = sandbox();
    sandbox
        .cmake("CUDA", PROJECT)
        .write("arch.txt", "86")
        .write("../name", "x")
        .ok("mkdir kernels ../common ../variables");
    // A directory to inherit from spares each new work directory the detection of the compiler.
    sandbox.ok("cmake -G Ninja -B ../theirs && sed -i /^CACHED_ARCH/d ../theirs/CMakeCache.txt");
    let run = |command: &str, work_dir: &str| {
        let options = format!("-B ../theirs --work-dir ../{work_dir} --format json");
        answer(&sandbox.sh(&format!("{EXPORT}; cargo-cudacheck {command} {options}")))
    };

    run("build", "used");
    let mut last = run("check", "used");
    let mut changed_answers = 0;
    for _ in 0..number("CUDACHECK_ROUNDS") * 3 {
        let mut pending = Vec::from(CHANGES);
        while !pending.is_empty() {
            let change = pending.swap_remove(random.random_range(0..pending.len()));
            sandbox.ok(&format!("{TOGGLE}; rm -rf ../new; {change}"));
            let expected = run("check", "new");
            assert_eq!(run("check", "used"), expected, "after `{change}`");
            changed_answers += usize::from(expected != last);
            last = expected;
        }
    }
    assert_eq!(run("build", "used"), run("build", "new"));
    assert!(changed_answers >= 2 * CHANGES.len(), "{changed_answers}");
}

/// Returns a sandbox whose toolkit lies behind the link `../cuda`, and a project in which CMake
/// has no compiler to detect.
fn with_custom_command() -> Sandbox {
    const LINES: &str = "\
add_custom_command(OUTPUT a.ptx DEPENDS a.cu COMMAND nvcc -ptx ${CMAKE_SOURCE_DIR}/a.cu -o a.ptx)
add_custom_target(module ALL DEPENDS a.ptx)";
    let mut sandbox = bare();
    sandbox.cmake("NONE", LINES);
    sandbox.ok(&format!("ln -s {} ../cuda", tool("python/cuda").display()));
    sandbox.put_on_path(&sandbox.path("../cuda/bin"));
    sandbox
}

#[test]
fn built_files_follow_the_environment_and_the_toolkit_behind_a_link() {
    let mut sandbox = with_custom_command();
    sandbox.set("NVCC_PREPEND_FLAGS", "-ccbin g++");
    let flagged = "NVCC_APPEND_FLAGS=-lineinfo cargo-cudacheck check --build";
    sandbox.ok(flagged);
    let assert_default_is = |arch: &str| {
        let checked = sandbox.json("check --build").exits(1);
        assert_eq!(checked.targets(), [format!("module missing {arch}")]);
        let built = sandbox.json("build").exits(0);
        assert_eq!(built.targets(), [format!("module full {arch}")]);
    };
    assert_default_is("compute_75");
    sandbox.ok(&format!("ln -sfn {} ../cuda", tool("conda").display()));
    assert_default_is("compute_52");
}

#[test]
fn a_copy_with_its_build_folder_is_judged_by_its_own_sources() {
    let mut sandbox = with_custom_command();
    sandbox.ok("cmake -B build -G 'Unix Makefiles'");
    sandbox.json("build -B build").exits(0);
    // The broken source is older than all that was built, as if it came from a backup.
    sandbox.ok("cp -a . ../copy && echo broken > ../copy/a.cu && touch -d 2001-01-01 ../copy/a.cu");
    sandbox.dir = sandbox.path("../copy");
    sandbox.json("build -B build").exits(2).says("was copied");
    sandbox.ok("rm build/CMakeCache.txt && cmake -B build -G 'Unix Makefiles'");
    sandbox.json("build -B build").exits(4).says("copy/a.cu");
}

#[test]
fn the_users_build_is_not_used_if_cmake_would_change_it() {
    const LINES: &str = r#"file(GLOB sources *.cu)
file(READ value.txt value)
file(WRITE ${CMAKE_BINARY_DIR}/value.h "${value}")
add_library(kernels OBJECT ${sources})
target_compile_options(kernels PRIVATE -lineinfo -include ${CMAKE_BINARY_DIR}/value.h)"#;
    for generator in ["Ninja", "Unix Makefiles"] {
        let sandbox = sandbox();
        sandbox.cmake("CUDA", LINES).write("value.txt", "");
        sandbox.ok(&format!(
            "cmake -B theirs -G '{generator}' && cmake --build theirs"
        ));
        let build = "build -B theirs";
        sandbox.json(build).exits(0).says("Using");
        sandbox.write("value.txt", "#error new value");
        sandbox.json(build).exits(4).says("new value");
        sandbox
            .write("value.txt", "")
            .write("b.cu", "#error new file");
        sandbox.json(build).exits(4).says("new file");
    }
}

#[test]
fn a_header_that_each_configure_writes_anew_causes_no_compile() {
    let sandbox = with_custom_command();
    let writes = "file(WRITE ${CMAKE_BINARY_DIR}/same.h \"\")\nadd_custom_command(";
    sandbox
        .edit("CMakeLists.txt", "add_custom_command(", writes)
        .edit(
            "CMakeLists.txt",
            "a.cu ",
            "a.cu ${CMAKE_BINARY_DIR}/same.h ",
        );
    let first = sandbox.json("build").exits(0);
    let second = sandbox.json("build").exits(0).says("Refreshing");
    assert_eq!(first.report["build_id"], second.report["build_id"]);
}

#[test]
fn an_unchanged_project_is_not_configured_again() {
    let sandbox = sandbox();
    // CMake lists the dependencies of these in another order each time.
    let chain = "cmake_minimum_required(VERSION 3.19)
project(chain C CUDA)
add_library(t0 a.cu)
foreach(index RANGE 1 40)
    math(EXPR former \"${index} - 1\")
    add_library(t${index} b.c)
    target_link_libraries(t${index} t${former})
endforeach()
";
    sandbox
        .write("CMakeLists.txt", chain)
        .write("a.cu", "__global__ void a(int *p) { *p = 1; }")
        .write("b.c", "int b(void) { return 1; }");
    let build = "build --arch sm_90";
    sandbox.json(build).exits(0).says("Configuring");
    let again = sandbox.json(build).exits(0).stderr;
    assert!(!again.contains("Refreshing") && !again.contains("Configuring"));

    sandbox.write("CMakeLists.txt", format!("{chain}file(GLOB all *.cu)"));
    sandbox.json(build).exits(0).says("Configuring");
    let again = sandbox.json(build).exits(0).says("Refreshing").stderr;
    assert!(!again.contains("Configuring"));
}

#[test]
fn a_check_that_failed_on_a_full_disk_is_not_remembered() {
    const COMPILER: &str = r#"#!/bin/sh
case "$*" in *CheckIncludeFile*)
    if [ -e "$(dirname "$0")/full" ]; then echo "a.s: No space left on device"; exit 1; fi
esac
exec cc "$@"
"#;
    let sandbox = with_custom_command();
    let optional = "enable_language(C)
include(CheckIncludeFile)
check_include_file(stdio.h FOUND)
if(NOT FOUND)
    return()
endif()
add_custom_command(";
    sandbox
        .edit("CMakeLists.txt", "add_custom_command(", optional)
        .write("../compiler", COMPILER)
        .write("../full", "");
    let check = "check --build -D CMAKE_C_COMPILER=$PWD/../compiler";
    sandbox.json(check).exits(3).names("machine-failure");
    sandbox.ok("rm ../full");
    sandbox.json(check).exits(1).names("missing-line-info");
}

#[test]
fn a_removed_source_or_target_is_missed() {
    let sandbox = bare();
    sandbox
        .cmake("CXX", "add_executable(app main.cpp)")
        .write("main.cpp", "int main() {}");
    let programs = || sandbox.ok("find build -name app -type f").stdout;
    sandbox.json("check --build");
    assert_ne!(programs(), "");
    sandbox
        .edit("CMakeLists.txt", "(app", "(other")
        .json("check");
    assert_eq!(programs(), "");
    sandbox.ok("rm main.cpp");
    sandbox.json("check").exits(4).says("main.cpp");
}

#[test]
fn a_build_helpers_own_cache_does_not_outlive_its_flags() {
    const CACHING: &str = r#"fn main() {
    println!("cargo:rerun-if-env-changed=ARCH");
    let out = std::env::var("OUT_DIR").unwrap() + "/a.ptx";
    if !std::path::Path::new(&out).exists() {
        let arch = std::env::var("ARCH").unwrap();
        let arguments = ["-arch", &arch, "-ptx", "a.cu", "-o", &out];
        std::process::Command::new("nvcc").args(arguments).status().unwrap();
    }
}"#;
    let mut sandbox = sandbox();
    sandbox.kernel_crate("").write("build.rs", CACHING);
    for arch in ["compute_80", "compute_86"] {
        sandbox.set("ARCH", arch);
        let built = sandbox.json("build").exits(0);
        assert_eq!(built.targets(), [format!("kern full {arch}")]);
    }
}
