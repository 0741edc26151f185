//! Input beyond the limits, and shapes on which quadratic work would never finish.

use racemark::report::{GapKind, Verdict};
use serde_json::{Value, json};

use super::scene::{otlp, span, tool};
use super::{gzip, lines, racemark, read_and_skipped, refusal, report};

const MANY: usize = 50_000;
const EPOCH: u32 = 1_772_445_600;
const CALL: &str = "{\"tool\":\"a\"}\n";

#[test]
fn deep_nesting_is_refused_with_the_limit() {
    let nested = |open: &str, close: &str, depth| format!("{}[]{}", open.repeat(depth), close.repeat(depth));
    let call = |depth| format!(r#"{{"tool":"a","args":{}}}"#, nested("[", "]", depth));
    for (document, limit) in [
        (nested("[", "]", 20), 12),
        (nested("{\"data\":", "}", 20), 12),
        (call(150), 128),
        (call(MANY), 200),
        (nested("[", "]", MANY), 200),
        (nested(r#"{"id":"r","run_type":"chain","child_runs":["#, "]}", MANY), 200),
    ] {
        assert!(refusal(&document).contains(&format!("nested more than {limit} deep")), "{}", refusal(document));
    }
}

#[test]
fn a_file_over_the_limit_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(racemark::Recording::MAX_DOCUMENT_BYTES + 1).unwrap();
    let run = racemark(&["analyze", file.path().to_str().unwrap()], "");
    assert!(run.code == 2 && run.stderr.contains("over 2 GiB"), "{}", run.stderr);
}

#[test]
fn gzip_that_unpacks_out_of_all_proportion_is_refused() {
    assert!(refusal(gzip(vec![b' '; 1 << 20]).repeat(65)).contains("unpacks to over 64 MiB"));
}

#[test]
fn a_big_gzip_bomb_is_refused_as_early_as_a_small_one() {
    assert!(refusal(gzip(vec![b' '; 1 << 20]).repeat(4000)).contains("unpacks to over 64 MiB"));
}

#[test]
fn a_tool_name_of_endless_prefixes() {
    let call = json!({"tool": format!("{}start", "re".repeat(100_000)), "args": {"id": 1}});
    assert_eq!(read_and_skipped(call.to_string()).0, 1);
}

#[test]
fn log_records_inside_each_other_are_refused_with_the_limit() {
    let wrapped = (0..14).fold(CALL.to_owned(), |line, _| json!({ "log": line }).to_string());
    assert!(refusal(wrapped).contains("nested more than 12 deep"));
}

#[test]
fn resources_past_the_limits_of_one_call_are_a_gap() {
    let manifest = r#"tools.put = { op = "create", resource = "{args.bucket}/{args.ids}", value = "args.body" }"#;
    let outcome = |bucket: usize, ids: u32, body: usize| {
        let args = json!({"bucket": "b".repeat(bucket), "ids": Vec::from_iter(0..ids), "body": "x".repeat(body)});
        let report = report(json!({"tool": "put", "args": args, "start": EPOCH}).to_string(), manifest);
        (report.verdict, report.coverage.gaps.first().map(|gap| gap.kind), report.coverage.resources)
    };
    assert_eq!(outcome(1, 1000, 1), (Verdict::Clean, None, 1000));
    assert_eq!(outcome(1, 1001, 1), (Verdict::Inconclusive, Some(GapKind::OverLimit), 1000));
    assert_eq!(outcome(1 << 20, 1000, 1), (Verdict::Inconclusive, Some(GapKind::OverLimit), 15));
    assert_eq!(outcome(1, 1000, 1 << 20), (Verdict::Clean, None, 1000), "they share the value");
}

#[test]
fn tools_that_are_only_offered_leave_room_for_those_that_are_called() {
    let offered =
        (0..2000).map(|number| json!({"name": format!("delete_{}", noun(number)), "description": "Deletes."}));
    let offer = json!({"messages": [{"role": "user", "content": "Hello"}], "tools": Value::from_iter(offered)});
    let report = report(format!("{offer}\n{}", include_str!("../../../fixtures/saved/tool_name.jsonl")), "");
    assert_eq!(report.findings[0].title(), "HIGH: lost update on inventory/SKU-42 (proven)");
}

#[test]
fn called_tools_past_the_limit_are_a_gap() {
    let call = |number| json!({"tool": format!("delete_{}", noun(number)), "args": {"id": number}, "start": EPOCH});
    let report = report(lines((0..2001).map(call)), "");
    let gap = report.coverage.gaps.iter().find(|gap| gap.kind == GapKind::OverLimit).unwrap();
    assert_eq!((report.verdict, report.coverage.inferred_tools.len(), gap.count), (Verdict::Inconclusive, 2000, 1));
}

/// A word of its own for each number.
fn noun(number: u32) -> String {
    format!("{number:04}").bytes().map(|digit| char::from(digit - b'0' + b'a')).collect()
}

#[test]
fn a_long_chain_of_parents() {
    let step = |id: u64| span(id, "step", (0, 9), json!({})).under(id - 1);
    let mut spans: Vec<_> = (1..20_000).map(step).collect();
    spans.push(tool(20_000, "a", (1, 2), json!({})).under(19_999));
    assert_eq!(read_and_skipped(otlp(&spans)).0, 1);
}

#[test]
fn many_lines_that_each_open_a_value() {
    for line in ["{\"a\":[\n", "[\n", "{\n", "\"\n"] {
        let (calls, skipped, _) = read_and_skipped(format!("{CALL}{}", line.repeat(MANY)));
        assert_eq!((calls, skipped), (1, MANY), "{line}");
    }
}

#[test]
fn one_giant_line_of_unreadable_records() {
    let (calls, skipped, _) = read_and_skipped(format!("[{}{}]", "{\"a\":1},".repeat(MANY), CALL.trim()));
    assert_eq!((calls, skipped), (1, MANY));
}

#[test]
fn spans_with_very_many_attributes() {
    let key = |number| format!("llm.output_messages.0.message.tool_calls.{number}.tool_call.function.name");
    let attributes: Value = (0..MANY).map(|number| (key(number), "a")).collect();
    let answer = span(1, "model", (0, 1), attributes.clone()).with("openinference.span.kind", "LLM");
    assert_eq!(read_and_skipped(otlp(&[answer, span(2, "execute_tool a", (2, 3), attributes)])).0, 1);
}
