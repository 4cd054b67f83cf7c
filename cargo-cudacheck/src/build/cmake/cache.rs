//! Reads `CMakeCache.txt`, and replays its entries in another build directory. The file cannot
//! simply be copied, because CMake refuses a cache that was made for another directory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::configure::DETECTION_SCRIPT;
use crate::sys::files::RealPath;
use crate::sys::text;

pub struct Cache {
    /// The build directory that the cache belongs to.
    pub dir: PathBuf,
    entries: BTreeMap<String, Entry>,
}

pub(super) struct Entry {
    pub name: String,
    /// CMake's type for it, such as `PATH` or `INTERNAL`.
    kind: String,
    pub value: String,
}

/// An argument for a CMake command that stands for exactly this text.
pub fn literal(text: &str) -> String {
    let escaped = text::pattern!(r#"[\\"$]"#).replace_all(text, r"\$0");
    format!("\"{escaped}\"")
}

/// A line of a script for `cmake -C` that sets one cache entry.
pub fn set_command(name: &str, kind: &str, value: &str) -> String {
    format!(
        "set({} {} CACHE {kind} \"\")\n",
        literal(name),
        literal(value)
    )
}

impl Cache {
    pub fn read(dir: &Path) -> Result<Self> {
        let file = dir.join("CMakeCache.txt");
        ensure!(
            file.exists(),
            "{} is not a configured CMake build directory: it has no CMakeCache.txt",
            dir.display()
        );
        let cache = Self::parse(dir.real_path()?, &text::read(&file)?);
        // A copy names the sources of the original. CMake refuses it too.
        if let Some(original) = cache.get("CMAKE_CACHEFILE_DIR") {
            ensure!(
                same_file::is_same_file(original, dir).unwrap_or(false),
                "{} was copied or moved from {original}, and still names the sources that it had \
                 there; remove its CMakeCache.txt and configure it again",
                cache.dir.display()
            );
        }
        Ok(cache)
    }

    fn parse(dir: PathBuf, content: &str) -> Self {
        let entries = content
            .lines()
            .filter_map(Entry::parse)
            .map(|entry| (entry.name.clone(), entry))
            .collect();
        Self { dir, entries }
    }

    /// The value of an entry. An empty value counts as none.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.entries.get(name)?.value.as_str();
        if value.is_empty() { None } else { Some(value) }
    }

    pub fn source_dir(&self) -> Result<PathBuf> {
        let dir = self.get("CMAKE_HOME_DIRECTORY").with_context(|| {
            let file = self.dir.join("CMakeCache.txt");
            format!(
                "{} is damaged: it names no source directory",
                file.display()
            )
        })?;
        Ok(dir.into())
    }

    /// The entries that the user or the project may have set, without CMake's own records, and
    /// without the script of which each of our build directories has its own copy.
    pub(super) fn settings(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .values()
            .filter(|entry| entry.kind != "INTERNAL" && entry.kind != "STATIC")
            .filter(|entry| !entry.value.ends_with(DETECTION_SCRIPT))
    }

    /// A script for `cmake -C` that gives the build directory `new` the settings whose names start
    /// with `prefix`. Paths of outputs in this directory become paths in the new one.
    pub(super) fn replay(&self, new: &Path, prefix: &str) -> String {
        let old_dir = self.own_dir_pattern();
        let mut script = self.reuse_downloads();
        for entry in self
            .settings()
            .filter(|entry| entry.name.starts_with(prefix))
        {
            let value = match &old_dir {
                Some(old_dir) if !entry.names_an_input() => moved(&entry.value, old_dir, new),
                _ => entry.value.clone(),
            };
            // This is the type of an entry that was given as `-DNAME=VALUE`. `set` refuses it.
            let kind = match entry.kind.as_str() {
                "UNINITIALIZED" => "STRING",
                kind => kind,
            };
            script += &set_command(&entry.name, kind, &value);
        }
        script
    }

    /// A pattern for this build directory inside a value, with the character after it as group 1.
    /// There is none if the sources lie in the build directory, since their paths must not move.
    fn own_dir_pattern(&self) -> Option<regex::Regex> {
        let dir = self
            .get("CMAKE_CACHEFILE_DIR")
            .map_or(self.dir.as_path(), Path::new);
        if self
            .source_dir()
            .is_ok_and(|source| source.starts_with(dir))
        {
            return None;
        }
        let dir = regex::escape(&text::slashed(dir));
        regex::Regex::new(&format!(r#"{dir}($|[/; "])"#)).ok()
    }

    /// A script that points FetchContent at what it has downloaded for this build directory.
    fn reuse_downloads(&self) -> String {
        let mut script = String::new();
        let Some(base) = self.get("FETCHCONTENT_BASE_DIR") else {
            return script;
        };
        for path in entries_of(Path::new(base)) {
            if let Some(package) = text::file_name(&path).strip_suffix("-src") {
                let name = format!("FETCHCONTENT_SOURCE_DIR_{}", package.to_uppercase());
                if self.get(&name).is_none() {
                    script += &set_command(&name, "PATH", &text::slashed(&path));
                }
            }
        }
        script
    }
}

impl Entry {
    /// Reads a line of the form `NAME:TYPE=VALUE`. A name that holds a colon is in double quotes.
    fn parse(line: &str) -> Option<Self> {
        let shape = text::pattern!(r#"^(?:"([^"]*)"|([^#/:][^:]*)):(\w+)=(.*)$"#);
        let [name, kind, value] = shape.captures(line)?.extract().1;
        // CMake puts a value that ends in a space in single quotes.
        let unquoted = value
            .strip_prefix('\'')
            .and_then(|inner| inner.strip_suffix('\''));
        Some(Self {
            name: name.to_owned(),
            kind: kind.to_owned(),
            value: unquoted.unwrap_or(value).to_owned(),
        })
    }

    /// Whether the value is something that the build reads. A package manager or the user may have
    /// put it into the old build directory, and it will not be in the new one.
    fn names_an_input(&self) -> bool {
        let input_names = text::pattern!(concat!(
            r"^(CMAKE_(PREFIX|MODULE)_PATH|FETCHCONTENT_SOURCE_DIR_.*|_?VCPKG_.*",
            r"|.*_ROOT|.*_INCLUDE_DIRS?)$",
        ));
        let path = Path::new(&self.value);
        let may_be_package_dir = self.name.ends_with("_DIR") && !self.name.contains("BINARY");
        input_names.is_match(&self.name)
            || path.is_file()
            || (may_be_package_dir && holds_package_config(path))
    }
}

fn moved(value: &str, old_dir: &regex::Regex, new_dir: &Path) -> String {
    let replacement = |found: &regex::Captures| text::slashed(new_dir) + &found[1];
    old_dir.replace_all(value, replacement).into_owned()
}

/// Whether `find_package` would find a package in this folder.
fn holds_package_config(dir: &Path) -> bool {
    entries_of(dir).any(|file| {
        text::file_name(&file)
            .to_lowercase()
            .ends_with("config.cmake")
    })
}

/// The paths in a folder. A folder that cannot be read has none.
fn entries_of(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache(content: &str) -> Cache {
        Cache::parse("/old".into(), content)
    }

    #[test]
    fn entries_are_read_as_cmake_writes_them() {
        let cache = cache(
            "# A:STRING=comment\r\n//B:STRING=help\r\nC:STRING=x=y\r\n\
             \"D::E\":PATH=/d\r\nF:STRING='-O2 '\r\nG:STRING=\r\n",
        );
        assert_eq!(cache.entries.len(), 4);
        assert_eq!(cache.get("C"), Some("x=y"));
        assert_eq!(cache.get("D::E"), Some("/d"));
        assert_eq!(cache.get("F"), Some("-O2 "));
        assert_eq!(cache.get("G"), None);
    }

    #[test]
    fn text_stays_text_in_a_script() {
        assert_eq!(literal(r#"a"b\c${d};e"#), r#""a\"b\\c\${d};e""#);
    }

    #[test]
    fn a_replay_moves_outputs_and_leaves_inputs() {
        let cases = [
            (
                "A:PATH=/old/bin;/old",
                set_command("A", "PATH", "/new/bin;/new"),
            ),
            ("A:PATH=/older", set_command("A", "PATH", "/older")),
            (
                "A_ROOT:PATH=/old/a",
                set_command("A_ROOT", "PATH", "/old/a"),
            ),
            ("A:UNINITIALIZED=1", set_command("A", "STRING", "1")),
            ("A:INTERNAL=1", String::new()),
            ("B:STRING=1", String::new()),
            (
                "CMAKE_HOME_DIRECTORY:INTERNAL=/old\nA:PATH=/old/src",
                set_command("A", "PATH", "/old/src"),
            ),
        ];
        for (content, script) in cases {
            assert_eq!(cache(content).replay(Path::new("/new"), "A"), script);
        }
    }

    #[test]
    fn downloads_are_reused() {
        let dir = tempfile::tempdir().unwrap();
        let source = dir.path().join("gtest-src");
        std::fs::create_dir(&source).unwrap();
        std::fs::create_dir(dir.path().join("gtest-build")).unwrap();
        let cache = cache(&format!(
            "FETCHCONTENT_BASE_DIR:PATH={}",
            dir.path().display()
        ));
        let expected = set_command(
            "FETCHCONTENT_SOURCE_DIR_GTEST",
            "PATH",
            &text::slashed(source),
        );
        assert_eq!(cache.reuse_downloads(), expected);
    }
}
