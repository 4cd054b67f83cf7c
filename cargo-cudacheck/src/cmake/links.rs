//! Which target links which, and the libraries on link lines that are no target.
//!
//! The File API's `dependencies` also lists targets that are only built first, and a link line lacks object libraries.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::custom::{ASK_TO_BUILD, by_hand};
use super::file_api::{Reply, Target};
use crate::audit::{self, Libraries};
use crate::project::{Origin, Project, Unit};
use crate::text;

/// `libx.so` for `libx.so.1.2`.
fn unversioned(path: &Path) -> String {
    text::pattern!(r"\.so(\.[\w]+)+$").replace(&text::lossy(path), ".so").into_owned()
}

/// The compiler's own libraries hold no kernels, and lie where only it looks.
fn is_runtime(name: &str) -> bool {
    const NAMES: &str =
        r"^(c|m|dl|rt|util|pthread|gcc(_s|_eh)?|g?omp|gfortran|quadmath|atomic|[a-z]+san|gcov|(std)?c\+\+\w*)$";
    text::pattern!(NAMES).is_match(name)
}

/// The files on the target's link line, each with the backtrace of the call that put it there.
fn link_line(reply: &Reply, target: &Target) -> Vec<(PathBuf, Option<usize>)> {
    let dir = reply.command_dir(target);
    let fragments = target.link.command_fragments.iter();
    let words: Vec<(String, Option<usize>)> =
        fragments.flat_map(|fragment| fragment.words().into_iter().map(|word| (word, fragment.backtrace))).collect();
    let search: Vec<PathBuf> = words
        .iter()
        .filter_map(|(word, _)| word.strip_prefix("-L"))
        .map(|folder| text::normalize(&dir.join(folder)))
        .collect();
    let file = |word: &str| match word.strip_prefix("-l") {
        Some(name) if is_runtime(name) => None,
        // One that is not there yet may be made by the build. If not, it cannot be read, and so is unknown.
        Some(name) => audit::find_library(name, &search).or_else(|| {
            let made_in = search.iter().find(|folder| folder.starts_with(&reply.build));
            Some(made_in.map_or(format!("lib{name}.so").into(), |folder| folder.join(format!("lib{name}.a"))))
        }),
        None => {
            let path = word
                .split(',')
                .find(|part| !part.starts_with('-') && text::pattern!(r"\.(a|o|so(\.\w+)*)$").is_match(part))?;
            (!word.contains("-soname")).then(|| text::normalize(&dir.join(path)))
        }
    };
    words.iter().filter_map(|(word, backtrace)| Some((file(word)?, *backtrace))).collect()
}

pub fn connect(project: &mut Project, reply: &Reply, targets: &[Target]) {
    let ids: HashMap<&String, usize> = targets.iter().enumerate().map(|(index, target)| (&target.id, index)).collect();
    let mut owners: HashMap<String, usize> = HashMap::new();
    for (index, target) in targets.iter().enumerate() {
        owners.extend(reply.artifacts(target).iter().map(|artifact| (unversioned(artifact), index)));
    }
    let mut libraries = Libraries::default();
    for (index, target) in targets.iter().enumerate() {
        let objects = target.sources.iter().filter(|source| source.compile_group_index.is_none());
        let mut links: BTreeSet<usize> =
            objects.filter_map(|source| owners.get(&text::lossy(reply.source_path(source))).copied()).collect();
        // These two have no link line.
        if target.kind == "STATIC_LIBRARY" || target.kind == "OBJECT_LIBRARY" {
            let is_link = |backtrace: Option<usize>| {
                !matches!(target.command_at(backtrace), None | Some("add_dependencies" | "add_custom_command"))
            };
            let linked = target
                .dependencies
                .iter()
                .filter(|dependency| is_link(dependency.backtrace))
                .filter_map(|dependency| ids.get(&dependency.id));
            links.extend(linked.filter(|other| targets[**other].kind.ends_with("_LIBRARY")));
        }
        for (file, backtrace) in link_line(reply, target) {
            let site =
                || target.site(backtrace, &reply.source).or_else(|| target.site(target.backtrace, &reply.source));
            links.extend(match owners.get(&unversioned(&file)) {
                Some(owner) => Some(*owner),
                None if file.starts_with(&reply.build) || (!file.exists() && file.starts_with(&reply.source)) => {
                    (!audit::is_vendor_library(&file)).then(|| {
                        let unknown =
                            Some(format!("an external project or a custom command builds it; {ASK_TO_BUILD}"));
                        project.units.push(Unit {
                            origin: Origin::Built,
                            unknown,
                            site: site(),
                            cure: by_hand(),
                            ..audit::prebuilt(&file)
                        });
                        owners.insert(unversioned(&file), project.units.len() - 1);
                        project.units.len() - 1
                    })
                }
                None => libraries.add(project, &file, site),
            });
        }
        links.remove(&index);
        project.units[index].links = Vec::from_iter(links);
    }
}
