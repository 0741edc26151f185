//! `racemark manifest infer`.

use racemark::Manifest;
use serde_json::{Value, json};

use super::{assert_draft_changes_nothing, draft_of};
use crate::analysis::support::{racemark, report};

fn tools_of(draft: &str) -> toml::Value {
    draft.parse::<toml::Table>().expect("the draft is TOML")["tools"].clone()
}

#[test]
fn a_tools_list_is_read_with_its_annotations() {
    let tool = |name: &str, description: &str, annotations: Value| {
        let schema = json!({"properties": {"order_id": {"type": "string"}}, "required": ["order_id"]});
        json!({"name": name, "description": description, "inputSchema": schema, "annotations": annotations})
    };
    let draft = draft_of(
        json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": [
            tool("get_order", "", json!({"openWorldHint": false})),
            tool("order_gizmo", "", json!({"readOnlyHint": true})),
            tool("fetch_next", "", json!({"readOnlyHint": false})),
            tool("zap", "", json!({"destructiveHint": true})),
            tool("nix", "Deletes an order.", Value::Null),
            tool("frobnicate", "", json!({})),
        ]}})
        .to_string(),
    );
    let tools = tools_of(&draft);
    let ops = ["get_order", "order_gizmo", "fetch_next", "zap", "nix"].map(|name| tools[name]["op"].as_str());
    assert_eq!(ops, ["read", "read", "update", "update", "delete"].map(Some));
    assert_eq!(tools["nix"]["resource"].as_str(), Some("order/{args.order_id}"));
    assert!(tools.get("frobnicate").is_none() && draft.contains("# [tools.frobnicate]"), "{draft}");
    assert!(draft.contains("# Deletes an order.\n# GUESS from \"delete\" in its description.\n[tools.nix]"), "{draft}");
}

#[test]
fn trace_text_cannot_break_out_of_a_key_a_string_or_a_comment() {
    let hostile = "get_x\"]\n[tools.evil]\nop = 'none' # \u{1b}[2J\u{202E}\\";
    let schema = json!({"properties": {hostile: {}, "x-id": {}, "a}{b_id": {}}});
    let tools = [hostile, "get_*", "zzz\n[tools.evil]*"]
        .map(|name| json!({"name": name, "description": hostile, "inputSchema": schema}));
    let draft = draft_of(json!({"tools": tools}).to_string());
    Manifest::parse(&draft).unwrap();
    assert_eq!(tools_of(&draft).as_table().unwrap().keys().collect::<Vec<_>>(), [hostile]);
    assert!(!draft.contains(['\u{1b}', '\u{202E}']));
}

#[test]
fn input_without_tools_is_refused() {
    for (file, input, cause) in [("-", "not a trace", "standard input"), ("absent.json", "", "cannot read absent.json")]
    {
        let run = racemark(&["manifest", "infer", file], input);
        assert_eq!((run.code, run.stdout.as_str()), (2, ""));
        assert!(run.stderr.contains(cause), "{}", run.stderr);
    }
}

/// Calls of made-up tools, each a turn of its own.
fn random_calls(random: &mut fastrand::Rng) -> Vec<String> {
    let mut pick = |words: &str| random.choice(words.split(' ').collect::<Vec<_>>()).expect("a word").to_owned();
    let verbs = "get get list set update create delete add remove book send debit transfer edit manage cancel zap é";
    let tools: Vec<(String, Vec<String>)> = (0..6)
        .map(|_| {
            let parts =
                [pick("  mcp__a__ x."), pick(verbs), pick("_ - ."), pick("order orders stock file order_note ")];
            let names = "id id order_id sku path amount value content from to env old_text action if_version a'b é-id ";
            (parts.concat(), (0..3).map(|_| pick(names)).collect())
        })
        .collect();
    let values =
        [json!("a"), json!("a"), json!("get"), json!(1), json!(2), json!(["a"]), json!({"id": 1}), json!(null)];
    let call = |number| {
        let (tool, names) = &tools[random.usize(..tools.len())];
        let mut object =
            || -> Value { names.iter().map(|name| (name, values[random.usize(..values.len())].clone())).collect() };
        let (args, result, start) = (object(), object(), 1_800_000_000 + number);
        json!({"id": number, "session": random.u8(..3), "tool": tool, "args": args, "result": result, "start": start, "end": start + random.i32(0..3)})
            .to_string()
    };
    (0..40).map(call).collect()
}

#[test]
fn any_history_gives_the_same_findings_with_its_draft_and_in_any_order() {
    let mut findings = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut calls = random_calls(&mut random);
        let (in_order, draft) = (report(calls.join("\n"), "").findings, draft_of(calls.join("\n")));
        assert_draft_changes_nothing(calls.join("\n").as_bytes(), &format!("seed {seed}"));
        random.shuffle(&mut calls);
        assert_eq!(draft_of(calls.join("\n")), draft, "seed {seed}");
        assert_eq!(report(calls.join("\n"), "").findings, in_order, "seed {seed}");
        findings += in_order.len();
    }
    assert!(findings > 30, "only {findings} findings, so the histories try little");
}
