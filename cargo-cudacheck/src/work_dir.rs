//! The folder in which the tool builds and keeps logs. One run at a time holds it.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::diagnostic::Diagnostic;
use crate::{os, process, text, ui};

const LOCK: &str = ".cudacheck-lock";

pub struct WorkDir {
    pub path: PathBuf,
    _lock: File,
}

impl WorkDir {
    /// Creates the folder if need be, and waits for any other run that uses it.
    pub fn open(path: &Path) -> Result<Self> {
        create_dir(path)?;
        let path = path.canonicalize()?;
        // The folder gets a `.gitignore` that hides all of it, and parts of it are deleted.
        if fs::read_dir(&path)?.next().is_some() && !is_work_dir(&path) {
            bail!("{} holds other files; name an empty or new folder with --work-dir", path.display());
        }
        let lock = process::create(&path.join(LOCK))?;
        for attempt in 0.. {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if os::interrupted() => bail!(Diagnostic::interrupted()),
                Err(TryLockError::WouldBlock) if attempt == 0 => {
                    ui::status("Waiting", format!("for another run that uses {}", path.display()))
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(100)),
                Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
            }
        }
        write(&path.join(".gitignore"), "*\n")?;
        Ok(Self { path, _lock: lock })
    }

    /// A work directory inside this one that no other run holds. With it, this one can be let go.
    pub fn slot(&self, name: &str) -> Result<Self> {
        let path = |number: u32| self.path.join(format!("{name}-{number}"));
        let is_held = |number: &u32| File::open(path(*number).join(LOCK)).is_ok_and(|lock| lock.try_lock().is_err());
        Self::open(&path((1..u32::MAX).find(|number| !is_held(number)).unwrap_or(0)))
    }

    /// An empty folder of this name.
    pub fn fresh(&self, name: &str) -> Result<PathBuf> {
        let dir = self.path.join(name);
        remove_dir(&dir)?;
        create_dir(&dir)?;
        Ok(dir)
    }
}

fn is_work_dir(dir: &Path) -> bool {
    dir.join(LOCK).exists()
}

/// The files of a project below `root`, in a fixed order, without build trees and version control.
pub fn project_files(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let wanted = |entry: &walkdir::DirEntry| {
        let marks = [LOCK, "CMakeCache.txt", "CACHEDIR.TAG", ".rustc_info.json", "pyvenv.cfg"];
        let foreign = || entry.file_name() == ".git" || marks.iter().any(|mark| entry.path().join(mark).exists());
        entry.depth() == 0 || !entry.file_type().is_dir() || !foreign()
    };
    let entries = walkdir::WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(wanted).flatten();
    entries.filter(|entry| !entry.file_type().is_dir()).map(walkdir::DirEntry::into_path)
}

/// Changes when the file does.
pub fn stamp(file: &Path) -> String {
    format!("{file:?} {:?}", fs::metadata(file).ok().map(|file| (file.len(), file.modified().ok())))
}

pub fn create_dir(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))
}

pub fn remove_dir(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir).with_context(|| format!("cannot remove {}", dir.display()))?;
    }
    Ok(())
}

/// Replaces the file whole or not at all. A file that already has this content keeps its time stamp.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content.as_ref()) {
        return Ok(());
    }
    replace(path, |file| Ok(file.write_all(content.as_ref())?))
}

/// Fills a temporary file beside `path`, then gives it that name and the old file's permissions.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let attempt = || -> Result<()> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let dir = path.parent().context("it is not a file name")?;
        fs::create_dir_all(dir)?;
        let mut partial = tempfile::Builder::new().prefix(".partial").make_in(dir, |name| File::create_new(name))?;
        fill(partial.as_file_mut())?;
        if let Ok(old) = fs::metadata(&path) {
            partial.as_file().set_permissions(old.permissions())?;
        }
        partial.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// Writes a script at `path` that runs this program with `arguments`, then its own.
pub fn write_launcher(path: &Path, arguments: &[&str]) -> Result<()> {
    let words = std::iter::once(text::lossy(process::this_program()?)).chain(arguments.iter().map(text::lossy));
    write(path, os::forwarding_script(&text::shell(words)))?;
    Ok(os::make_executable(path)?)
}

/// Runs `build` in `dir`. If an earlier build there was cut short, by a kill or a full disk, the folder is emptied
/// first: a build tool would take a half-written output for a finished one.
pub fn guarded_build<T>(dir: &Path, build: impl FnOnce() -> Result<T>) -> Result<T> {
    let mark = dir.with_extension("unfinished");
    if mark.exists() {
        remove_dir(dir)?;
    }
    write(&mark, "")?;
    let result = build();
    let failure = result.as_ref().err().map(|error| error.downcast_ref::<Diagnostic>());
    let cut_short = |diagnostic: &Diagnostic| {
        let output = diagnostic.output.as_deref().unwrap_or_default();
        text::pattern!(r"No space left|quota exceeded|File too large|Killed|signal \d").is_match(output)
            || output.is_empty()
    };
    if !os::interrupted()
        && failure.is_none_or(|diagnostic| diagnostic.is_some_and(|diagnostic| !cut_short(diagnostic)))
    {
        fs::remove_file(&mark)?;
    }
    result
}
