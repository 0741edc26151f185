//! Files as people save them, and files that are broken.

use racemark::Recording;
use serde_json::json;

use super::scene::{MANIFEST, Span, assert_tells_the_lost_update, lost_update, otlp, otlp_of};
use super::{calls, gzip, lines, racemark, read_and_skipped, refusal, report};

const CALL: &str = r#"{"tool":"get_stock"}"#;

fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
    let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    vec![
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        gzip(utf16(&windows, u16::to_le_bytes)),
        format!("{windows}\u{1A}").into(),
        text.replace('\n', "\r").into(),
        format!("\n\n{}", text.replace('\n', "  \n\n")).into(),
        text.trim_end().into(),
    ]
}

#[test]
fn encodings_and_line_endings_change_nothing() {
    let indented = format!("{:#}\n", otlp_of(lost_update().iter().map(Span::otlp)));
    for text in [lines(calls(&indented)), indented] {
        as_saved(&text).into_iter().for_each(assert_tells_the_lost_update);
    }
}

#[test]
fn files_joined_with_their_byte_order_marks_are_read() {
    let spans = lost_update();
    assert_tells_the_lost_update(format!("\u{FEFF}{}\u{FEFF}{}", otlp(&spans[..3]), otlp(&spans[3..])));
}

#[test]
fn changes_are_read_however_they_are_saved_and_a_bad_one_is_refused() {
    let log = [
        json!({"tool": "get_stock", "args": {"sku": "S"}, "result": {"count": 100}, "start": "2026-03-02T10:00:00Z"}),
        json!({"tool": "set_stock", "args": {"sku": "S", "count": 97}, "start": "2026-03-02T10:02:00Z"}),
    ];
    let change = r#"{"resource":"stock/S","time":"2026-03-02 11:01:00+01:00","actor":"till","value":95}"#;
    assert!(report(lines(log.clone()), MANIFEST).findings.is_empty());
    for saved in as_saved(&format!("{change}\n")) {
        let mut recording = Recording::read(lines(log.clone()).as_bytes()).unwrap();
        recording.merge(Recording::read_changes(&saved).unwrap());
        let manifest = racemark::Manifest::parse(MANIFEST).unwrap();
        let report = racemark::analyze(&recording.into_history(), &manifest, &crate::analysis::support::options());
        assert_eq!(report.findings.len(), 1);
    }
    let error = Recording::read_changes(format!("{change}\n{{\"resource\":\"stock/S\"}}").as_bytes()).unwrap_err();
    assert_eq!(error.to_string(), "line 2: \"time\" is missing");
}

#[test]
fn a_broken_line_costs_only_itself() {
    for (broken, reason) in [
        (r#"{"tool":"get_stock","args":{"#, "cut short"),
        (r#"{"tool":"get_stock","args":["#, "cut short"),
        ("Traceback (most recent call last):", "in place of JSON"),
        (r#"{"tool":"get_stock","start":"03/02/2026"}"#, "which is not a time"),
        (r#"{"tool":"get_stock","start_s":2,"end_s":1}"#, "before"),
        (r#"{"name":"get_stock"}"#, "with the keys [name]"),
    ] {
        for line in 1..=3 {
            let mut lines = vec![CALL; 2];
            lines.insert(line - 1, broken);
            let (calls, skipped, examples) = read_and_skipped(lines.join("\n"));
            assert_eq!((calls, skipped), (2, 1), "{broken} on line {line}");
            assert!(examples[0].starts_with(&format!("line {line}")) && examples[0].contains(reason), "{examples:?}");
        }
    }
}

#[test]
fn a_broken_span_costs_only_itself() {
    let mut spans: Vec<_> = lost_update().iter().map(Span::otlp).collect();
    spans[0]["attributes"] = "none".into();
    let (calls, skipped, examples) = read_and_skipped(otlp_of(spans).to_string());
    assert_eq!((calls, skipped), (4, 1));
    assert!(examples[0].starts_with("span fffffffffffffffe: "), "{examples:?}");
}

#[test]
fn what_cannot_be_read_at_all_is_refused_with_its_cause() {
    let packed = gzip(otlp(&lost_update()));
    for (document, cause) in [
        (&b" \n"[..], "it is empty"),
        (b"what,start\nget_stock,1\n", "line 1: found \"what,start\" in place of JSON"),
        (b"[\n{\"tool\":\"a\"},\n{\"tool\":\"b\"},\n]", "line 4: not valid JSON (trailing comma)"),
        (b"PK\x03\x04\xB5\xFD", "not valid UTF-8; save the file as UTF-8. If it is an archive"),
        (&packed[..packed.len() / 2], "gzip data is damaged or cut short"),
    ] {
        assert!(refusal(document).contains(cause), "{}", refusal(document));
    }
}

#[test]
fn the_command_names_the_file_the_place_and_the_cure() {
    let run = racemark(&["analyze", "-"], "{\n  \"resourceSpans\": [\n    {\"scopeSpans\": [");
    let message = "racemark: standard input: line 3, column 20: not valid JSON (EOF while parsing a list); \
                   it is cut short, so export it again\n";
    assert_eq!((run.code, run.stdout.as_str(), run.stderr.as_str()), (2, "", message));
}

#[test]
fn the_order_of_keys_does_not_change_a_calls_id() {
    let id = |args: &str| calls(format!(r#"{{"tool": "set_stock", "args": {args}}}"#))[0]["id"].clone();
    assert_eq!(id(r#"{"sku": "A", "count": 1}"#), id(r#"{"count": 1, "sku": "A"}"#));
}

#[test]
fn a_damaged_record_is_not_called_clean_but_a_stray_line_is_harmless() {
    let verdict = |last_line: &str| report(format!("{{\"tool\": \"get_stock\"}}\n{last_line}"), "").verdict;
    assert_eq!(verdict(r#"{"tool": "set_st"#), racemark::report::Verdict::Inconclusive);
    assert_eq!(verdict("# exported on Monday"), racemark::report::Verdict::Clean);
}
