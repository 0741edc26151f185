//! The manual and the published schema say what the code does. `UPDATE_DOCS=1 cargo test manual` rewrites them.

use std::fs;
use std::path::{Path, PathBuf};

use racemark::Report;
use racemark::report::{Kind, Severity};

use super::support::{racemark, report};

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

pub(crate) fn read(file: &str) -> String {
    fs::read_to_string(path(file)).unwrap_or_else(|error| panic!("{file}: {error}")).replace("\r\n", "\n")
}

#[track_caller]
pub(crate) fn assert_current(file: &str, current: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path(file), current).expect("the file is writable");
    }
    assert_eq!(read(file), current, "{file} is out of date; run UPDATE_DOCS=1 cargo test manual");
}

/// The code blocks of a page that are in `language`.
pub(crate) fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn the_report_schema_is_current() {
    assert_current("schemas/report.json", &format!("{:#}\n", schemars::schema_for!(Report).as_value()));
}

#[test]
fn each_rule_has_a_page_whose_example_races_and_whose_look_alike_does_not() {
    let index = read("docs/rules/README.md");
    let manifest = tempfile::NamedTempFile::new().unwrap();
    let tools = blocks(&index, "toml")[0];
    fs::write(&manifest, tools).unwrap();

    let kinds = schemars::schema_for!(Kind);
    let kinds = kinds.as_value()["oneOf"].as_array().unwrap();
    assert!(!kinds.is_empty());
    for name in kinds.iter().map(|kind| kind["const"].as_str().unwrap()) {
        assert!(index.contains(&format!("({name}.md)")), "the index does not link to {name}");
        let file = format!("docs/rules/{name}.md");
        let page = read(&file);
        let [example, look_alike] = blocks(&page, "json")[..] else {
            panic!("{file} needs an example and a look-alike")
        };
        assert_eq!(
            report(example, tools).findings.iter().map(|finding| finding.kind.name()).collect::<Vec<_>>(),
            [name]
        );
        for finding in report(look_alike, tools).findings {
            assert!(finding.kind.name() != name && finding.severity == Severity::Low, "{file}: {}", finding.summary);
        }

        let output = racemark(
            &["analyze", "-", "--risk-level", "low", "--manifest", manifest.path().to_str().unwrap()],
            example,
        )
        .stdout;
        let (before, after) = page.split_once("```text\n").unwrap();
        assert_current(&file, &format!("{before}```text\n{output}```{}", after.split_once("```").unwrap().1));
    }
}
