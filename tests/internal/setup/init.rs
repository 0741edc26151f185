//! `racemark init` and `racemark completions`.

use std::fs;

use regex::Regex;

use super::support::Folder;
use crate::service::config::schema;

/// Each variable that `init` said to export, with a value of the right form.
fn exported(advice: &str) -> Vec<(&str, &str)> {
    let line = Regex::new(r"(?m)^  ([A-Z_]+) ").unwrap();
    let value = |name: &str| match name.rsplit('_').next().unwrap() {
        "URL" => "http://127.0.0.1:1",
        "FROM" => "me@example.com",
        _ if name == "RACEMARK_INGEST_TOKEN" => "a token that is unlike the others",
        _ => "whsec_c2l4dGVlbiBieXRlcyBvciBtb3Jl",
    };
    line.captures_iter(advice).map(|found| found.get(1).unwrap().as_str()).map(|name| (name, value(name))).collect()
}

fn types(section: &str) -> Vec<String> {
    let schema = schema::configuration();
    let variants = schema["properties"][section]["additionalProperties"]["oneOf"].as_array().unwrap();
    variants.iter().map(|variant| variant["properties"]["type"]["const"].as_str().unwrap().to_owned()).collect()
}

fn written(folder: &Folder) -> String {
    fs::read_to_string(folder.0.path().join("racemark.toml")).unwrap()
}

#[test]
fn whatever_is_chosen_loads_once_the_named_variables_are_set() {
    let [senders, sources, sinks] = ["webhooks", "sources", "sinks"].map(|section| types(section).join(","));
    let everything = format!("init --sender {senders} --source {sources} --sink {sinks} --model");
    for command in types("models").iter().map(|model| format!("{everything} {model}")).chain(["init".into()]) {
        let folder = Folder::new();
        let init = folder.run(&command, &[]);
        assert_eq!((init.code, init.stdout.as_str()), (0, ""), "{}", init.stderr);
        let doctor = folder.run("doctor --config racemark.toml --offline", &exported(&init.stderr));
        assert_eq!(doctor.code, 0, "{}{}", doctor.stdout, doctor.stderr);
        assert!(!written(&folder).contains("# \n"), "a key has no description:\n{}", written(&folder));
        super::schemas::assert_valid(&schema::configuration(), &written(&folder));
    }
}

#[test]
fn flags_choose_the_parts_and_fill_their_keys_as_text() {
    let folder = Folder::new();
    let parts = "--sender alertmanager --source phoenix,phoenix --sink file --config -";
    let run =
        folder.run(&format!("init {parts} --set sources.phoenix.token=${{KEY}} --set sinks.file.path=a\"\n[b]=c"), &[]);
    let config: toml::Table = run.stdout.parse().unwrap();
    assert_eq!(config["webhooks"]["alertmanager"]["secrets"][0].as_str(), Some("${ALERTMANAGER_TOKEN}"));
    assert_eq!(config["sources"]["phoenix"]["token"].as_str(), Some("${KEY}"));
    assert_eq!(config["sinks"]["file"]["path"].as_str(), Some("a\"\n[b]=c"));
    assert!(!config.contains_key("models") && folder.files().is_empty());
}

#[test]
fn with_no_choice_made_agents_send_to_racemark_and_a_person_can_read_the_notes() {
    let config: toml::Table = Folder::new().run("init --sender alertmanager --config -", &[]).stdout.parse().unwrap();
    assert_eq!(types("sources")[0], "otlp");
    assert_eq!(
        [&config["sources"]["otlp"]["type"], &config["sinks"]["text"]["type"]].map(|it| it.as_str().unwrap()),
        ["otlp", "text"]
    );
    assert_eq!(config["access"]["tokens"]["agents"]["scopes"].to_string(), r#"["ingest"]"#);
}

#[test]
fn variables_have_the_names_that_the_guides_give_them() {
    let guides = [include_str!("../../../docs/integrations.md"), include_str!("../../../docs/model.md")].concat();
    let examples = guides.split("```toml").filter_map(|block| block.split("```").next()?.parse::<toml::Table>().ok());
    let mut compared = 0;
    for (section, tables) in examples.flatten() {
        let flags = [("webhooks", "sender"), ("sources", "source"), ("sinks", "sink"), ("models", "model")];
        let Some((_, flag)) = flags.into_iter().find(|(of, _)| *of == section) else { continue };
        for shown in tables.as_table().unwrap().values().filter_map(toml::Value::as_table) {
            let Some(kind) = shown.get("type").and_then(toml::Value::as_str) else { continue };
            let config: toml::Table =
                Folder::new().run(&format!("init --{flag} {kind} --config -"), &[]).stdout.parse().unwrap();
            let written = config[&section].as_table().unwrap().values().next().unwrap();
            for (key, value) in
                shown.iter().filter(|(key, it)| it.to_string().contains("${") && written.get(key).is_some())
            {
                assert_eq!(&written[key], value, "{section}.{kind}.{key}");
                compared += 1;
            }
        }
    }
    assert!(compared > 20, "{compared}");
}

#[test]
fn the_redaction_key_comes_from_the_environment_and_evidence_is_not_kept_for_ever() {
    let config: toml::Table = Folder::new().run("init --config -", &[]).stdout.parse().unwrap();
    assert_eq!(config["redaction"]["key"].as_str(), Some("${RACEMARK_REDACTION_KEY}"));
    assert_eq!(config["retention"]["erase_after"].as_str(), Some("90d"));
}

#[test]
fn a_mistake_writes_nothing() {
    for (flags, complaint) in [
        ("--source temp", "tempo"),
        ("--set public_url", "KEY=VALUE"),
        ("--set sources.phoenix.url=x", "choose from listen, public_url"),
        ("--set sinks.pagerduty.from=nobody", "sinks.pagerduty.from: "),
        ("--config absent/racemark.toml", "absent/racemark.toml cannot be written"),
    ] {
        let folder = Folder::new();
        let run = folder.run(&format!("init {flags}"), &[]);
        assert!(run.code == 2 && run.stderr.contains(complaint) && folder.files().is_empty(), "{}", run.stderr);
    }
}

#[test]
fn a_file_is_never_overwritten() {
    let folder = Folder::new().with("racemark.toml", "mine");
    let run = folder.run("init", &[]);
    assert!(run.code == 2 && run.stderr.contains("racemark.toml exists"), "{}", run.stderr);
    assert_eq!(written(&folder), "mine");
}

#[test]
fn completions_know_commands_flags_and_types() {
    for shell in ["bash", "zsh", "fish"] {
        let run = Folder::new().run(&format!("completions {shell}"), &[]);
        assert!(run.code == 0 && ["doctor", "offline", "datadog_apm"].iter().all(|word| run.stdout.contains(word)));
    }
}
