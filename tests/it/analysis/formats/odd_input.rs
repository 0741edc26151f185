//! Input beyond the limits, and shapes on which quadratic work would never finish.

use serde_json::{Value, json};

use super::scene::{otlp, span, tool};
use super::{gzip, racemark, read_and_skipped, refusal};

const MANY: usize = 50_000;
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
