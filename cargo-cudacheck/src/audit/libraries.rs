//! Units for the prebuilt libraries that a project links.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::files::{is_vendor_library, prebuilt};
use crate::project::{Origin, Project, Unit};
use crate::{device_code, os, text};

/// The file that `-lNAME` means, in `dirs` or else where the linker looks by itself.
pub fn find_library(name: &str, dirs: &[PathBuf]) -> Option<PathBuf> {
    static DEFAULT: LazyLock<Vec<PathBuf>> = LazyLock::new(os::linker_dirs);
    let files = name
        .strip_prefix(':')
        .map_or_else(|| vec![format!("lib{name}.so"), format!("lib{name}.a")], |file| vec![file.to_owned()]);
    dirs.iter()
        .chain(DEFAULT.iter())
        .flat_map(|dir| files.iter().map(|file| dir.join(file)))
        .find(|path| path.is_file())
}

/// The libraries that have a unit already.
#[derive(Default)]
pub struct Libraries(HashMap<PathBuf, Option<usize>>);

impl Libraries {
    /// The unit for a library, with those for the libraries that it loads. `None` for the toolkit's runtime and
    /// NVIDIA's shared libraries. Their static ones get a unit so that their kernels are not taken for the program's.
    pub fn add(
        &mut self,
        project: &mut Project,
        file: &Path,
        site: impl Fn() -> Option<(PathBuf, u32)>,
    ) -> Option<usize> {
        if let Some(known) = self.0.get(file) {
            return *known;
        }
        let index = self.unit(project, file, site());
        self.0.insert(file.to_owned(), index);
        if let Some(index) = index {
            let loaded = device_code::libraries(file).map(|libraries| libraries.found).unwrap_or_default();
            let links = loaded
                .iter()
                .filter_map(|library| self.unit(project, library, site()))
                .filter(|link| *link != index)
                .collect();
            project.units[index].links = links;
        }
        index
    }

    fn unit(&mut self, project: &mut Project, file: &Path, site: Option<(PathBuf, u32)>) -> Option<usize> {
        *self.0.entry(file.canonicalize().unwrap_or_else(|_| file.to_owned())).or_insert_with(|| {
            let is_vendor = is_vendor_library(file);
            if is_vendor && text::pattern!(r"cudart|cudadevrt|culibos|\.so").is_match(&text::file_name(file)) {
                return None;
            }
            project.units.push(Unit {
                site,
                origin: if is_vendor { Origin::Vendor } else { Origin::Prebuilt },
                ..prebuilt(file)
            });
            Some(project.units.len() - 1)
        })
    }
}
