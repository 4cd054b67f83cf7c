//! Tells whether two runs of CMake in one build directory have given the same targets.
//!
//! The files of the two replies cannot simply be compared. CMake lists a target's dependencies in
//! the order in which they happen to lie in its memory, and numbers the backtraces to match.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use serde_json::Value;

use super::file_api;
use crate::sys::text;

/// A text that differs between two replies if any target does.
pub fn digest(build: &Path) -> Result<String> {
    let mut files: Vec<PathBuf> = Vec::new();
    for entry in fs::read_dir(file_api::reply_dir(build))? {
        files.push(entry?.path());
    }
    let is_about_targets = text::pattern!(r"^(codemodel|directory|target)-");
    let mut parts: Vec<String> = files
        .par_iter()
        .filter(|file| is_about_targets.is_match(&text::file_name(file)))
        .map(|file| text::read_json(file).map(digest_of_file))
        .collect::<Result<_>>()?;
    parts.sort();
    parts.push(text::read(&build.join(file_api::FACTS))?);
    Ok(text::digest(parts))
}

fn digest_of_file(mut content: Value) -> String {
    remove_references(&mut content);
    if let Some(Value::Array(dependencies)) = content.get_mut("dependencies") {
        dependencies.sort_by_cached_key(Value::to_string);
    }
    text::digest([content.to_string()])
}

/// Removes the backtraces, and the names of other files, which hold a hash of their bytes.
fn remove_references(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !name.starts_with("backtrace") && name != "jsonFile");
            fields.values_mut().for_each(remove_references);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_references),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn digest_of_target(dependencies: [&str; 2], libraries: [&str; 2]) -> String {
        let numbered = dependencies.iter().enumerate();
        let listed = numbered.map(|(index, id)| json!({"id": id, "backtrace": index}));
        digest_of_file(json!({
            "dependencies": Vec::from_iter(listed),
            "backtraceGraph": {"nodes": dependencies},
            "link": {"commandFragments": libraries.map(|it| json!({"fragment": it}))},
        }))
    }

    #[test]
    fn the_order_of_dependencies_does_not_count_but_that_of_libraries_does() {
        let first = digest_of_target(["a", "b"], ["-la", "-lb"]);
        assert_eq!(first, digest_of_target(["b", "a"], ["-la", "-lb"]));
        assert_ne!(first, digest_of_target(["a", "c"], ["-la", "-lb"]));
        assert_ne!(first, digest_of_target(["a", "b"], ["-lb", "-la"]));
    }
}
