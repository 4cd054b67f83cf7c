//! Reads what CMake tells of a configured build directory: the reply of its File API, and the facts
//! that `contain.cmake` adds to it.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::cache::Cache;
use super::scripts::Script;
use super::target::{Paths, Source, Target};
use crate::sys::{files, text};

/// The file in which `contain.cmake` states what the File API lacks.
pub const FACTS: &str = "cudacheck-facts.txt";
/// How the names of the programs that `probes.cmake` declares begin.
const PROBE_PREFIX: &str = "cudacheck-probe-";
/// The reply's object with the targets.
const CODEMODEL: &str = "codemodel-v2";
/// The reply's object with the files that the configure read.
const CMAKE_FILES: &str = "cmakeFiles-v1";

pub struct Reply {
    pub source: PathBuf,
    pub build: PathBuf,
    pub generator: String,
    /// The `cmake` that wrote the reply, without any wrapper script.
    pub cmake: PathBuf,
    /// The `ctest` that belongs to it.
    pub ctest: PathBuf,
    pub configurations: Vec<Configuration>,
    /// The files that the configure read, apart from CMake's own, and the folders that it globbed
    /// with `CONFIGURE_DEPENDS`.
    inputs: Vec<PathBuf>,
    facts: Facts,
    pub cache: Cache,
    /// The inputs as commands. They are read when they are first asked for.
    scripts: OnceLock<Vec<Script>>,
}

pub struct Configuration {
    /// This is empty if the project has no build type.
    pub name: String,
    pub targets: Vec<Target>,
}

/// The properties of each target, by its name. The project's variables are under the empty name.
type Facts = HashMap<String, HashMap<String, String>>;

/// Asks CMake to write a reply when it next configures `build`.
pub fn request(build: &Path) -> Result<()> {
    for kind in [CODEMODEL, CMAKE_FILES] {
        files::write(&build.join(".cmake/api/v1/query").join(kind), "")?;
    }
    Ok(())
}

pub fn reply_dir(build: &Path) -> PathBuf {
    build.join(".cmake/api/v1/reply")
}

impl Reply {
    pub fn read(build: &Path) -> Result<Self> {
        let dir = reply_dir(build);
        let index = Index::read(&dir)?;
        let model: Codemodel = index.object(CODEMODEL)?;
        let files: CmakeFiles = index.object(CMAKE_FILES)?;
        let facts = text::read(&build.join(FACTS)).context(
            "the project overrides CMAKE_PROJECT_INCLUDE, \
             which keeps its outputs in the work directory",
        )?;
        let mut configurations = Vec::new();
        for listed in model.configurations {
            configurations.push(listed.read_targets(&dir)?);
        }
        Ok(Self {
            cmake: index.program("cmake"),
            ctest: index.program("ctest"),
            generator: index.generator().to_owned(),
            inputs: files.paths(&model.paths.source),
            configurations,
            source: model.paths.source,
            build: model.paths.build,
            facts: parse_facts(&facts),
            cache: Cache::read(build)?,
            scripts: OnceLock::new(),
        })
    }

    /// What the configure read, without the files that it made itself.
    pub fn source_inputs(&self) -> impl Iterator<Item = &PathBuf> {
        let inputs = self.inputs.iter();
        inputs.filter(|input| !input.starts_with(&self.build))
    }

    /// Whether each source is still there that the build does not make. CMake fails if one is not.
    pub fn has_all_sources(&self) -> bool {
        self.configurations
            .iter()
            .flat_map(|configuration| &configuration.targets)
            .flat_map(|target| &target.sources)
            .all(|source| source.is_generated || self.source_path(source).exists())
    }

    /// The files that the configure read, without those that CMake or this program wrote.
    pub fn scripts(&self) -> &[Script] {
        self.scripts.get_or_init(|| {
            let is_written_for_it = text::pattern!(r"^(CMakeFiles/|cudacheck-)");
            let inputs = self.inputs.iter();
            Script::read_all(
                inputs
                    .filter(|file| !is_written_for_it.is_match(&text::relative(file, &self.build))),
            )
        })
    }

    /// One of the variables that `contain.cmake` states.
    pub fn variable(&self, name: &str) -> Option<&str> {
        Some(self.facts.get("")?.get(name)?)
    }

    /// One of the properties that `contain.cmake` states.
    pub fn property(&self, target: &Target, name: &str) -> Option<&str> {
        Some(self.facts.get(&target.name)?.get(name)?)
    }

    /// Whether a property is true, as CMake's `if()` reads it.
    pub fn is_on(&self, target: &Target, name: &str) -> bool {
        self.property(target, name).is_some_and(is_true)
    }

    /// The full paths of the files that the target makes.
    pub fn artifacts(&self, target: &Target) -> Vec<PathBuf> {
        let artifacts = target.artifacts.iter();
        artifacts
            .map(|artifact| text::normalize(&self.build.join(&artifact.path)))
            .collect()
    }

    pub fn source_path(&self, source: &Source) -> PathBuf {
        text::normalize(&self.source.join(&source.path))
    }

    /// The full paths of the target's sources that CMake itself does not compile.
    pub fn uncompiled_sources(&self, target: &Target) -> impl Iterator<Item = PathBuf> {
        let sources = target.sources.iter();
        sources
            .filter(|source| source.compile_group_index.is_none())
            .map(|source| self.source_path(source))
    }

    /// Where the target's commands run. Relative paths in its flags start there.
    pub fn command_dir(&self, target: &Target) -> PathBuf {
        if self.is_ninja() {
            self.build.clone()
        } else {
            self.build.join(&target.paths.build)
        }
    }

    /// Where the target's objects and rules are kept.
    pub fn object_dir(&self, target: &Target) -> PathBuf {
        let dir = self.build.join(&target.paths.build);
        let parent = if self.is_visual_studio() {
            "."
        } else {
            "CMakeFiles"
        };
        text::normalize(&dir.join(format!("{parent}/{}.dir", target.name)))
    }

    pub fn is_visual_studio(&self) -> bool {
        self.generator.starts_with("Visual Studio")
    }

    pub fn is_ninja(&self) -> bool {
        self.generator.starts_with("Ninja")
    }
}

/// Whether a value is true, as CMake's `if()` reads it.
pub fn is_true(value: &str) -> bool {
    !text::pattern!(r"(?i)^(0|off|no|false|n|ignore|notfound)$").is_match(value)
}

/// Each line holds an owner, a name and a value, with tabs between them. The first value wins, so a
/// variable has the value of the outermost directory that sets it.
fn parse_facts(content: &str) -> Facts {
    let mut facts = Facts::new();
    for line in content.lines() {
        let fields: Vec<&str> = line.splitn(3, '\t').collect();
        if let [owner, name, value] = fields[..] {
            let owned = facts.entry(owner.to_owned()).or_default();
            owned.entry(name.to_owned()).or_insert(value.to_owned());
        }
    }
    facts
}

/// The file that names all other files of a reply.
struct Index {
    file: PathBuf,
    content: Value,
}

impl Index {
    fn read(dir: &Path) -> Result<Self> {
        let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
        // If there are several, the one whose name sorts last is current.
        let file = entries
            .map(|entry| entry.path())
            .filter(|file| text::file_name(file).starts_with("index-"))
            .max()
            .with_context(|| format!("{} holds no reply", dir.display()))?;
        let content = text::read_json(&file)?;
        Ok(Self { file, content })
    }

    fn object<T: DeserializeOwned>(&self, kind: &str) -> Result<T> {
        let name = self.content["reply"][kind]["jsonFile"]
            .as_str()
            .with_context(|| format!("{} has no {kind}", self.file.display()))?;
        text::read_json(&self.file.with_file_name(name))
    }

    fn program(&self, name: &str) -> PathBuf {
        let path = &self.content["cmake"]["paths"][name];
        path.as_str().unwrap_or(name).into()
    }

    fn generator(&self) -> &str {
        let name = &self.content["cmake"]["generator"]["name"];
        name.as_str().unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct Codemodel {
    paths: Paths,
    configurations: Vec<ListedConfiguration>,
}

#[derive(Deserialize)]
struct ListedConfiguration {
    name: String,
    targets: Vec<ListedTarget>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedTarget {
    json_file: PathBuf,
}

impl ListedConfiguration {
    /// Reads each target's own file. A probe is no target of the project, and is handed to the
    /// library that it links.
    fn read_targets(self, dir: &Path) -> Result<Configuration> {
        let all: Vec<Target> = self
            .targets
            .par_iter()
            .map(|target| text::read_json(&dir.join(&target.json_file)))
            .collect::<Result<_>>()?;
        let mut probes = HashMap::new();
        let mut targets = Vec::new();
        for target in all {
            if let Some(library) = target.name.strip_prefix(PROBE_PREFIX) {
                probes.insert(library.to_owned(), Box::new(target));
            } else {
                targets.push(target);
            }
        }
        for target in &mut targets {
            target.probe = probes.remove(&target.name);
        }
        Ok(Configuration {
            name: self.name,
            targets,
        })
    }
}

#[derive(Deserialize)]
struct CmakeFiles {
    inputs: Vec<InputFile>,
    #[serde(default, rename = "globsDependent")]
    globs: Vec<Glob>,
}

#[derive(Deserialize)]
struct InputFile {
    path: PathBuf,
    /// Whether the file is a part of CMake itself.
    #[serde(default, rename = "isCMake")]
    is_cmake: bool,
}

#[derive(Deserialize)]
struct Glob {
    expression: PathBuf,
    #[serde(default)]
    paths: Vec<PathBuf>,
}

impl CmakeFiles {
    /// The project's input files, and the globbed folders. A folder's time stamp changes when a
    /// file is added to it or removed from it.
    fn paths(&self, source: &Path) -> Vec<PathBuf> {
        let globbed: BTreeSet<PathBuf> = self
            .globs
            .iter()
            .flat_map(|glob| glob.paths.iter().chain([&glob.expression]))
            .filter_map(|path| path.parent())
            .filter(|dir| dir.is_absolute() && dir.is_dir())
            .map(Path::to_owned)
            .collect();
        self.inputs
            .iter()
            .filter(|input| !input.is_cmake)
            .map(|input| source.join(&input.path))
            .chain(globbed)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_value_of_a_fact_wins_and_may_hold_tabs() {
        let facts = parse_facts("\tCXX\touter\n\tCXX\tinner\nno fact\napp\tFLAGS\t-a\t-b\r\n");
        assert_eq!(facts[""]["CXX"], "outer");
        assert_eq!(facts["app"]["FLAGS"], "-a\t-b");
        assert_eq!(facts.len(), 2);
    }
}
