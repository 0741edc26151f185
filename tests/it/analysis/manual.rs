//! The manual and the published schema say what the code does. `UPDATE_DOCS=1 cargo test manual` rewrites them.

use std::fs;

use racemark::Report;
use racemark::report::{Kind, Severity};

use super::support::{racemark, report};
use crate::support::manual::{assert_current, blocks, read};

#[test]
fn the_report_schema_is_current() {
    assert_current("schemas/report.json", &format!("{:#}\n", schemars::schema_for!(Report).as_value()));
}

/// What stands under a second-level heading.
fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    let found = page.split("\n## ").find_map(|section| section.strip_prefix(heading)?.strip_prefix('\n'));
    found.unwrap_or_else(|| panic!("the page has no section for {heading}"))
}

#[test]
fn each_rule_has_a_section_whose_example_races_and_whose_look_alike_does_not() {
    let page = read("docs/rules.md");
    let tools = blocks(&page, "toml")[0];

    let kinds = schemars::schema_for!(Kind);
    let kinds = kinds.as_value()["oneOf"].as_array().unwrap();
    assert!(!kinds.is_empty());
    for name in kinds.iter().map(|kind| kind["const"].as_str().unwrap()) {
        assert!(page.contains(&format!("(#{name})")), "the index does not link to {name}");
        if section(&page, name).contains("Only a model reports") {
            continue;
        }
        let [example, look_alike] = blocks(section(&page, name), "json")[..] else {
            panic!("{name} needs an example and a look-alike")
        };
        assert_eq!(
            report(example, tools).findings.iter().map(|finding| finding.kind.name()).collect::<Vec<_>>(),
            [name]
        );
        for finding in report(look_alike, tools).findings {
            assert!(finding.kind.name() != name && finding.severity == Severity::Low, "{name}: {}", finding.summary);
        }
    }
}

#[test]
fn the_output_shown_for_a_lost_update_is_current() {
    let page = read("docs/rules.md");
    let manifest = tempfile::NamedTempFile::new().unwrap();
    fs::write(&manifest, blocks(&page, "toml")[0]).unwrap();

    let example = blocks(section(&page, "lost_update"), "json")[0];
    let output = racemark(&["analyze", "-", "--manifest", manifest.path().to_str().unwrap()], example).stdout;
    let (before, after) = page.split_once("```text\n").unwrap();
    assert_current("docs/rules.md", &format!("{before}```text\n{output}```{}", after.split_once("```").unwrap().1));
}
