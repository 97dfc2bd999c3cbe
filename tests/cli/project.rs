//! Checks of the checkout itself.

use crate::common::sha256;

#[test]
fn the_compiled_kernels_are_from_the_current_sources() {
    let mut recorded: Vec<String> =
        std::fs::read_to_string("kernels/compiled/sources.sha256").unwrap().lines().map(Into::into).collect();
    let sources =
        std::fs::read_dir("kernels").unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let line = |path: std::path::PathBuf| {
        format!("{}  {}", sha256(&std::fs::read(&path).unwrap()), path.file_name().unwrap().display())
    };
    let mut current: Vec<String> = sources.map(line).collect();
    recorded.sort();
    current.sort();
    assert_eq!(recorded, current, "run scripts/build-kernels");
}
