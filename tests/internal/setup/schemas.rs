//! The schemas for editors agree with the loaders. `UPDATE_DOCS=1 cargo test manual` rewrites them.

use serde_json::Value;

use super::support::Folder;
use crate::analysis::meaning::Manifest;
use crate::service::config::schema;
use crate::support::manual::{assert_current, blocks, read};

const GENERATED_START: &str =
    "<!-- Generated from schemas/config.json. Edit the doc comments, and run: UPDATE_DOCS=1 cargo test manual -->";
const GENERATED_END: &str = "<!-- End of the generated part. -->";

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
    assert_current("schemas/manifest.json", &format!("{:#}\n", manifest_schema()));
}

#[test]
fn the_manuals_configuration_page_is_current() {
    let page = read("docs/configuration.md");
    let (head, _) = page.split_once(GENERATED_START).expect("the page has its first marker");
    let (_, tail) = page.split_once(GENERATED_END).expect("the page has its second marker");
    let keys = reference("", &schema::configuration());
    let current = format!("{head}{GENERATED_START}\n\n## Top level\n{keys}\n{GENERATED_END}{tail}");
    assert_current("docs/configuration.md", &current);
}

/// A table's own keys, those of each of its types, and then a section for each table below it.
fn reference(prefix: &str, table: &Value) -> String {
    let mut parts = Vec::new();
    let rows = key_rows("", table);
    if !rows.is_empty() {
        parts.push(format!("\n| Key | Meaning |\n|---|---|\n{rows}"));
    }
    if !list(&table["oneOf"]).is_empty() {
        parts.push("\n| `type` | Key | Meaning |\n|---|---|---|\n".to_owned());
    }
    for variant in list(&table["oneOf"]) {
        let name = code(&variant["properties"]["type"]["const"]);
        parts.push(format!("| **{name}** | | {} |\n", description(variant)));
        parts.push(key_rows("| ", variant));
    }
    for (key, property) in keys(table) {
        let Some((name, inner)) = subtable(key, property) else { continue };
        parts.push(format!("\n## `[{prefix}{name}]`\n\n{}\n", description(property)));
        parts.push(reference(&format!("{prefix}{name}."), inner));
    }
    parts.concat()
}

fn key_rows(leading_cells: &str, table: &Value) -> String {
    let mut rows = Vec::new();
    for (key, property) in keys(table) {
        if subtable(key, property).is_some() {
            continue;
        }
        let is_required = list(&table["required"]).iter().any(|name| name.as_str() == Some(key));
        let required = if is_required { " (required)" } else { "" };
        rows.push(format!("{leading_cells}| `{key}`{required} | {} |\n", meaning(property)));
    }
    rows.concat()
}

fn meaning(property: &Value) -> String {
    let mut sentences = vec![description(property).to_owned()];
    let choices = choices(property);
    if !choices.is_empty() {
        sentences.push(format!("Values: {}.", choices.join(", ")));
    }
    let default = &property["default"];
    if default.is_string() || default.is_number() || default.is_boolean() || !list(default).is_empty() {
        sentences.push(format!("The default is {}.", code(default)));
    }
    sentences.join(" ")
}

/// The values that a key, or each item of its list, is limited to.
fn choices(property: &Value) -> Vec<String> {
    let own = list(&property["enum"]).iter().chain(property.get("const")).map(code);
    let nested = list(&property["oneOf"]).iter().chain(property.get("items")).flat_map(choices);
    own.chain(nested).collect()
}

/// A key that only some types have is merely `true` in the table that they share.
fn keys(table: &Value) -> Vec<(&str, &Value)> {
    let properties = table["properties"].as_object().into_iter().flatten();
    let properties = properties.map(|(key, property)| (key.as_str(), property));
    properties.filter(|&(key, property)| key != "type" && property.is_object()).collect()
}

/// The header and the schema of the table that a key holds, if it holds one.
fn subtable<'a>(key: &str, property: &'a Value) -> Option<(String, &'a Value)> {
    if property["properties"].is_object() {
        return Some((key.to_owned(), property));
    }
    let entry = &property["additionalProperties"];
    (entry["properties"].is_object() || entry["oneOf"].is_array()).then(|| (format!("{key}.NAME"), entry))
}

fn description(property: &Value) -> &str {
    property["description"].as_str().unwrap_or_else(|| panic!("this needs a doc comment: {property}"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn code(value: &Value) -> String {
    match value.as_str() {
        Some(text) => format!("`{text}`"),
        None => format!("`{value}`"),
    }
}

#[test]
fn the_documented_configurations_are_valid() {
    let schema = schema::configuration();
    assert_valid(&schema, &read("examples/racemark.toml"));
    for page in ["configuration", "integrations", "model", "operating", "privacy", "service", "setup"]
        .map(|page| read(&format!("docs/{page}.md")))
    {
        let examples = blocks(&page, "toml");
        assert!(!examples.is_empty());
        examples.into_iter().for_each(|example| assert_valid(&schema, example));
    }
}

#[test]
fn a_default_in_the_schema_is_written_as_in_the_file() {
    let defaults = schema::configuration()["properties"]["investigation"]["properties"].take();
    assert_eq!([&defaults["lookback"]["default"], &defaults["settle"]["default"]], ["30m", "1m 30s"]);
    assert!(!schema::configuration().to_string().contains("nanos"));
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
    let schema = manifest_schema();
    for file in ["examples/inventory.manifest.toml", "tests/fixtures/sources/inventory.toml"] {
        assert_valid(&schema, &read(file));
    }
    for example in blocks(&read("docs/tools.md"), "toml") {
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

fn manifest_schema() -> Value {
    schema::of::<Manifest>("racemark manifest")
}
