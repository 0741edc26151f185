//! Reading the manual, and keeping generated files current.

use std::fs;
use std::path::{Path, PathBuf};

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

pub fn read(file: &str) -> String {
    fs::read_to_string(path(file)).unwrap_or_else(|error| panic!("{file}: {error}")).replace("\r\n", "\n")
}

#[track_caller]
pub fn assert_current(file: &str, current: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path(file), current).expect("the file is writable");
    }
    assert_eq!(read(file), current, "{file} is out of date; run UPDATE_DOCS=1 cargo test manual");
}

/// The code blocks of a page that are in `language`.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}
