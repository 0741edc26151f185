//! `racemark tools`, and manifests that include others.

use std::fs;

use serde_json::Value;

use super::story::{calls, titles};
use crate::analysis::support::racemark;

const STORY: &str = r#"
    A 1 leer {"clave": "K-1"} => {"cantidad": 50}
    A 2 fijar {"clave": "K-1", "valor": 48}
    B 3 leer {"clave": "K-1"} => {"cantidad": 48}
    A 4 get_order {"order_id": "O1"} => {"total": 5}
    A 5 run {"q": "UPDATE stock SET n = n - 1 WHERE id = 7"}
    A 6 frobnicate {"x": "ghp_0123456789abcdefghijklmnopqrstuvwxyz"}"#;

fn tools(story: &str, flags: &[&str]) -> Vec<Value> {
    let run = racemark(&[&["tools", "-", "--format", "json"], flags].concat(), calls(story));
    assert_eq!(run.code, 0, "{}", run.stderr);
    serde_json::from_str::<Value>(&run.stdout).unwrap()["tools"].as_array().unwrap().clone()
}

#[test]
fn each_tool_is_listed_with_what_it_does_and_how_that_is_known() {
    let line = |tool: &Value| format!("{} {} {}", tool["name"], tool["certainty"], tool["does"]).replace('"', "");
    assert_eq!(
        Vec::from_iter(tools(STORY, &[]).iter().map(line)),
        [
            "frobnicate null is not understood",
            "get_order guessed reads order/*",
            "fijar observed replaces `cantidad` of fijar/*",
            "leer observed reads fijar/*",
            "run parsed runs SQL",
            "UPDATE stock parsed adds to `n` of stock/*",
        ]
    );
    let text = racemark(&["tools", "-"], calls(STORY)).stdout;
    assert!(text.contains("seen in 1 read-back") && text.contains("[tools.fijar]") && !text.contains("ghp_"), "{text}");
}

#[test]
fn what_was_learned_proves_a_race_in_a_history_that_teaches_nothing() {
    let race = r#"
        C 1 leer {"clave": "K-2"} => {"cantidad": 100}
        D 2 leer {"clave": "K-2"} => {"cantidad": 100}
        D 3 fijar {"clave": "K-2", "valor": 95}
        C 4 fijar {"clave": "K-2", "valor": 97}"#;
    let learned: String = tools(STORY, &[]).iter().filter_map(|tool| tool["learned"].as_str()).collect();
    assert_eq!(titles(race, ""), [""; 0]);
    assert_eq!(titles(race, &learned), ["HIGH: lost update on fijar/K-2 (proven)"]);
}

#[test]
fn a_manifest_includes_packs_and_other_manifests() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("orders.toml", "tools.get_order = { op = 'read', resource = 'sales/{args.order_id}' }");
    write("pack.toml", "[[tools]]\nnames = ['frob*']\nneeds = ['x']\nop = 'send'\nresource = 'frobs'");
    write("main.toml", "include = ['orders.toml', 'pack.toml']");
    let main = folder.path().join("main.toml");
    let flags = ["--manifest", main.to_str().unwrap()];

    let declared = tools(STORY, &flags).into_iter().filter(|tool| tool["certainty"] == "declared");
    assert_eq!(Vec::from_iter(declared.map(|tool| tool["does"].clone())), ["adds to frobs", "reads sales/*"]);

    write("main.toml", "include = ['absent.toml']");
    let run = racemark(&[&["tools", "-"], &flags[..]].concat(), calls(STORY));
    assert!(run.code == 2 && run.stderr.contains("include absent.toml"), "{}", run.stderr);
}
