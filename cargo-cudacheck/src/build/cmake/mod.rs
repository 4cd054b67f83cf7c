//! The builder for CMake projects.
//!
//! The user's build directory is only read. All work happens in build directories of ours: one with
//! the user's configuration as it is, and one more for each injection.

mod arch_source;
mod cache;
mod compile;
mod configure;
mod ctest;
mod cure;
mod current;
mod custom;
mod describe;
mod detection;
mod file_api;
mod flags;
mod foundation;
mod generated;
mod idle_settings;
mod kokkos;
mod links;
mod msvc_link;
mod outcome;
mod preset;
mod preset_files;
mod redirect;
mod scope;
mod scripts;
mod stamp;
mod target;
mod test_preset;
mod visual_studio;
mod wrappers;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use self::configure::{BuildDir, OldCache, Setup};
use self::ctest::CtestLister;
use self::detection::Detection;
use self::file_api::{Configuration, Reply};
use self::foundation::Foundation;
use self::scope::Scope;
use self::test_preset::{TestPreset, Testing};
use super::nvcc::{Compiler, Dialect};
use super::step::guard_against_partial_files;
use super::{Build, Builder, Context, Goal, Rebuild, loaded, nvrtc, toolkit};
use crate::binary;
use crate::model::diagnostic::Diagnostic;
use crate::model::project::{Origin, Project, reachable};
use crate::sys::process::Env;
use crate::sys::text;

pub use cache::Cache;

/// How the user wants the project configured.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The user's build directory, whose configuration is inherited.
    pub build_dir: Option<PathBuf>,
    /// Cache entries to set, each as `NAME=VALUE`.
    pub defines: Vec<String>,
    pub preset: Option<String>,
    pub build_type: Option<String>,
    pub generator: Option<String>,
}

/// A CMake project that has been configured once with the user's settings.
pub(super) struct Cmake<'a> {
    workspace: Workspace<'a>,
    /// What CMake tells of the plain build directory, in which nothing is injected.
    plain: Reply,
    foundation: Foundation,
    /// The index of the configuration to build.
    configuration: usize,
    project: Project,
    /// The part of `project` that the user has named, if they have named targets.
    named_part: Option<Project>,
}

/// All that the build directories of one project have in common.
struct Workspace<'a> {
    context: &'a Context<'a>,
    options: Options,
    setup: Setup,
    testing: Testing,
}

impl<'a> Cmake<'a> {
    pub fn open(source: &Path, mut options: Options, context: &'a Context) -> Result<Self> {
        if context.search.cuda_home.is_some()
            && let Some(nvcc) = toolkit::nvcc(&context.search)
        {
            // These come first, so that the user's own definitions override them.
            let names = ["CMAKE_CUDA_COMPILER", "CUDA_NVCC_EXECUTABLE"];
            let defines = names.map(|name| format!("{name}={}", text::slashed(&nvcc)));
            options.defines.splice(..0, defines);
        }
        let typed = options.preset.as_deref();
        let test_preset = typed.and_then(|name| TestPreset::find(source, name));
        if let Some(preset) = &test_preset {
            options.preset = Some(preset.configure_preset.clone());
        }
        let setup = Setup::new(&options, source, toolkit::environment(&context.search))?;
        let workspace = Workspace {
            testing: match test_preset {
                Some(preset) => preset.testing(&setup.preset_env),
                None => Testing {
                    env: setup.preset_env.clone(),
                    ..Testing::default()
                },
            },
            setup,
            context,
            options,
        };
        let dir = workspace.plain_dir();
        guard_against_partial_files(&dir.path, || {
            let (plain, foundation) = foundation::configure(&workspace.setup, &dir)?;
            let configurations = workspace.configurations(&plain)?;
            let project = workspace.describe_all(&plain, &configurations)?;
            let first = &plain.configurations[configurations[0]];
            Ok(Self {
                named_part: scope::named_part(&project, &plain, &first.targets, &context.targets)?,
                project,
                configuration: configurations[0],
                plain,
                foundation,
                workspace,
            })
        })
    }

    fn configuration(&self) -> &Configuration {
        &self.plain.configurations[self.configuration]
    }

    /// Whether `--build-type` asks for something else than the user's build directory holds.
    fn overrides_build_type(&self, users: &Cache) -> bool {
        let users_type = users.get("CMAKE_BUILD_TYPE").unwrap_or_default();
        self.workspace.options.build_type.is_some()
            && self.plain.configurations.len() == 1
            && users_type != self.configuration().name
    }

    /// The folders that hold the objects of exempt targets, in the plain build directory.
    fn exempt_object_dirs(&self) -> Vec<PathBuf> {
        let mut dirs = Vec::new();
        for target in &self.configuration().targets {
            if self.plain.is_on(target, "CUDA_SANITIZE_EXEMPT")
                || self.workspace.context.exempt.contains(&target.name)
            {
                dirs.push(self.plain.object_dir(target));
            }
        }
        dirs
    }

    /// Tells the shim which targets to leave alone, and returns the directory to build in.
    fn prepare(&self, rebuild: &Rebuild) -> Result<BuildDir> {
        let mut settings = rebuild.shim_settings();
        settings.exempt_dirs = self.exempt_object_dirs();
        let id = text::digest([&rebuild.id(&settings), &self.foundation.digest]);
        let path = self.workspace.context.work.tree("cmake", &id)?;
        for exempt in &mut settings.exempt_dirs {
            *exempt = path.join(text::relative(exempt, &self.plain.build));
        }
        rebuild.mirror.configure(&settings)?;

        let mut env = self.workspace.setup.env.clone();
        rebuild.redirect(&mut env)?;
        let cache = Cache::read(&self.plain.build)?;
        let (detection, old_cache) = if redirect::names_its_compiler(&self.plain) {
            (None, OldCache::Unusable)
        } else {
            let shim = rebuild.mirror.compiler();
            let found = Detection::of(&cache, &path).map(|found| found.with_cuda_compiler(&shim));
            (found, OldCache::Usable)
        };
        Ok(BuildDir {
            defines: redirect::definitions(&cache, rebuild)?,
            path,
            env,
            detection,
            old_cache,
        })
    }

    fn build_in(&self, dir: &BuildDir) -> Result<Build<'_>> {
        let workspace = &self.workspace;
        guard_against_partial_files(&dir.path, || {
            let reply = workspace.setup.configure(dir)?;
            let configuration = &reply.configurations[self.configuration];
            let built = workspace.compile(&reply, configuration, &dir.env)?;
            // The libraries that the build makes can be found only after it.
            let project = workspace.describe(&reply, configuration);
            self.finished(&project, &built, &dir.path)
        })
    }

    /// The build in `dir`, in which the targets with the indices `built` are up to date.
    fn finished(
        &self,
        project: &Project,
        built: &BTreeSet<usize>,
        dir: &Path,
    ) -> Result<Build<'_>> {
        let mut project = self.workspace.read_built_files(project, built);
        project.restrict(built.iter().copied());
        let lister = CtestLister {
            ctest: self.workspace.ctest(&self.plain, self.configuration(), dir),
            source: self.workspace.setup.source.clone(),
            programs: ctest::programs(&project, &self.workspace.setup.preset_env),
            named_files: scope::named_files(
                &self.plain,
                &self.configuration().targets,
                &self.workspace.context.targets,
            )?,
        };
        Ok(Build {
            project,
            build_dirs: vec![dir.to_owned()],
            lister: Box::new(lister),
        })
    }
}

impl Builder for Cmake<'_> {
    fn project(&self) -> &Project {
        self.named_part.as_ref().unwrap_or(&self.project)
    }

    fn idle_settings(&self) -> Vec<Diagnostic> {
        let given = &self.workspace.setup.given;
        idle_settings::idle_settings(&self.plain, self.configuration(), given)
    }

    fn compiler(&self) -> Option<Compiler> {
        flags::compiler(&self.plain).or_else(|| {
            let nvcc = toolkit::nvcc(&self.workspace.context.search)?;
            Some(Compiler::new(&nvcc, Dialect::Nvcc))
        })
    }

    fn users_build(&self) -> Result<Option<Build<'_>>> {
        let Some(cache) = self.workspace.unchanged_cache() else {
            return Ok(None);
        };
        if self.overrides_build_type(cache) {
            return Ok(None);
        }
        let users = current::UsersBuild {
            cache,
            reply: &self.plain,
            configuration: self.configuration(),
        };
        let project = users.with_their_paths(&self.project);
        let scope = self.workspace.scope(&self.plain, self.configuration())?;
        if !users.is_up_to_date(&project, &scope.built) {
            return Ok(None);
        }
        self.finished(&project, &scope.built, &cache.dir).map(Some)
    }

    fn build_unchanged(&self) -> Result<Build<'_>> {
        self.build_in(&self.workspace.plain_dir())
    }

    fn rebuild(&self, rebuild: &Rebuild) -> Result<Build<'_>> {
        self.build_in(&self.prepare(rebuild)?)
    }
}

impl Workspace<'_> {
    /// Our build directory with the user's configuration as it is.
    fn plain_dir(&self) -> BuildDir {
        let path = self.context.work.path.join("cmake");
        let users = self.unchanged_cache();
        BuildDir {
            detection: users.and_then(|cache| Detection::of(cache, &path)),
            path,
            old_cache: OldCache::Usable,
            defines: Vec::new(),
            env: self.setup.env.clone(),
        }
    }

    /// The cache of the user's build directory, unless the options change its configuration.
    fn unchanged_cache(&self) -> Option<&Cache> {
        let options = &self.options;
        if !options.defines.is_empty() || options.preset.is_some() || options.generator.is_some() {
            return None;
        }
        self.setup.inherited.as_ref()
    }

    /// The indices of the configurations to audit. There is at least one, and the first is built.
    fn configurations(&self, reply: &Reply) -> Result<Vec<usize>> {
        let all = &reply.configurations;
        if all.is_empty() {
            let dir = reply.build.display();
            bail!("the reply in {dir} has no configuration");
        }
        if let Some(wanted) = &self.options.build_type
            && all.len() > 1
        {
            let names: Vec<&String> = all.iter().map(|each| &each.name).collect();
            let Some(index) = names
                .iter()
                .position(|name| name.eq_ignore_ascii_case(wanted))
            else {
                let names = text::listed(names, 10);
                bail!("the project has no configuration `{wanted}`; it has {names}");
            };
            return Ok(vec![index]);
        }
        let by_preset = self.testing.configuration.as_deref();
        let default = by_preset.or(reply.variable("CMAKE_DEFAULT_BUILD_TYPE"));
        let first = all
            .iter()
            .position(|each| default.is_some_and(|name| each.name.eq_ignore_ascii_case(name)))
            .unwrap_or(0);
        let mut indices = vec![first];
        if matches!(self.context.goal, Goal::Audit | Goal::AuditBuiltFiles) {
            indices.extend((0..all.len()).filter(|index| *index != first));
        }
        Ok(indices)
    }

    /// One project with the units of all these configurations.
    fn describe_all(&self, reply: &Reply, configurations: &[usize]) -> Result<Project> {
        let mut all = Project {
            root: reply.source.clone(),
            units: Vec::new(),
        };
        for index in configurations {
            let configuration = &reply.configurations[*index];
            let project = self.describe(reply, configuration);
            if self.context.goal == Goal::AuditBuiltFiles {
                let built = self.compile(reply, configuration, &self.setup.env)?;
                all.append(self.read_built_files(&project, &built));
            } else {
                all.append(read_prebuilt_files(&project));
            }
        }
        Ok(all)
    }

    fn describe(&self, reply: &Reply, configuration: &Configuration) -> Project {
        describe::describe(reply, configuration, &self.setup.env, &self.context.exempt)
    }

    fn ctest(&self, reply: &Reply, configuration: &Configuration, dir: &Path) -> ctest::Ctest {
        ctest::Ctest {
            program: reply.ctest.clone(),
            build: dir.to_owned(),
            configuration: configuration.name.clone(),
            users_build: self.options.build_dir.clone(),
            testing: self.testing.clone(),
        }
    }

    fn scope(&self, reply: &Reply, configuration: &Configuration) -> Result<Scope> {
        let ctest = self.ctest(reply, configuration, &reply.build);
        scope::scope(reply, &configuration.targets, self.context, &ctest)
    }

    /// Builds what the goal needs, and returns the indices of those targets.
    fn compile(
        &self,
        reply: &Reply,
        configuration: &Configuration,
        env: &Env,
    ) -> Result<BTreeSet<usize>> {
        let scope = self.scope(reply, configuration)?;
        compile::compile(reply, configuration, &scope, self.context.jobs, env)?;
        Ok(scope.built)
    }

    /// Reads the built files of these targets, and of the libraries that they link.
    fn read_built_files(&self, project: &Project, built: &BTreeSet<usize>) -> Project {
        let linked = reachable(built.iter().copied(), |index| &project.units[index].links);
        let wanted = BTreeSet::from_iter(linked);
        let mut read = binary::read_artifacts(
            project,
            |index, _| wanted.contains(&index),
            |file| file.starts_with(&self.context.work.path) || is_built_by(project, file),
        );
        nvrtc::settle(&mut read, built);
        let mut programs = Vec::from_iter(built.iter().copied());
        programs.retain(|index| read.units[*index].is_executable);
        loaded::add_for_programs(&mut read, &programs, &self.setup.env, &self.context.exempt);
        read
    }
}

/// Reads the libraries that exist before anything is built.
fn read_prebuilt_files(project: &Project) -> Project {
    binary::read_artifacts(
        project,
        |_, unit| unit.origin == Origin::Prebuilt,
        |_| false,
    )
}

fn is_built_by(project: &Project, file: &Path) -> bool {
    project
        .units
        .iter()
        .filter(|unit| unit.origin == Origin::Built)
        .any(|unit| unit.files.iter().any(|own| own == file))
}
