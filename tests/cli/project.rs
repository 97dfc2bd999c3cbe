//! Checks of the checkout itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{read, read_dir, read_to_string};
use std::path::{Path, PathBuf};

use crate::common::sha256;

fn files_under(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.flat_map(|path| if path.is_dir() { files_under(&path, extension) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

#[test]
fn the_compiled_kernels_are_from_the_current_sources_and_flags() {
    let kernels = Path::new("kernels");
    for source in files_under(kernels, "cu") {
        let source = source.strip_prefix(kernels).unwrap();
        let list = read_to_string(kernels.join("compiled").join(source).with_extension("sha256")).unwrap();
        let files: Vec<_> = list.lines().filter_map(|line| line.split_once("  ")).collect();
        assert_eq!([files[0].1, files[1].1], ["nvcc.flags", source.to_str().unwrap()]);
        for (digest, name) in files {
            assert_eq!(
                sha256(&read(kernels.join(name)).unwrap()),
                digest,
                "{name} has changed; run scripts/build-kernels"
            );
        }
    }
}

/// Each module of src/, such as `seq::bam`, with its code but without its tests and comments.
fn modules() -> BTreeMap<String, String> {
    let module = |path: PathBuf| {
        let name = path.strip_prefix("src").unwrap().with_extension("").to_str().unwrap().replace('/', "::");
        let text = read_to_string(path).unwrap();
        let lines = text.lines().take_while(|line| !line.ends_with("mod tests {"));
        (
            name.trim_end_matches("::mod").to_string(),
            lines.filter(|line| !line.trim_start().starts_with("//")).collect(),
        )
    };
    let is_test = |name: &str| ["tests", "testing"].iter().any(|word| name.contains(word));
    files_under(Path::new("src"), "rs")
        .into_iter()
        .map(module)
        .filter(|(name, _): &(String, _)| !is_test(name) && name != "lib")
        .collect()
}

/// The modules that the `crate::` and `super::` paths of `code` lead to, and its own submodules.
fn used_by(name: &str, code: &str, modules: &BTreeMap<String, String>) -> BTreeSet<String> {
    let parent = name.rsplit_once("::").map_or(String::new(), |(parent, _)| format!("{parent}::"));
    let mut paths = Vec::new();
    for (marker, base) in [("crate::", ""), ("super::", &parent)] {
        for rest in code.split(marker).skip(1) {
            let (path, rest) = rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap());
            let group = rest.strip_prefix('{').map_or("", |group| group.split('}').next().unwrap());
            paths.extend(group.split(',').map(|item| format!("{base}{path}{}", item.trim())));
        }
    }
    let module_of = |path: &String| {
        modules
            .keys()
            .filter(|module| format!("{path}::").starts_with(&format!("{module}::")))
            .max_by_key(|module| module.len())
    };
    let children = modules.keys().filter(|other| other.rsplit_once("::").is_some_and(|(parent, _)| parent == name));
    // A macro names the path of its own file.
    paths
        .iter()
        .filter(|_| !code.contains("macro_rules!"))
        .filter_map(module_of)
        .chain(children)
        .filter(|used| *used != name)
        .cloned()
        .collect()
}

#[test]
fn a_folder_uses_only_those_above_it_in_the_design_and_no_two_files_use_each_other() {
    let design = read_to_string("docs/design.md").unwrap();
    let rooms: Vec<&str> =
        design.lines().filter_map(|line| line.strip_prefix("| `src/")?.split(['`', '.']).next()).collect();
    let place = |module: &str| {
        rooms
            .iter()
            .position(|room| module.split("::").next() == Some(room))
            .unwrap_or_else(|| panic!("docs/design.md has no row for {module}"))
    };
    let modules = modules();
    let mut uses: BTreeMap<_, _> = modules.iter().map(|(name, code)| (name, used_by(name, code, &modules))).collect();
    assert!(uses.values().map(BTreeSet::len).sum::<usize>() > 3 * modules.len());
    for (name, used) in &uses {
        used.iter().for_each(|other| assert!(place(other) <= place(name), "{name} uses {other}"));
        assert!(name.starts_with("cli") || !modules[*name].contains("clap"), "{name} uses clap");
    }
    // What is left after peeling off the modules that use no other, or that no other uses, is circles.
    let is_loose = |uses: &BTreeMap<&String, BTreeSet<String>>, name: &String| {
        uses[name].iter().all(|other| !uses.contains_key(other)) || uses.values().all(|used| !used.contains(name))
    };
    while let Some(&name) = uses.keys().find(|name| is_loose(&uses, name)) {
        uses.remove(name);
    }
    assert!(uses.is_empty(), "there is a circle among {uses:?}");
}
