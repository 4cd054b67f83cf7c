//! The projects in `examples/`.

use crate::guard::GUARD_ALONE;
use crate::sandbox;
use crate::support::{Sandbox, planted, root, strings};

fn simulation() -> Sandbox {
    let sandbox = sandbox();
    sandbox.copy("examples/simulation", "");
    sandbox
}

fn faulty_line() -> u64 {
    planted("examples/simulation/fluxes/fluxes.cu", "")
}

fn mend(simulation: &Sandbox) {
    simulation.edit("fluxes/fluxes.cu", "y >= 0", "y > 0");
}

#[test]
fn the_simulation_names_its_line_and_is_clean_once_mended() {
    let sandbox = simulation();
    let line = faulty_line();
    sandbox
        .sh("cargo-cudacheck")
        .exits(1)
        .says(&format!("fluxes/fluxes.cu:{line}"))
        .says("inlined into")
        .says("launched from");
    for arguments in ["", "run -- 3", "--device-debug"] {
        let outcome = sandbox.json(arguments).exits(1);
        assert_eq!(outcome.findings(), [("invalid-read", "fluxes.cu", line)]);
    }
    mend(&sandbox);
    sandbox.json("--tool all").exits(0);
}

#[test]
fn the_module_fails_its_target_and_plain_ctest() {
    let sandbox = simulation();
    let place = format!("fluxes/fluxes.cu:{}", faulty_line());
    sandbox.ok("cargo-cudacheck init && cmake -B build -DCUDA_SANITIZE_TESTS=ON");
    let target = sandbox.sh("cmake --build build --target cudacheck");
    assert_ne!(target.says(&place).code, 0);
    sandbox.ok("cmake --build build -j8");
    let ctest = sandbox.sh("ctest --test-dir build --output-on-failure");
    assert_ne!(ctest.says(&place).code, 0);

    mend(&sandbox);
    sandbox.ok("cmake --build build -j8 && ctest --test-dir build");
    sandbox.ok("cmake --build build --target cudacheck");
}

#[test]
fn a_separable_program_for_an_older_gpu_runs_only_if_its_objects_have_ptx() {
    let commands = [
        "check -B build",
        "inspect build/simulate",
        "exec build/simulate",
    ];
    let sandbox = simulation();
    mend(&sandbox);
    sandbox.ok("cmake -B build -DCMAKE_CUDA_FLAGS=-lineinfo && cmake --build build -j8");
    for command in commands {
        sandbox.json(command).exits(0);
    }
    sandbox.edit(
        "CMakeLists.txt",
        "ARCHITECTURES 75",
        "ARCHITECTURES 75-real",
    );
    sandbox.ok("cmake --build build -j8");
    for command in commands {
        sandbox.json(command).exits(1).names("arch-cannot-run");
    }
}

/// The option that names the pack's archive of this crate.
fn archive_option(name: &str) -> String {
    format!("--archive '{}/archives/{name}.tar.zst'", root().display())
}

/// Checks that in the archive of this example only this test hits the bug planted in `source`.
fn assert_archive(name: &str, source: &str, test: &str, kind: &str) {
    let line = planted(&format!("examples/{name}/{source}"), "");
    for options in ["", "--isolate", GUARD_ALONE] {
        let outcome = sandbox()
            .json(&format!("test {} {options}", archive_option(name)))
            .exits(1)
            .says("// planted");
        assert_eq!(
            outcome.findings(),
            [(kind, source.rsplit('/').next().unwrap(), line)]
        );
        assert_eq!(strings(&outcome.list("findings")[0]["runs"]), [test]);
        for (run, status) in outcome.runs() {
            let expected = if run == test { "findings" } else { "clean" };
            assert_eq!(status, expected, "{run}");
        }
    }
}

#[test]
fn the_crate_with_a_faulty_dependency() {
    assert_archive(
        "cc-dependency",
        "blur-kernels/kernels/window.cu",
        "signals::blurring_keeps_the_length",
        "invalid-read",
    );
}

#[test]
fn the_crate_that_compiles_at_run_time() {
    assert_archive(
        "cudarc-nvrtc",
        "src/ramp.cu",
        "ramp::part_of_a_block",
        "invalid-write",
    );
    let outcome = sandbox()
        .json(&format!("run {}", archive_option("cudarc-nvrtc")))
        .exits(1);
    assert_eq!(outcome.list("findings")[0]["file"], "src/ramp.cu");
}

#[test]
fn the_guard_counts_each_buffer_of_tests_that_share_a_process_once() {
    // The crate has 200 tests, and each of them allocates two buffers.
    let archive = archive_option("rust-tests");
    let outcome = sandbox()
        .json(&format!("test {archive} {GUARD_ALONE}"))
        .exits(0);
    assert_eq!(outcome.statuses(), ["clean"; 200]);
    let runs = outcome.list("runs").iter();
    let counts = runs.filter_map(|run| run["allocations"]["guarded"].as_u64());
    assert_eq!(counts.sum::<u64>(), 400);
}
