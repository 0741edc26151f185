//! What `analyze` and `calls` print, and how they exit.

use serde_json::{Value, json};

use super::support::{Run, racemark, shared};

const MANIFEST: &str = r#"
    tools.get = { op = "read", resource = "stock/{args.sku}", value = "result.count" }
    tools.set = { op = "update", resource = "stock/{args.sku}", value = "args.count" }
"#;

/// A proven loss on A, a write without a read on B, and a slow approval on C.
const CALLS: &str = r#"
{"session":"a1","service":"shop","tool":"get","args":{"sku":"A"},"result":{"count":100},"start":"2026-03-02T10:00:00.120Z"}
{"session":"b7","tool":"get","args":{"sku":"A"},"result":{"count":100},"start":"2026-03-02T10:04:59Z"}
{"session":"b7","tool":"set","args":{"sku":"A","count":95},"result":"ok","start":"2026-03-02T10:05:00.004Z"}
{"session":"a1","tool":"set","args":{"sku":"A","count":97},"result":"ok","start":"2026-03-02T10:10:00.310Z"}
{"session":"c2","tool":"set","args":{"sku":"B","count":1},"result":"ok","start":"2026-03-02T10:00:00Z"}
{"session":"d3","tool":"get","args":{"sku":"C"},"result":{"count":"few"},"start":"2026-03-02T10:00:00Z"}
{"session":"d3","tool":"set","args":{"sku":"C","count":"none"},"result":"ok","start":"2026-03-02T10:09:00Z"}
"#;

fn run(command: &str, calls: &str, manifest: &str, flags: &[&str]) -> Run {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    std::fs::write(&file, manifest).expect("it is writable");
    racemark(&[&[command, "-", "--manifest", &file.path().to_string_lossy()], flags].concat(), calls)
}

fn json_report(manifest: &str, flags: &[&str]) -> Value {
    serde_json::from_str(&run("analyze", CALLS, manifest, &[&["--format", "json"], flags].concat()).stdout)
        .expect("JSON")
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect("a line of JSON")).collect()
}

#[test]
fn the_risk_level_counts_what_it_holds_back() {
    for (level, shown, held_back) in [("low", 3, 0), ("medium", 2, 1), ("high", 1, 2)] {
        let summary = &json_report(MANIFEST, &["--risk-level", level])["summary"];
        assert_eq!(
            (&summary["race_conditions_found"], &summary["held_back"]),
            (&shown.into(), &held_back.into()),
            "{level}"
        );
    }
    assert!(run("analyze", CALLS, MANIFEST, &[]).stdout.contains("Risk level medium holds back 1 LOW finding."));
}

#[test]
fn fail_on_sets_the_exit_code() {
    let only =
        |sku: &str| CALLS.lines().filter(|line| line.contains(&format!("\"{sku}\""))).collect::<Vec<_>>().join("\n");
    let code = |calls: &str, flags: &[&str]| run("analyze", calls, MANIFEST, flags).code;
    assert_eq!(code(CALLS, &[]), 0);
    assert_eq!(code(CALLS, &["--fail-on", "HIGH"]), 1);
    assert_eq!(code(&only("B"), &["--fail-on", "high"]), 0);
    assert_eq!(code(&only("B"), &["--fail-on", "medium"]), 1);
    assert_eq!(code(&only("C"), &["--fail-on", "low"]), 1);
    assert_eq!(code(r#"{"tool":"set"}"#, &[]), 0);
    assert_eq!(code(r#"{"tool":"set"}"#, &["--fail-on", "high"]), 3);
}

#[test]
fn a_suppressed_finding_is_marked_and_fails_nothing_until_its_date() {
    let fingerprint = json_report(MANIFEST, &[])["findings"][0]["fingerprint"].clone();
    let until = |date: &str| {
        format!("{MANIFEST}\n[[suppress]]\nfingerprint = {fingerprint}\nreason = \"known\"\nuntil = {date}")
    };
    assert_eq!(json_report(&until("2999-01-01"), &[])["findings"][0]["suppressed"]["reason"], "known");
    assert_eq!(run("analyze", CALLS, &until("2999-01-01"), &["--fail-on", "high"]).code, 0);
    assert_eq!(run("analyze", CALLS, &until("2020-01-01"), &["--fail-on", "high"]).code, 1);
}

#[test]
fn the_json_report_fits_its_published_schema() {
    let schema = serde_json::from_str(include_str!("../../../schemas/report.json")).unwrap();
    let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
    let mut report = json_report(MANIFEST, &["--risk-level", "low"]);
    validator.validate(&report).unwrap();
    report["findings"][0]["kind"] = 7.into();
    assert!(!validator.is_valid(&report));
}

#[test]
fn ocsf_ids_agree_with_their_captions_and_times_are_milliseconds() {
    let events = json_lines(&run("analyze", CALLS, MANIFEST, &["--format", "ocsf", "--risk-level", "low"]).stdout);
    let severities: Vec<String> =
        events.iter().map(|event| format!("{} {}", event["severity_id"], event["severity"])).collect();
    assert_eq!(severities, ["4 \"High\"", "3 \"Medium\"", "2 \"Low\""]);
    let event = &events[0];
    assert_eq!(event["type_uid"].as_i64(), Some(2004 * 100 + event["activity_id"].as_i64().unwrap()));
    assert_eq!(event["finding_info"]["first_seen_time"], 1_772_445_600_120_i64);
}

#[test]
#[ignore = "needs the vendors' schemas: run by .ci/run"]
fn ocsf_lines_keep_the_contract() {
    let schema = std::fs::read_to_string(shared("contracts/ocsf-detection-finding.schema.json")).unwrap();
    let validator = jsonschema::validator_for(&serde_json::from_str(&schema).unwrap()).unwrap();
    let calls = format!("{CALLS}{}", r#"{"session":"untimed","tool":"set","args":{"sku":"D","count":1}}"#);
    let events = json_lines(&run("analyze", &calls, MANIFEST, &["--format", "ocsf", "--risk-level", "low"]).stdout);
    assert_eq!(events.len(), 4);
    events.iter().for_each(|event| validator.validate(event).unwrap());
}

#[test]
fn calls_adds_the_operation_and_the_resources() {
    let calls = json_lines(&run("calls", CALLS, MANIFEST, &[]).stdout);
    let last = calls.last().unwrap();
    assert_eq!((calls.len(), &last["op"], &last["resources"][0]), (7, &"update".into(), &"stock/A".into()));
}

#[test]
fn trace_text_cannot_steer_the_terminal() {
    let hostile = CALLS.replace("\"A\"", r#""A\u001b[2J\nHIGH: forged""#).replace("a1", r"a\u0007\r1");
    let text = run("analyze", &hostile, MANIFEST, &[]).stdout;
    assert!(text.starts_with("HIGH: lost update on stock/A [2J HIGH: forged (proven)\n"), "{text}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
}

#[test]
fn bad_input_exits_2_with_the_file_and_the_place() {
    let refusal = |run: Run| {
        assert_eq!((run.code, run.stdout.as_str()), (2, ""));
        run.stderr
    };
    assert!(refusal(racemark(&["analyze", "no-such.json"], "")).contains("cannot read no-such.json"));
    assert!(refusal(racemark(&["analyze", "Cargo.toml"], "")).contains("Cargo.toml: line 1"));
    let misspelt = refusal(run("analyze", CALLS, "[tools.get]\nop = \"raed\"", &[]));
    assert!(misspelt.contains("line 2") && misspelt.contains("expected one of `read`"), "{misspelt}");
    assert!(
        refusal(racemark(&["analyze", "examples/calls.jsonl", "--changes", "-"], r#"{"resource":"a"}"#))
            .contains("\"time\" is missing")
    );
}

#[test]
fn html_is_one_file_that_needs_nothing_else() {
    let trace = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/sku-42.trace.json");
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_racemark"))
        .args(["analyze", "--format", "html", trace])
        .output();
    let page = String::from_utf8(output.unwrap().stdout).unwrap();
    for part in ["<!doctype html>", "Content-Security-Policy", "<svg", "wrote 97", "&quot;count&quot;: 97"] {
        assert!(page.contains(part), "{part} is not in {page}");
    }
    assert!(["<script", " src=", "href=\"http", "@import"].iter().all(|outside| !page.contains(outside)));
}

#[test]
fn ten_times_the_findings_on_one_batch_read_print_about_ten_times_the_bytes() {
    let printed = |items: usize, format: &str| {
        let skus = Vec::from_iter((0..items).map(|item| format!("SKU-{item}")));
        let stock = Vec::from_iter(skus.iter().map(|sku| json!({"sku": sku, "count": 100, "note": "n".repeat(500)})));
        let mut calls = vec![json!({"session": "a", "tool": "get_counts", "args": {"skus": skus}, "result": stock})];
        for sku in &skus {
            calls.push(json!({"session": sku, "tool": "get_count", "args": {"sku": sku}, "result": {"count": 100}}));
            calls.push(json!({"session": sku, "tool": "set_count", "args": {"sku": sku, "count": 95}}));
            calls.push(json!({"session": "a", "tool": "set_count", "args": {"sku": sku, "count": 97}}));
        }
        calls.iter_mut().zip(1_800_000_000..).for_each(|(call, start)| call["start"] = start.into());
        let printed = racemark(&["analyze", "-", "--format", format], json!(calls).to_string()).stdout;
        assert!(printed.matches("lost").count() >= items, "{printed}");
        printed.len()
    };
    for format in ["json", "html"] {
        assert!(printed(200, format) <= 12 * printed(20, format), "{format}");
    }
}
