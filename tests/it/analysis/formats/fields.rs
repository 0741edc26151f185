//! Flat records: the names and values of their fields, tables of them, and the logs around them.

use racemark::report::{GapKind, Verdict};
use racemark::{Manifest, Recording, Report};
use serde_json::{Value, json};

use super::{calls, fields, lines, report};
use crate::analysis::support::options;

const TABLE: &str = include_str!("../../../fixtures/saved/calls.csv");
const LOG: &str = include_str!("../../../fixtures/saved/tool_name.jsonl");
const STALE: &str = include_str!("../../../fixtures/saved/stale.jsonl");
const THE_RACE: &str = "HIGH: lost update on inventory/SKU-42 (proven)";

fn titles(report: &Report) -> Vec<String> {
    report.findings.iter().map(|finding| finding.title()).collect()
}

/// The kinds of gap that bear on the verdict.
fn doubts(report: &Report) -> Vec<GapKind> {
    report.coverage.gaps.iter().filter(|gap| gap.inconclusive).map(|gap| gap.kind).collect()
}

#[track_caller]
fn assert_is_the_race(document: &str) {
    let report = report(document, "");
    assert_eq!((titles(&report), doubts(&report)), (vec![THE_RACE.to_owned()], vec![]), "{document}");
}

fn each_call(change: impl Fn(Value) -> String) -> String {
    LOG.lines().map(|line| change(serde_json::from_str(line).expect("a call")) + "\n").collect()
}

fn untimed(mut call: Value) -> Value {
    call.as_object_mut().expect("a call").retain(|key, _| key != "start" && key != "end");
    call
}

fn table_with(separator: u8) -> String {
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(TABLE.as_bytes()).records() {
        writer.write_record(&row.expect("a row")).expect("memory takes it");
    }
    String::from_utf8(writer.into_inner().expect("memory takes it")).expect("UTF-8")
}

#[test]
fn a_table_however_it_is_laid_out() {
    for separator in *b",\t;|" {
        assert_is_the_race(&table_with(separator));
    }
    assert_is_the_race(&format!("Calls of Monday,,,,,\n,,,,,\n{}\n,,,,,\n", TABLE.replace("\nb7", "\n\n,,,,,\nb7")));
    assert_is_the_race(&format!("sep=;\n{}", table_with(b';')));
    assert_is_the_race(
        &TABLE.replace("session,tool,args,result,start", "Session ID, Tool Name ,Arguments,OUTPUT,startedAt"),
    );
}

#[test]
fn flattened_columns_make_arguments_and_results() {
    let table = "tool,args.sku,args.to.city,result.count,is_error\nget_stock,007,Oslo,5,FALSE\nget_stock,008,,,TRUE\n";
    assert_eq!(
        fields(&calls(table), &["args", "result", "error"]),
        json!([[{"sku": "007", "to": {"city": "Oslo"}}, {"count": "5"}, null], [{"sku": "008"}, null, "is_error true"]])
    );
}

#[test]
fn a_row_that_does_not_fit_its_header_is_not_guessed_at() {
    for row in ["c3,update_inventory_count", "c3,update_inventory_count,{\"sku\": \"S\", \"count\": 1},{},1,2"] {
        let report = report(format!("{TABLE}{row}"), "");
        assert_eq!((titles(&report), doubts(&report)), (vec![THE_RACE.to_owned()], vec![GapKind::UnreadableSpan]));
        assert!(report.coverage.gaps[0].examples[0].starts_with("line 6: the row has"), "{:?}", report.coverage.gaps);
    }
}

#[test]
fn changes_in_a_table() {
    let table =
        "Till export\nResource;Changed At;Changed By;New Value\ninventory/SKU-42;2026-03-02T10:05:00Z;till;95\n";
    let mut recording = Recording::read(STALE.as_bytes()).unwrap();
    recording.merge(Recording::read_changes(table.as_bytes()).unwrap());
    let report = racemark::analyze(&recording.into_history(), &Manifest::default(), &options());
    assert_eq!((titles(&report), report.coverage.gaps.len()), (vec![THE_RACE.to_owned()], 0));
    assert!(report.findings[0].summary.starts_with("An outside change by till set the count to 95"), "{report:?}");
}

#[test]
fn a_number_as_a_spreadsheet_shows_it_is_not_taken_for_another_value() {
    let read =
        |value| Recording::read_changes(format!("resource;time;value\nk/x;2026-03-02T10:05:00Z;{value}").as_bytes());
    for value in ["1,093", "1,093.25", "1093,25", "1 093,25", "1.093,25", "1.09325E+03"] {
        let refusal = read(value).unwrap_err().to_string();
        assert!(refusal.starts_with(&format!("line 2: \"value\" is {value}, whose separators")), "{refusal}");
    }
    assert!(["1093.25", "10.100.100.100", "red, green"].into_iter().all(|value| read(value).is_ok()));
}

#[test]
fn a_call_takes_its_time_from_the_log_around_it() {
    let start = |call: &Value| call["start"].as_str().unwrap().to_owned();
    assert_is_the_race(&each_call(|call| format!("[{}] [main] INFO {} (3 ms)", start(&call), untimed(call))));
    assert_is_the_race(&each_call(|call| {
        json!({"ts": start(&call), "msg": format!("ran {}", untimed(call))}).to_string()
    }));
    assert_is_the_race(&each_call(|call| json!({"@timestamp": start(&call), "fields": untimed(call)}).to_string()));
}

#[test]
fn a_call_that_python_printed() {
    assert_is_the_race(&LOG.replace('"', "'").replace("true", "True"));
    assert_is_the_race(&each_call(|call| format!("INFO:agent:{}", call.to_string().replace('"', "'"))));
}

#[test]
fn what_may_have_been_a_call_is_not_called_clean() {
    let verdict = |line: &str| report(format!("{}\n{line}", LOG.lines().next().unwrap()), "").verdict;
    for line in [
        r#"{"tool":"set_stock","start":"2026-03-02T10:00:01Z","end":"2026-03-02T10:00:00Z"}"#,
        r#"{"tool":"set_stock","start":"yesterday"}"#,
        r#"{"tool":"get_stock","args":{"sku":"S"},"start":0}"#,
        r#"{"what":"set_stock","args":{"sku":"S"},"result":{"ok":true}}"#,
        r#"_stock", "args": {"sku": "S"}}"#,
        r#"{"log":"{\"tool\": \"set_st"}"#,
        r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"a","spanId":"b","name":"execute_tool set_stock",
            "startTimeUnixNano":"0","endTimeUnixNano":"5"}]}]}]}"#,
    ] {
        assert_eq!(verdict(line), Verdict::Inconclusive, "{line}");
    }
    for line in
        ["INFO not valid JSON", r#"{"log":"Listening\n"}"#, r#"{"time":"2026-03-02T10:00:00Z","msg":"x","error":"y"}"#]
    {
        assert_eq!(verdict(line), Verdict::Clean, "{line}");
    }
}

#[test]
fn a_field_that_looks_as_if_it_matters_is_named() {
    for (known, unknown) in [("session", "convId"), ("start", "when"), ("args", "call_params"), ("result", "reply")] {
        let report = report(LOG.replace(&format!("\"{known}\""), &format!("\"{unknown}\"")), "");
        let gap = report.coverage.gaps.iter().find(|gap| gap.kind == GapKind::UnknownField).unwrap();
        assert_eq!(gap.examples, [format!("\"{unknown}\" is not a known field; if it means \"{known}\", rename it")]);
        assert!(gap.inconclusive);
    }
    assert_eq!(
        doubts(&report(LOG.replace("\"args\"", "\"status\": \"queued\", \"args\""), "")),
        [GapKind::UnknownField]
    );
    assert_is_the_race(&LOG.replace("\"args\"", "\"user_id\": 7, \"input_tokens\": 90, \"args\""));
}

#[test]
fn the_ways_to_say_that_a_call_failed() {
    for (said, error) in [
        (json!({"status": "FAILED"}), json!("status failed")),
        (json!({"success": false, "result": "timed out"}), json!("success false: timed out")),
        (json!({"isError": 1}), json!("isError 1")),
        (json!({"status_code": 409}), json!("status_code 409")),
        (json!({"error": true, "error_message": "No stock"}), json!("No stock")),
        (json!({"status": 200, "success": "True", "error": "null"}), Value::Null),
    ] {
        let mut call = said.clone();
        call["tool"] = "set_stock".into();
        assert_eq!(calls(call.to_string())[0]["error"], error, "{said}");
    }
}

#[test]
fn small_times_whose_name_has_their_unit_are_in_no_doubt() {
    let log = include_str!("../../../fixtures/saved/rel-ms.jsonl").replace("start", "start_ms").replace("end", "endMs");
    assert_eq!(report(&log, "").verdict, Verdict::Clean);
    assert_eq!(calls(log)[1]["end"], "1970-01-01T00:00:01.240Z");
}

#[test]
fn an_export_gives_the_findings_that_it_was_made_for_and_no_others() {
    let write = |id: &str, (start, end): (u32, u32), kind: &str| {
        json!({
            "id": id, "session": id, "tool": "update_stock", "args": {"sku": "S", "count": start},
            "start": 1_772_445_600 + start, "end": 1_772_445_600 + end,
            "evidence_for": [{"finding_id": "f1", "kind": kind}],
        })
    };
    let kinds = |export: String, manifest: &str| {
        Vec::from_iter(report(export, manifest).findings.iter().map(|finding| finding.kind.name()))
    };
    let manifest = r#"tools.update_stock = { op = "update", resource = "stock/{args.sku}", value = "args.count" }"#;
    let for_another_finding = write("c", (50, 51), "stale_write");
    let export = lines([write("a", (0, 9), "write_write"), write("b", (1, 8), "write_write"), for_another_finding]);
    assert_eq!(kinds(export, manifest), ["write_write"]);
    assert_eq!(kinds(lines([write("a", (0, 1), "write_without_read")]), ""), ["write_without_read"]);
}
