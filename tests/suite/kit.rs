//! Sandboxes with the real tools, and with the stand-ins for a GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::SystemTime;

use serde_json::Value;
use walkdir::WalkDir;

use crate::support::{Outcome, Sandbox, root, strings};

pub const KERNEL: &str = "\
__global__ void k_a(int* p) { p[threadIdx.x] = 1; }
void run_a(int* p) { k_a<<<1, 32>>>(p); }
";
pub const MAIN: &str = "\
void run_a(int*);
int main(int count, char**) { if (count > 9) run_a(nullptr); }
";

/// The CMake line for a program made of [`MAIN`] and [`KERNEL`].
pub const APP: &str = "add_executable(app main.cpp a.cu)\n";

/// A line of shell that makes the current folder a repository, with all of its files committed.
pub const COMMIT_ALL: &str = "git init -q && git add -A \
    && git -c user.name=t -c user.email=t@example.invalid commit -qm x";

/// The line of shell with which a short rank of MPICH must start. Its `mpiexec` passes the end of
/// its input on to the first rank, and dies of SIGPIPE if all ranks have ended by then.
pub const AWAIT_END_OF_INPUT: &str = "[ $PMI_RANK != 0 ] || cat";

/// The variables by which the developer's own setup could reach a test.
const UNSET: [&str; 9] = [
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDACXX",
    "NVCC",
    "CUDAARCHS",
    "CMAKE_GENERATOR",
    "LD_LIBRARY_PATH",
    "NO_COLOR",
    "CLICOLOR_FORCE",
];

/// The script by which a program tells the stand-in sanitizer what it did.
const DID: &str = r#"#!/bin/sh
echo "$*" >> "$STAND_IN_EVENTS"
"#;

/// Returns the real path of something in `.tools/`. This is the only way for a test to get there,
/// because under `cargo xtask test` it first installs the tool that the path starts with.
pub fn tool(path: &str) -> PathBuf {
    install(path.split('/').next().unwrap());
    let found = root().join(".tools").join(path).canonicalize();
    found.unwrap_or_else(|_| panic!(".tools/{path} is missing: run `cargo xtask test`"))
}

fn install(name: &str) {
    static INSTALLED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let Some(installer) = std::env::var_os("CUDACHECK_TEST_INSTALLER") else {
        return;
    };
    if INSTALLED.lock().unwrap().contains(name) {
        return;
    }
    // The installer has a lock of its own, so two tests may ask for one tool at once.
    let status = Command::new(installer).args(["install", name]).status();
    assert!(status.unwrap().success(), "cannot install .tools/{name}");
    INSTALLED.lock().unwrap().insert(name.to_owned());
}

pub fn whole_sanitizer() -> PathBuf {
    tool("sanitizer/nvidia/cu13/compute-sanitizer")
}

/// Returns the command that starts the nvcc of CUDA 12.4.
pub fn old_nvcc() -> String {
    format!("{} -ccbin g++", tool("conda/bin/nvcc").display())
}

/// Returns a sandbox that needs nothing from `.tools/`, and has no toolkit or GPU in view.
pub fn without_tools() -> Sandbox {
    let mut sandbox = Sandbox::with_env(Vec::new());
    for name in UNSET {
        sandbox.set(name, "");
    }
    sandbox.set("CUDA_VISIBLE_DEVICES", "-1");
    fs::create_dir(sandbox.path("../bin")).unwrap();
    sandbox.put_on_path(&sandbox.path("../bin"));
    sandbox
}

/// Returns a sandbox that has CMake and Ninja, and no toolkit or GPU in view.
pub fn bare() -> Sandbox {
    let sandbox = without_tools();
    let bin = sandbox.path("../bin");
    // `python/cuda` links to `nvidia/cu13` among Python's packages, and CMake lies among them too.
    let cmake = tool("python/cuda/../../cmake/data/bin");
    symlink(cmake.join("cmake"), bin.join("cmake")).unwrap();
    symlink(cmake.join("ctest"), bin.join("ctest")).unwrap();
    symlink(tool("python/bin/ninja"), bin.join("ninja")).unwrap();
    sandbox
}

/// Returns a sandbox that has CMake, Ninja and CUDA 13.0.
pub fn sandbox() -> Sandbox {
    let mut sandbox = bare();
    sandbox.put_on_path(&tool("python/cuda/bin"));
    sandbox.set("CUDA_HOME", tool("python/cuda"));
    sandbox
}

/// Returns a [`sandbox`] that also has a stand-in driver and a stand-in sanitizer. In a script,
/// `did RECORDING [TIMES]` stands for the CUDA work that gave that recording.
pub fn with_stand_ins() -> Sandbox {
    let mut sandbox = sandbox();
    let stand_ins = root().join("tests/stand-ins");
    let sanitizer = format!(
        "#!/bin/sh\nexec '{}' -S '{}/sanitizer.py' \"$@\"\n",
        tool("python/bin/python").display(),
        stand_ins.display()
    );
    sandbox.write("../bin/compute-sanitizer", sanitizer);
    sandbox.write("../bin/did", DID);
    sandbox.ok(&format!(
        "mkdir ../driver && cc -shared -fPIC -o ../driver/libcuda.so.1 '{}/libcuda.c'",
        stand_ins.display()
    ));
    sandbox.set("LD_LIBRARY_PATH", sandbox.path("../driver"));
    sandbox.set("CUDA_VISIBLE_DEVICES", "");
    sandbox
}

/// What a snapshot knows of one file.
#[derive(Debug, PartialEq, Eq)]
pub struct FileState {
    pub content_hash: u64,
    pub modified: SystemTime,
}

impl Sandbox {
    /// Writes a CMake project that has `a.cu` and `main.cpp`, and these lines after `project()`.
    pub fn cmake(&self, languages: &str, lines: &str) -> &Self {
        let list = format!(
            "\
cmake_minimum_required(VERSION 3.19)
project(p LANGUAGES {languages})
{lines}
enable_testing()
"
        );
        self.write("a.cu", KERNEL)
            .write("main.cpp", MAIN)
            .write("CMakeLists.txt", list)
    }

    /// Writes the manifest of a Cargo package into `dir`, with `more` at its end.
    pub fn package(&self, dir: &str, name: &str, more: &str) -> &Self {
        let manifest = format!(
            "\
[package]
name = '{name}'
version = '0.1.0'
edition = '2021'
{more}
"
        );
        self.write(&format!("{dir}/Cargo.toml"), manifest)
    }

    /// Returns the state of each file below `dir`, apart from those in a work directory of ours.
    pub fn snapshot(&self, dir: &str) -> BTreeMap<PathBuf, FileState> {
        let entries = WalkDir::new(self.path(dir))
            .into_iter()
            .filter_entry(|entry| entry.file_name() != "cudacheck");
        let mut files = BTreeMap::new();
        for entry in entries {
            let entry = entry.unwrap();
            if !entry.file_type().is_file() {
                continue;
            }
            let mut hasher = DefaultHasher::new();
            hasher.write(&fs::read(entry.path()).unwrap());
            let state = FileState {
                content_hash: hasher.finish(),
                modified: entry.metadata().unwrap().modified().unwrap(),
            };
            files.insert(entry.into_path(), state);
        }
        files
    }
}

impl Outcome {
    #[track_caller]
    pub fn target(&self, name: &str) -> &Value {
        self.list("targets")
            .iter()
            .find(|target| target["name"] == name)
            .unwrap_or_else(|| panic!("there is no target {name}"))
    }

    /// Returns the path of the built file of this target.
    #[track_caller]
    pub fn artifact(&self, name: &str) -> &str {
        self.target(name)["artifact"].as_str().unwrap()
    }

    /// Returns a row `NAME LINES SASS… PTX…` for each target, sorted.
    pub fn targets(&self) -> Vec<String> {
        let mut rows = Vec::new();
        for target in self.list("targets") {
            let mut words = vec![
                target["name"].as_str().unwrap(),
                target["line_info"].as_str().unwrap(),
            ];
            words.extend(strings(&target["sass"]));
            words.extend(strings(&target["ptx"]));
            rows.push(words.join(" "));
        }
        rows.sort();
        rows
    }

    /// Returns a row `SEVERITY CODE TARGET USERS…` for each diagnostic about a target, sorted.
    pub fn blames(&self) -> Vec<String> {
        let mut rows = Vec::new();
        for diagnostic in self.list("diagnostics") {
            let Some(target) = diagnostic["target"].as_str() else {
                continue;
            };
            let mut words = vec![
                diagnostic["severity"].as_str().unwrap(),
                diagnostic["code"].as_str().unwrap(),
                target,
            ];
            let mut users = strings(&diagnostic["used_by"]);
            users.sort();
            words.extend(users);
            rows.push(words.join(" "));
        }
        rows.sort();
        rows
    }
}
