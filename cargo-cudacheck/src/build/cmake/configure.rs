//! Configures a build directory of ours with the user's settings, so that it is as a new one would be.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Result, bail};

use super::Options;
use super::cache::{Cache, literal};
use super::detection::Detection;
use super::file_api::{self, Reply};
use super::generated;
use super::idle_settings::Given;
use super::outcome;
use super::preset::Preset;
use super::preset_files;
use super::stamp::Stamp;
use crate::build::step::BuildFailure;
use crate::build::step::{self, Step};
use crate::model::diagnostic::{Code, Diagnostic};
use crate::sys::process::{self, Env};
use crate::sys::{files, os, text, ui};

// These are the names of our own files in a build directory.
const CACHE_SCRIPT: &str = "cudacheck-cache.cmake";
const CONTAIN_SCRIPT: &str = "cudacheck-contain.cmake";
const PROBES_SCRIPT: &str = "cudacheck-probes.cmake";
pub const DETECTION_SCRIPT: &str = "cudacheck-quick-detection.cmake";
const STAMP: &str = "cudacheck-stamp.json";

/// Where CMake records its trial compilations, from version 3.26 on and before it.
const CHECK_LOGS: [&str; 2] = [
    "CMakeFiles/CMakeConfigureLog.yaml",
    "CMakeFiles/CMakeError.log",
];

/// All that makes up the user's configuration.
pub struct Setup {
    cmake: PathBuf,
    pub source: PathBuf,
    /// The cache of the user's build directory, if they named one.
    pub inherited: Option<Cache>,
    /// The generator that is named to CMake, or else the preset that names one.
    pub generator: Option<String>,
    /// The arguments for every configure.
    arguments: Vec<String>,
    /// The cache entries that the preset sets.
    preset_variables: BTreeMap<String, String>,
    /// The environment for configuring and building, which includes the preset's.
    pub env: Env,
    /// The preset's environment, which tests get as well.
    pub preset_env: Env,
    /// The cache entries that the options and the preset set.
    pub given: Given,
}

/// One of our build directories, and how it differs from the user's configuration.
pub struct BuildDir {
    pub path: PathBuf,
    /// More `-D` arguments for the configure.
    pub defines: Vec<String>,
    /// The environment for configuring and building.
    pub env: Env,
    /// What another build directory already knows about the compilers.
    pub detection: Option<Detection>,
    pub old_cache: OldCache,
}

/// Whether CMake can run again with the cache that it left in a build directory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OldCache {
    Usable,
    /// The project names another compiler than the cache. CMake would drop the cache for that, and
    /// with it the script that keeps all outputs in the work directory.
    Unusable,
}

impl Setup {
    pub fn new(options: &Options, source: &Path, mut env: Env) -> Result<Self> {
        let inherited = options.build_dir.as_deref().map(Cache::read).transpose()?;
        let cmake = find_cmake(inherited.as_ref())?;
        let preset = match &options.preset {
            Some(name) => Preset::read(&cmake, source, name)?,
            None => Preset::default(),
        };
        env.extend(preset.env.clone());
        // A compiler cache cannot see what the shim injects, and would mix the builds up.
        env.insert("CCACHE_DISABLE".to_owned(), Some("1".to_owned()));
        Ok(Self {
            cmake,
            source: source.to_owned(),
            given: given_entries(options, &preset),
            arguments: arguments(options, &preset, inherited.as_ref(), source),
            generator: generator(options, inherited.as_ref())
                .map(str::to_owned)
                .or(options.preset.clone()),
            inherited,
            env,
            preset_variables: preset.variables,
            preset_env: preset.env,
        })
    }

    pub fn configure(&self, dir: &BuildDir) -> Result<Reply> {
        self.write_scripts(dir)?;
        let command_line = process::pasteable(&self.command(dir));
        let settings = format!("{command_line} {:?}", self.preset_variables);
        let stamp = text::read_json::<Stamp>(&dir.path.join(STAMP));
        if let Ok(stamp) = &stamp
            && stamp.is_current(&settings)
            && let Ok(last) = Reply::read(&dir.path)
        {
            if stamp.is_complete && last.has_all_sources() {
                return Ok(last);
            }
            if dir.old_cache == OldCache::Usable && self.comes_out_the_same(dir)? {
                return Reply::read(&dir.path);
            }
        }
        self.configure_afresh(dir, &settings)
    }

    /// Runs CMake again with its cache, which is quick, and notices all that a user's second run of
    /// CMake would. If the result differs, parts of the cache may be outdated too.
    fn comes_out_the_same(&self, dir: &BuildDir) -> Result<bool> {
        let Ok(before) = outcome::digest(&dir.path) else {
            return Ok(false);
        };
        ui::status("Refreshing", text::lossy(&dir.path));
        let mut command = self.bare_command(dir);
        match run(&mut command, &dir.path) {
            Ok(()) => Ok(outcome::digest(&dir.path).is_ok_and(|after| after == before)),
            Err(error) if error.is::<BuildFailure>() => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn configure_afresh(&self, dir: &BuildDir, settings: &str) -> Result<Reply> {
        forget_last_configure(&dir.path)?;
        if let Some(detection) = &dir.detection {
            detection.install(&dir.path)?;
        }
        ui::status("Configuring", text::lossy(&dir.path));
        let start = SystemTime::now();
        run(&mut self.command(dir), &dir.path)?;
        // CMake takes a check that failed for lack of space for a missing feature, and caches that.
        for log in CHECK_LOGS {
            let log = text::read(&dir.path.join(log)).unwrap_or_default();
            step::rule_out_the_machine(&log, &dir.path)?;
        }

        let reply = Reply::read(&dir.path)?;
        generated::remove_former_artifacts(&reply)?;
        let mut other_inputs = vec![self.cmake.clone()];
        for name in ["CMakePresets.json", "CMakeUserPresets.json"] {
            other_inputs.push(self.source.join(name));
        }
        for name in [CACHE_SCRIPT, CONTAIN_SCRIPT, PROBES_SCRIPT] {
            other_inputs.push(dir.path.join(name));
        }
        let scripts = reply.source_inputs().cloned().collect();
        let stamp = Stamp::new(settings, scripts, other_inputs);
        if !stamp.has_input_saved_since(start) {
            files::write(&dir.path.join(STAMP), serde_json::to_vec(&stamp)?)?;
        }
        Ok(reply)
    }

    fn write_scripts(&self, dir: &BuildDir) -> Result<()> {
        let mut cache_script = String::new();
        if let Some(cache) = &self.inherited {
            cache_script += &cache.replay(&dir.path, "");
        }
        if let Some(detection) = &dir.detection {
            cache_script += &detection.script();
        }
        let dir = &dir.path;
        // An entry of this name that the user has set stays as it is.
        let quick_detection = dir.join(DETECTION_SCRIPT);
        cache_script += &format!(
            "set(CMAKE_USER_MAKE_RULES_OVERRIDE_CUDA {} CACHE FILEPATH \"\")\n",
            literal(&text::slashed(&quick_detection))
        );
        files::write(&quick_detection, include_str!("quick_detection.cmake"))?;
        files::write(&dir.join(CACHE_SCRIPT), cache_script)?;
        files::write(&dir.join(CONTAIN_SCRIPT), include_str!("contain.cmake"))?;
        files::write(&dir.join(PROBES_SCRIPT), include_str!("probes.cmake"))?;
        file_api::request(dir)
    }

    /// The command that takes all settings from the cache.
    fn bare_command(&self, dir: &BuildDir) -> Command {
        let mut command = Command::new(&self.cmake);
        command.current_dir(&self.source);
        command.arg("-S").arg(&self.source);
        command.arg("-B").arg(&dir.path);
        process::apply(&mut command, &dir.env);
        command
    }

    fn command(&self, dir: &BuildDir) -> Command {
        let mut command = self.bare_command(dir);
        command.arg("-C").arg(dir.path.join(CACHE_SCRIPT));
        command.args(&self.arguments).args(&dir.defines);
        let contain = dir.path.join(CONTAIN_SCRIPT);
        command.arg(format!(
            "-DCMAKE_PROJECT_INCLUDE={}",
            text::slashed(contain)
        ));
        command
    }
}

fn run(cmake: &mut Command, dir: &Path) -> Result<()> {
    let sources = generated::Sources::note(dir);
    let step = Step {
        what: "configuring with CMake",
        log: &dir.join("cudacheck-configure.log"),
        stdout: None,
    };
    let result = step.run(cmake);
    sources.restore_times_of_unchanged();
    result
}

/// The CMake that configured the user's build directory, or else the one on `PATH`.
fn find_cmake(inherited: Option<&Cache>) -> Result<PathBuf> {
    if let Some(theirs) = inherited.and_then(|cache| cache.get("CMAKE_COMMAND"))
        && os::is_executable(Path::new(theirs))
    {
        return Ok(theirs.into());
    }
    let Ok(cmake) = which::which("cmake") else {
        let help = "install CMake 3.19 or newer, or put it on PATH";
        bail!(Diagnostic::error(Code::BuildFailed, "cmake was not found").help(help));
    };
    Ok(cmake)
}

fn arguments(
    options: &Options,
    preset: &Preset,
    inherited: Option<&Cache>,
    source: &Path,
) -> Vec<String> {
    let mut arguments = vec!["--no-warn-unused-cli".to_owned()];
    if let Some(name) = &options.preset {
        arguments.push(format!("--preset={name}"));
    }
    if let Some(generator) = generator(options, inherited) {
        arguments.push(format!("-G{generator}"));
    }
    if let Some(cache) = inherited.filter(|_| options.generator.is_none()) {
        arguments.extend(generator_settings(cache));
    }
    for define in &options.defines {
        arguments.push(format!("-D{define}"));
    }
    if let Some(name) = &options.build_type {
        arguments.push(format!("-DCMAKE_BUILD_TYPE={name}"));
    }
    if let Some(file) = toolchain_in_users_build(options, preset, source) {
        arguments.push(format!("-DCMAKE_TOOLCHAIN_FILE={}", text::slashed(file)));
    }
    // `contain.cmake` takes the place of the user's CMAKE_PROJECT_INCLUDE, and includes it in turn.
    if let Some(file) = users_project_include(options, preset, inherited) {
        arguments.push(format!("-DCUDACHECK_USERS_INCLUDE={file}"));
    }
    // Otherwise our CMake module would start a second sanitizer inside the one that runs a test.
    arguments.push("-DCUDA_SANITIZE_TESTS=OFF".to_owned());
    // This keeps objects and rules in `CMakeFiles/TARGET.dir`, where they are looked for.
    arguments.push("-DCMAKE_INTERMEDIATE_DIR_STRATEGY=FULL".to_owned());
    arguments
}

/// The arguments for the user's instance of Visual Studio, platform and toolset. The toolset names
/// the CUDA toolkit there. These entries are internal, so a replay of the cache lacks them.
fn generator_settings(cache: &Cache) -> Vec<String> {
    let names = ["INSTANCE", "PLATFORM", "TOOLSET"].map(|part| format!("CMAKE_GENERATOR_{part}"));
    names
        .iter()
        .filter_map(|name| Some(format!("-D{name}={}", cache.get(name)?)))
        .collect()
}

/// The generator to name. Ninja is taken only where the user has made no choice in any way.
fn generator<'a>(options: &'a Options, inherited: Option<&'a Cache>) -> Option<&'a str> {
    let cached = inherited.and_then(|cache| cache.get("CMAKE_GENERATOR"));
    if let Some(chosen) = options.generator.as_deref().or(cached) {
        return Some(chosen);
    }
    let cmake_will_choose =
        options.preset.is_some() || std::env::var_os("CMAKE_GENERATOR").is_some();
    // Outside a developer's prompt, only Visual Studio's own generator finds its compiler.
    let needs_visual_studio = cfg!(windows) && which::which("cl").is_err();
    if cmake_will_choose || needs_visual_studio || which::which("ninja").is_err() {
        return None;
    }
    Some("Ninja")
}

/// CMake looks for a toolchain file with a relative path in the build directory first, which is
/// where Conan puts it. This is the full path of such a file, since our directory lacks it.
fn toolchain_in_users_build(options: &Options, preset: &Preset, source: &Path) -> Option<PathBuf> {
    let file = given_entries(options, preset).remove("CMAKE_TOOLCHAIN_FILE")?;
    let users_dir = match &options.build_dir {
        Some(dir) => dir.clone(),
        None => preset_files::binary_dir(source, options.preset.as_ref()?, &preset.env)?,
    };
    Some(users_dir.join(file)).filter(|path| path.is_file())
}

/// What is asked for now wins over the user's build directory.
fn users_project_include(
    options: &Options,
    preset: &Preset,
    inherited: Option<&Cache>,
) -> Option<String> {
    const NAME: &str = "CMAKE_PROJECT_INCLUDE";
    match given_entries(options, preset).remove(NAME) {
        Some(file) => Some(file),
        None => inherited?.get(NAME).map(str::to_owned),
    }
}

fn given_entries(options: &Options, preset: &Preset) -> Given {
    let mut given = preset.variables.clone();
    for (typed_name, value) in options.defines.iter().filter_map(|one| one.split_once('=')) {
        let name = typed_name.split(':').next().unwrap_or(typed_name);
        given.insert(name.to_owned(), value.to_owned());
    }
    if let Some(name) = &options.build_type {
        given.insert("CMAKE_BUILD_TYPE".to_owned(), name.clone());
    }
    given
}

/// The old cache would keep settings that the user no longer asks for. The reply is usually CMake's
/// to remove, but CMake would keep a damaged one, and no other program reads this directory.
fn forget_last_configure(dir: &Path) -> Result<()> {
    // CMake also leaves the list of tests in place when the project stops enabling them.
    let results = ["CMakeCache.txt", "CTestTestfile.cmake", file_api::FACTS];
    for name in [STAMP].into_iter().chain(results).chain(CHECK_LOGS) {
        // The file is missing if this is the first configure.
        let _ = fs::remove_file(dir.join(name));
    }
    files::remove_dir(&file_api::reply_dir(dir))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_project_include_is_taken_from_the_strongest_source() {
        let mut preset = Preset::default();
        let mut options = Options::default();
        assert_eq!(users_project_include(&options, &preset, None), None);

        let name = "CMAKE_PROJECT_INCLUDE";
        preset
            .variables
            .insert(name.to_owned(), "preset".to_owned());
        options.defines = vec![format!("{name}_BEFORE=other")];
        assert_eq!(
            users_project_include(&options, &preset, None).unwrap(),
            "preset"
        );

        options.defines = vec![format!("{name}=first"), format!("{name}:FILEPATH=last")];
        assert_eq!(
            users_project_include(&options, &preset, None).unwrap(),
            "last"
        );
    }
}
