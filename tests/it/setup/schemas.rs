//! The schemas for editors agree with the loaders. `UPDATE_DOCS=1 cargo test manual` rewrites them.

use racemark::Manifest;
use racemark::harness::schema;
use serde_json::Value;

use super::support::Folder;
use crate::analysis::manual::{assert_current, blocks, read};

fn faults(schema: &Value, text: &str) -> Vec<String> {
    let document = serde_json::to_value(text.parse::<toml::Table>().unwrap()).unwrap();
    let validator = jsonschema::validator_for(schema).unwrap();
    validator.iter_errors(&document).map(|error| format!("{}: {error}", error.instance_path())).collect()
}

#[track_caller]
pub fn assert_valid(schema: &Value, text: &str) {
    assert_eq!(faults(schema, text), [""; 0], "{text}");
}

#[test]
fn the_manuals_schemas_are_current() {
    assert_current("schemas/config.json", &format!("{:#}\n", schema::configuration()));
    assert_current("schemas/manifest.json", &format!("{:#}\n", schema::manifest()));
}

#[test]
fn the_documented_configurations_are_valid() {
    let schema = schema::configuration();
    assert_valid(&schema, &read("examples/racemark.toml"));
    for page in ["configuration", "review", "setup", "sources", "summaries", "sweeps"]
        .map(|page| read(&format!("docs/{page}.md")))
    {
        let examples = blocks(&page, "toml");
        assert!(!examples.is_empty());
        examples.into_iter().for_each(|example| assert_valid(&schema, example));
    }
}

#[test]
fn the_schema_refuses_what_the_loader_refuses() {
    let schema = schema::configuration();
    for text in [
        "lisen = ':80'",
        "risk_level = 'extreme'",
        "investigation.max_traces = 0",
        "services.a.name = 'b'",
        "webhooks.a = { type = 'pagerduty' }",
        "webhooks.a = { type = 'pagerduty', secrets = ['s'], secret = 's' }",
        "sources.a = { type = 'temp', url = 'http://127.0.0.1' }",
        "sources.a = { type = 'tempo', url = 'http://127.0.0.1', tenent = 't' }",
        "models.default = { type = 'openai', name = 'm', dedline = '1s' }",
        "sinks.a = { type = 'file', path = 'p', onn = [] }",
    ] {
        let run = Folder::new().with("racemark.toml", text).run("doctor --config racemark.toml --offline", &[]);
        assert!(run.code == 2 && !faults(&schema, text).is_empty(), "{text}");
    }
}

#[test]
fn the_manifests_schema_agrees_with_its_parser() {
    let schema = schema::manifest();
    for file in ["examples/inventory.manifest.toml", "tests/fixtures/sources/inventory.toml"] {
        assert_valid(&schema, &read(file));
    }
    for example in blocks(&read("docs/manifest.md"), "toml") {
        assert!(Manifest::parse(example).is_ok(), "{example}");
    }
    for (text, is_valid) in [
        ("tools.a = { op = 'update', resource = ['a', 'b'], delta = '-args.n' }", true),
        ("suppress = [{ fingerprint = 'f', reason = 'r', until = '2027-03-01' }]", true),
        ("suppress = [{ fingerprint = 'f' }]", false),
        ("tools.a = { op = 'reed', resource = 'a' }", false),
        ("tools.a = { op = 'read', resource = 1 }", false),
        ("tools.a = { op = 'none', inferred = true }", false),
        ("staleness_window = 5", false),
    ] {
        assert_eq!([Manifest::parse(text).is_ok(), faults(&schema, text).is_empty()], [is_valid; 2], "{text}");
    }
}
