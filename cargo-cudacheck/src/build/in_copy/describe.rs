//! Describes a finished build as a `Project`.
//!
//! The units are the binaries that the build has written, so none is missed whose making went
//! unseen. The calls that were seen add what each one links, and the flags that the user gave it.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

use super::calls::Call;
use super::file_kind::Binary;
use super::recipe::{Recipe, Site};
use crate::binary;
use crate::build::libraries::Libraries;
use crate::build::linker::{Input, LinkLine};
use crate::build::{loaded, nvrtc};
use crate::model::project::{Project, Unit};
use crate::protocol::BuildTool;
use crate::sys::files::RealPath;
use crate::sys::process::{self, Env};
use crate::sys::{os, text, work_dir};

/// What a build has written, and how.
pub struct Outputs {
    /// The files that are units, in the order of the units.
    files: Vec<(PathBuf, Binary)>,
    /// All files that the build has written.
    written: BTreeSet<PathBuf>,
    /// The calls that made each file, with what they read.
    calls: BTreeMap<PathBuf, Vec<(Call, LinkLine)>>,
}

impl Outputs {
    /// Only the files below `dirs` become units. `shipped` are the modules that the project held
    /// before the build.
    pub fn new(
        written: Vec<PathBuf>,
        calls: Vec<Call>,
        dirs: &[PathBuf],
        shipped: &[PathBuf],
    ) -> Self {
        let mut outputs = Self {
            files: Vec::new(),
            written: written.into_iter().collect(),
            calls: BTreeMap::new(),
        };
        for call in calls {
            let mut line = LinkLine::read(&call.words, &call.dir);
            line.mentions
                .retain(|it| it.input != Input::File(call.output.clone()));
            let of_output = outputs.calls.entry(call.output.clone()).or_default();
            of_output.push((call, line));
        }
        outputs.files = outputs.targets(dirs, shipped);
        outputs
    }

    fn targets(&self, dirs: &[PathBuf], shipped: &[PathBuf]) -> Vec<(PathBuf, Binary)> {
        let mut files = Vec::new();
        for file in &self.written {
            if dirs.iter().any(|dir| file.starts_with(dir)) && !is_probe(file) {
                files.extend(Binary::of(file).map(|kind| (file.clone(), kind)));
            }
        }
        let used: BTreeSet<&Path> = self.calls.keys().flat_map(|it| self.inputs(it)).collect();
        let has_linked_file = files
            .iter()
            .any(|(_, kind)| !matches!(kind, Binary::Object | Binary::Module));
        let mut all_calls = self.calls.values().flatten().map(|(call, _)| call);
        let has_temporary_files =
            all_calls.any(|it| it.keeps_temporary_files() && !is_probe(&it.output));
        let shipped =
            LazyCell::new(|| BTreeSet::from_iter(shipped.iter().filter_map(|it| digest_of(it))));
        let is_shipped = |file: &Path| digest_of(file).is_some_and(|it| shipped.contains(&it));
        files.retain(|(file, kind)| match kind {
            Binary::Program | Binary::SharedLibrary | Binary::Archive => true,
            // If no call was seen, nothing says which of these went into another file.
            _ if self.calls.is_empty() => *kind == Binary::Module || !has_linked_file,
            _ if used.contains(file.as_path()) => false,
            _ if self.compiles(file).next().is_some() => true,
            // A program may load a module whose making went unseen, but it cannot load an object.
            Binary::Module => !has_temporary_files && !is_shipped(file),
            Binary::Object => false,
        });

        self.without_copies(files)
    }

    /// A build may put a copy of its result into a folder such as `bin`. To install a file can
    /// change its search path for libraries, so only its name, size and device code are compared.
    fn without_copies(&self, mut files: Vec<(PathBuf, Binary)>) -> Vec<(PathBuf, Binary)> {
        files.sort_by_key(|(file, _)| !self.calls.contains_key(file));
        let mut kept: HashMap<(String, Option<u64>), Vec<PathBuf>> = HashMap::new();
        files.retain(|(file, _)| {
            let size = file.metadata().map(|it| it.len()).ok();
            let alike = kept.entry((text::file_name(file), size)).or_default();
            let is_copy = !self.calls.contains_key(file)
                && alike.iter().any(|it| have_same_device_code(it, file));
            if !is_copy {
                alike.push(file.clone());
            }
            !is_copy
        });
        files
    }

    /// The calls that made the file. One that was moved or installed is known by its name.
    fn calls_for(&self, file: &Path) -> &[(Call, LinkLine)] {
        let mut namesakes = self.calls.iter();
        let found = self.calls.get(file).or_else(|| {
            let namesake = namesakes.find(|(output, _)| output.file_name() == file.file_name());
            namesake.map(|(_, calls)| calls)
        });
        found.map_or(&[], Vec::as_slice)
    }

    fn inputs(&self, file: &Path) -> impl Iterator<Item = &Path> + use<'_> {
        let mentions = self.calls_for(file).iter().flat_map(|(_, it)| &it.mentions);
        mentions.filter_map(|mention| match &mention.input {
            Input::File(file) => Some(file.as_path()),
            Input::Unfound { .. } => None,
        })
    }

    /// The calls that compiled device code into the file itself.
    fn compiles(&self, file: &Path) -> impl Iterator<Item = &Call> + use<'_> {
        let calls = self.calls_for(file).iter().map(|(call, _)| call);
        calls.filter(|call| !call.sources.is_empty())
    }

    /// The file and the objects that went into it, directly or not.
    fn with_objects<'a>(&'a self, file: &'a Path) -> Vec<&'a Path> {
        let mut found = vec![file];
        let mut seen = BTreeSet::from([file]);
        let mut next = 0;
        while let Some(made) = found.get(next).copied() {
            next += 1;
            for input in self.inputs(made) {
                let is_library =
                    text::pattern!(r"\.(a|so)$").is_match(&text::unversioned_name(input));
                let is_made = self.calls.contains_key(input) || self.written.contains(input);
                if !is_library && is_made && seen.insert(input) {
                    found.push(input);
                }
            }
        }
        found
    }

    /// Puts the folders of the built shared libraries first on the loader's search path.
    pub fn add_library_dirs(&self, env: &mut Env) {
        let shared = self.files.iter().filter(|it| it.1 == Binary::SharedLibrary);
        let dirs: BTreeSet<&Path> = shared.filter_map(|(file, _)| file.parent()).collect();
        let mentioned = self.calls.keys().flat_map(|output| self.inputs(output));
        let shipped = mentioned.filter(|file| {
            work_dir::original_of(file).is_some() && text::unversioned_name(file).ends_with(".so")
        });
        let shipped: BTreeSet<&Path> = shipped.filter_map(Path::parent).collect();
        for dir in shipped.difference(&dirs).chain(&dirs) {
            process::prepend_path(env, os::LIBRARY_PATH_VARIABLE, dir);
        }
    }

    /// Whether the build has made device code that a program would load from a file.
    pub fn has_modules(&self) -> bool {
        self.files.iter().any(|(_, kind)| *kind == Binary::Module)
    }

    /// The project as its built files show it. `env` is that in which its programs run.
    pub fn project(
        &self,
        recipe: &dyn Recipe,
        site: &Site,
        env: &Env,
        exempt: &[String],
    ) -> Project {
        let mut project = Project {
            root: site.original.clone(),
            units: self.units(recipe, site),
        };
        self.add_links(&mut project);
        for unit in &mut project.units {
            unit.exempt = exempt.contains(&unit.name);
        }
        let is_output = |file: &Path| self.written.contains(file);
        let mut project = binary::read_artifacts(&project, |_, _| true, is_output);

        let built: BTreeSet<usize> = (0..self.files.len()).collect();
        nvrtc::settle(&mut project, &built);
        let mut programs = Vec::from_iter(built);
        programs.retain(|index| project.units[*index].is_executable);
        loaded::add_for_programs(&mut project, &programs, env, exempt);
        for unit in &mut project.units[self.files.len()..] {
            unit.artifact = unit.artifact.as_deref().map(work_dir::users_path);
        }
        project
    }

    fn units(&self, recipe: &dyn Recipe, site: &Site) -> Vec<Unit> {
        let mut units = Vec::new();
        let mut namesakes: HashMap<String, usize> = HashMap::new();
        for (file, kind) in &self.files {
            let name = recipe.target_name(site, file);
            let name = name.unwrap_or_else(|| text::file_name(file));
            *namesakes.entry(name.clone()).or_default() += 1;
            // The line to change is the one that compiles, and not the one that links.
            let mut made = self.with_objects(file);
            made.retain(|object| self.compiles(object).next().is_some());
            made.truncate(1);
            made.push(file);
            let declared = made.iter().find_map(|it| recipe.declaration(site, it));
            units.push(Unit {
                name,
                is_executable: *kind == Binary::Program,
                site: declared.map(|(file, line)| (work_dir::users_path(&file), line)),
                artifact: Some(file.clone()),
                files: vec![file.clone()],
                cure: recipe.cure(),
                ..Unit::default()
            });
        }
        for (unit, (file, _)) in units.iter_mut().zip(&self.files) {
            if namesakes[&unit.name] > 1 {
                unit.name = match file.strip_prefix(&site.output) {
                    Ok(inside) => text::lossy(inside),
                    Err(_) => text::relative(&work_dir::users_path(file), &site.original),
                };
            }
        }
        units
    }

    fn add_links(&self, project: &mut Project) {
        let mut libraries = Libraries::default();
        for (index, (file, _)) in self.files.iter().enumerate() {
            let site = project.units[index].site.clone();
            let mut links = BTreeSet::new();
            let calls = self.calls_for(file).iter();
            // The linker's own line has what the compiler's has, and the folders to search too.
            for (_, line) in calls.filter(|(call, _)| call.tool != BuildTool::Compiler) {
                for mention in &line.mentions {
                    if let Some(built) = self.unit_for(&mention.input) {
                        links.insert(built);
                    } else if self.is_prebuilt(&mention.input) {
                        links.extend(libraries.add(project, &mention.input, line, &site));
                    }
                }
            }
            links.remove(&index);
            project.units[index].links = links.into_iter().collect();
        }
    }

    /// The index of the unit that a link line means. It may name a symlink to the unit's file, a
    /// copy of it, or a place from which it has since been moved.
    fn unit_for(&self, input: &Input) -> Option<usize> {
        let (Input::File(named) | Input::Unfound { file: named, .. }) = input;
        let real = match input {
            Input::File(file) => file.real_path().ok(),
            Input::Unfound { .. } => None,
        };
        let files = || self.files.iter().map(|(file, _)| file);
        if let Some(index) = files().position(|file| Some(file) == real.as_ref()) {
            return Some(index);
        }
        if real.is_some_and(|real| !self.written.contains(&real)) {
            return None;
        }
        self.files.iter().position(|(file, kind)| {
            matches!(kind, Binary::SharedLibrary | Binary::Archive)
                && named.extension().is_some_and(|suffix| suffix != "o")
                && file.file_prefix() == named.file_prefix()
        })
    }

    /// Whether somebody else has built the input, and it may hold device code.
    fn is_prebuilt(&self, input: &Input) -> bool {
        let Input::File(file) = input else {
            return true;
        };
        let of_compiler = text::pattern!(r"^(\w?crt\w*\.o|liblto_plugin\.so|LLVMgold\.so)$");
        // Each extension links these huge libraries, which its user can no more change than NVIDIA's.
        let of_pytorch = text::pattern!(r"-packages/torch/lib/");
        let is_built = file.real_path().map(|real| self.written.contains(&real));
        // A file that is gone was a temporary one.
        is_built.is_ok_and(|is_built| !is_built)
            && !self.calls.contains_key(file)
            && !binary::is_runtime_library(file)
            && !of_compiler.is_match(&text::file_name(file))
            && !of_pytorch.is_match(&text::lossy(file))
    }

    /// The calls of a compiler that went into the file.
    pub fn compiler_calls<'a>(&'a self, file: &'a Path) -> impl Iterator<Item = &'a Call> {
        let made = self.with_objects(file).into_iter();
        let calls = made.flat_map(|it| self.calls_for(it)).map(|(call, _)| call);
        calls.filter(|call| call.tool == BuildTool::Compiler)
    }
}

/// Build tools compile small programs of their own to try out the compiler.
fn is_probe(file: &Path) -> bool {
    let folders = text::pattern!(r"/(meson-private|CMakeFiles/(\d[^/]*|CMakeTmp|CMakeScratch))/");
    folders.is_match(&text::lossy(file))
}

/// A file that cannot be read is like no other.
fn have_same_device_code(first: &Path, second: &Path) -> bool {
    let bundles_of = |file: &Path| -> Option<Vec<u64>> {
        let summaries = binary::read(file, binary::Depth::Embedded).ok()??;
        Some(summaries.iter().map(|it| it.id).collect())
    };
    bundles_of(first).is_some_and(|bundles| Some(bundles) == bundles_of(second))
}

fn digest_of(file: &Path) -> Option<String> {
    File::open(file).and_then(text::digest_of_stream).ok()
}
