//! Tells whether the user's own build directory is up to date, without writing to it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::cache::Cache;
use super::file_api::{Configuration, Reply};
use super::generated::{self, modified};
use super::target::{Kind, Target};
use crate::model::project::{Project, Unit};
use crate::sys::{process, text};

/// The user's build directory, seen through a directory of ours that has the same configuration.
pub struct UsersBuild<'a> {
    /// The cache of the user's directory.
    pub cache: &'a Cache,
    /// What CMake tells of our directory.
    pub reply: &'a Reply,
    pub configuration: &'a Configuration,
}

impl UsersBuild<'_> {
    /// The project that was described in our directory, with the paths of the user's files.
    pub fn with_their_paths(&self, project: &Project) -> Project {
        let mut project = project.clone();
        for unit in &mut project.units {
            let files = unit.files.iter_mut().chain(&mut unit.loose_files);
            for path in files.chain(&mut unit.artifact) {
                *path = self.their_path(path);
            }
        }
        project
    }

    fn their_path(&self, path: &Path) -> PathBuf {
        counterpart(path, &self.reply.build, &self.cache.dir)
    }

    /// Whether the targets with these indices need no work. `project` must have the user's paths.
    pub fn is_up_to_date(&self, project: &Project, targets: &BTreeSet<usize>) -> bool {
        if self.reply.is_ninja() {
            let (has_current_files, has_our_commands) = rayon::join(
                || self.ninja_has_no_work(targets) && self.has_our_generated_files(),
                || self.has_our_ninja_commands(targets),
            );
            return has_current_files && has_our_commands;
        }
        // MSBuild cannot be asked without building.
        if self.reply.is_visual_studio() {
            return false;
        }
        // Make cannot be asked, because CMake's Makefiles always have something to do. So the time
        // stamps are compared here in the way that their rules would compare them.
        self.is_configured()
            && self.has_our_generated_files()
            && targets.iter().all(|index| {
                let target = &self.configuration.targets[*index];
                self.is_target_current(target, &project.units[*index], project)
            })
    }

    fn ninja_has_no_work(&self, targets: &BTreeSet<usize>) -> bool {
        self.ask_ninja(&self.cache.dir, &["-n"], targets)
            .is_some_and(|dry_run| dry_run.contains("no work to do"))
    }

    /// Ninja does not notice all that CMake would if it ran again, such as a new file in a
    /// `file(GLOB)`. Our directory has just been configured, and shows what CMake gives now.
    fn has_our_ninja_commands(&self, targets: &BTreeSet<usize>) -> bool {
        let commands_in = |dir: &Path| self.ask_ninja(dir, &["-t", "commands"], targets);
        match (commands_in(&self.reply.build), commands_in(&self.cache.dir)) {
            (Some(ours), Some(theirs)) => self.say_the_same(&ours, &theirs),
            _ => false,
        }
    }

    fn ask_ninja(&self, dir: &Path, flags: &[&str], targets: &BTreeSet<usize>) -> Option<String> {
        let file = if self.reply.generator.contains("Multi") {
            format!("build-{}.ninja", self.configuration.name)
        } else {
            "build.ninja".to_owned()
        };
        let mut command = Command::new(self.cache.get("CMAKE_MAKE_PROGRAM").unwrap_or("ninja"));
        command.current_dir(dir).args(["-f", &file]).args(flags);
        for index in targets {
            command.arg(&self.configuration.targets[*index].name);
        }
        let output = process::output(&mut command, Some(Duration::from_secs(120))).ok()?;
        output.end.success().then_some(output.stdout)
    }

    /// Whether the user has the same headers, data, tests and flags as our configure wrote.
    fn has_our_generated_files(&self) -> bool {
        let is_bookkeeping = text::pattern!(r"^(\.|cudacheck-|_deps$|Testing$|\d+\.\d+\.\d+)");
        generated::files_in(&self.reply.build, |dir| !is_bookkeeping.is_match(dir))
            .filter(|file| !is_bookkeeping.is_match(&text::file_name(file)))
            .filter(|file| bears_on_results(&text::relative(file, &self.reply.build)))
            .all(|file| self.is_same_in_their_dir(&file))
    }

    fn is_same_in_their_dir(&self, file: &Path) -> bool {
        let Ok(ours) = fs::read(file) else {
            return false;
        };
        // Programs and libraries are there only if our directory has been built as well.
        if ours.starts_with(&object::elf::ELFMAG) || ours.starts_with(b"!<arch>") {
            return true;
        }
        let Ok(theirs) = fs::read(self.their_path(file)) else {
            return false;
        };
        match (str::from_utf8(&ours), str::from_utf8(&theirs)) {
            (Ok(ours), Ok(theirs)) => self.say_the_same(ours, theirs),
            _ => ours == theirs,
        }
    }

    /// Whether two texts differ only in the build directory, and in a compiler cache of the user's.
    fn say_the_same(&self, ours: &str, theirs: &str) -> bool {
        let moved = ours.replace(
            &text::lossy(&self.reply.build),
            &text::slashed(&self.cache.dir),
        );
        moved == theirs || moved == text::pattern!(r"\S*ccache ").replace_all(theirs, "")
    }

    /// Whether the Makefiles are newer than the files that CMake made them from.
    fn is_configured(&self) -> bool {
        let mut inputs: Vec<PathBuf> = self.reply.source_inputs().cloned().collect();
        inputs.push(self.cache.dir.join("CMakeCache.txt"));
        let stamp = self.cache.dir.join("CMakeFiles/cmake.check_cache");
        is_newer_than_all(&stamp, &inputs)
    }

    fn is_target_current(&self, target: &Target, unit: &Unit, project: &Project) -> bool {
        // What a custom command reads is not known here, so it never counts as up to date.
        if has_custom_commands(target) {
            return false;
        }
        let dir = self.their_path(&self.reply.object_dir(target));
        let objects = objects_in(&dir);
        let sources = target.sources.iter();
        let compiled = sources.filter(|source| source.compile_group_index.is_some());
        if objects.len() != compiled.count() {
            return false;
        }
        if !objects.iter().all(|object| is_object_current(object, &dir)) {
            return false;
        }
        if target.kind == Kind::ObjectLibrary {
            return true;
        }
        let Some(artifact) = &unit.artifact else {
            return false;
        };

        let mut inputs = objects;
        inputs.push(dir.join("link.txt"));
        if !target.link.command_fragments.is_empty() {
            for library in &unit.links {
                inputs.extend_from_slice(&project.units[*library].files);
            }
        }
        // A target may list objects among its sources, such as those of an object library.
        for source in &target.sources {
            let path = self.their_path(&self.reply.source_path(source));
            if text::lossy(&path).ends_with(".o") {
                inputs.push(path);
            }
        }
        is_newer_than_all(artifact, &inputs)
    }
}

/// Where the build directory `theirs` has the file that `ours` has at `path`. A file that the
/// project writes outside of its build directory lies below `outside` in ours.
fn counterpart(path: &Path, ours: &Path, theirs: &Path) -> PathBuf {
    if let Ok(outside) = path.strip_prefix(ours.join("outside")) {
        Path::new("/").join(outside)
    } else if let Ok(inside) = path.strip_prefix(ours) {
        theirs.join(inside)
    } else {
        path.to_owned()
    }
}

/// Whether a file with this path in a build directory decides what is built or tested. CMake's own
/// records and top-level build files differ between any two directories.
fn bears_on_results(path: &str) -> bool {
    if path.contains("CMakeFiles/") {
        return text::pattern!(r"\.dir/(.*/)?(flags\.make|link\.txt|[^/]*\.rsp)$").is_match(path);
    }
    let of_cmake = text::pattern!(
        r"(^|/)(CMakeCache\.txt|Makefile|cmake_install\.cmake|compile_commands\.json|.*\.ninja)$"
    );
    !of_cmake.is_match(path)
}

fn has_custom_commands(target: &Target) -> bool {
    let mut paths = target.sources.iter().map(|source| &source.path);
    target.kind == Kind::Utility || paths.any(|path| text::lossy(path).ends_with(".rule"))
}

/// The objects below `dir` for which the compiler has left a dependency file.
fn objects_in(dir: &Path) -> Vec<PathBuf> {
    walkdir::WalkDir::new(dir)
        .into_iter()
        .flatten()
        .filter(|file| text::lossy(file.path()).ends_with(".o.d"))
        .map(|file| file.path().with_extension(""))
        .collect()
}

/// `target_dir` is the target's `CMakeFiles/NAME.dir`. The compiler runs two folders above it.
fn is_object_current(object: &Path, target_dir: &Path) -> bool {
    let listed = text::prerequisites(&object.with_added_extension("d"));
    if listed.is_empty() {
        return false;
    }
    let compiler_dir = target_dir.join("../..");
    let mut inputs: Vec<PathBuf> = listed.iter().map(|file| compiler_dir.join(file)).collect();
    inputs.push(target_dir.join("flags.make"));
    is_newer_than_all(object, &inputs)
}

/// Whether all of these files exist, and no input has changed since the output was made.
fn is_newer_than_all(output: &Path, inputs: &[PathBuf]) -> bool {
    let Some(made) = modified(output) else {
        return false;
    };
    inputs
        .iter()
        .all(|input| modified(input).is_some_and(|changed| changed <= made))
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn our_paths_are_translated_to_the_users() {
        let cases = [
            ("/work/cmake/lib/a.so", "/build/lib/a.so"),
            ("/work/cmake/outside/src/bin/app", "/src/bin/app"),
            ("/usr/lib/b.so", "/usr/lib/b.so"),
        ];
        for (ours, theirs) in cases {
            let found = counterpart(ours.as_ref(), "/work/cmake".as_ref(), "/build".as_ref());
            assert_eq!(found, Path::new(theirs));
        }
    }

    #[test]
    fn an_output_is_stale_if_an_input_is_newer_or_gone() {
        let dir = tempfile::tempdir().unwrap();
        let [old, output, new] = [1, 2, 3].map(|seconds| {
            let path = dir.path().join(seconds.to_string());
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            File::create(&path).unwrap().set_modified(time).unwrap();
            path
        });
        assert!(is_newer_than_all(&output, std::slice::from_ref(&old)));
        assert!(!is_newer_than_all(&output, &[old, new]));
        assert!(!is_newer_than_all(&output, &[dir.path().join("gone")]));
        assert!(!is_newer_than_all(&dir.path().join("gone"), &[]));
    }
}
