//! Whether a call worked, and if not, whether it may have taken effect all the same.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::languages::shell::exit_code;
use super::manifest::rule::Pattern;
use super::refusal::{MAX_REPORT_FIELDS, was_turned_down};
use super::view::{CallView, member, members};
use super::words::stems;
use super::{Op, ToolRule};
use crate::analysis::trace::{ToolCall, denies_an_error};

/// An error says what went wrong at its start, or, in a traceback, at its end.
const MAX_TEXT_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Ok,
    /// It may have taken effect.
    Unknown,
    /// It presented a stale version, and changed nothing.
    Refused,
    /// It changed nothing.
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    NotFound,
    AlreadyExists,
    Locked,
    Other,
}

fn pattern(alternatives: &[&str]) -> Regex {
    Regex::new(&format!("(?i-u){}", alternatives.join("|"))).expect("built-in patterns are valid")
}

/// A number where only a status code would stand: first in the text, or after a word that announces one.
fn status(codes: &str) -> String {
    let announced =
        r"(?:status|status[_ ]?code|http(?:/[\d.]+)?|code|error|exception|returned|responded(?: with)?|response)";
    format!(r#"(?:^|\n|{announced}["':=(\[ ]+)\[?(?:{codes})(?:$|[\s:,;)\]'"]|\.(?:\s|$))"#)
}

static STARTS_AS_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        // Some tracers record a text as JSON, in quotes.
        r#"^[\s<\["]*(?:error|failed|failure|exception|fatal|traceback|tool_use_error|an error occurred|tool failed)(?:$|[\s:>\]!.,(])"#,
        r#"^[\s"]*[\w.]+(?:Error|Exception|Timeout)[:(]"#,
    ])
});

static UNKNOWN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"timed[ -]?out|time-?out|deadline[ _]exceeded|no response",
        r"connection (?:was )?(?:reset|closed|lost|aborted|dropped)|ConnectionReset|ECONNRESET|reset by peer|broken pipe|EPIPE",
        r"socket hang ?up|disconnected|unexpected eof|bad gateway|service unavailable",
        r"Cancell?edError|AbortError|(?:^|\n|: )cancell?ed\b|\b(?:request|operation|task|call|context|run|tool|execution) (?:was |has been )?(?:cancell?ed|aborted|interrupted)",
        &status("50[234]"),
    ])
});

static REFUSED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"(?:version|revision|etag|generation|sha)[ _-]?(?:conflict|mismatch)|(?:version|revision|etag|sha) (?:does not|doesn't|did not) match",
        r"stale[ _-]?(?:version|revision|object|data|etag)|out[ -]of[ -]date|optimistic[ _]?(?:lock|concurrency)|concurrent[ _]?(?:modification|update)",
        r"could not serialize|serialization failure|precondition[ _]?failed|ConditionalCheckFailed|not a fast-forward|non-fast-forward|\(fetch first\)",
        r"(?:modified|changed) since|has been modified|409 conflict|conflict \(409\)",
        &status("409|412"),
    ])
});

/// Enough to mean a stale version, if the call presented one.
static CONFLICT: LazyLock<Regex> = LazyLock::new(|| pattern(&["conflict|stale|mismatch|outdated"]));

static ALREADY_EXISTS: LazyLock<Regex> =
    LazyLock::new(|| pattern(&[r"already[ _]?exist|duplicate|unique constraint|EEXIST|FileExistsError"]));

static LOCKED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"\.lock\b|\b(?:dead)?lock(?:ed)?\b|LockError|EBUSY|SQLITE_BUSY|resource (?:is )?busy|another \w* ?(?:process|operation)",
        &status("423"),
    ])
});

static NOT_FOUND: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"not[ _]?found|no[ _]?such|(?:not|n't)[ _]?exist|ENOENT|(?:not|n't|unable to|failed to) find|no match|0 occurrences|KeyError",
        r"(?:^|\n|: )(?:no|unknown) [a-z]+ [\w/.:-]*\d|\bno [a-z]+ (?:with|named|called|found|exists)\b",
        &status("404"),
    ])
});

/// What frameworks say in place of an error's text.
static BOILERPLATE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"Error running tool(?: \(non-fatal\))?|'tool_name': '[\w.-]*'|'error':|Tool execution failed|Error details are redacted",
        r"An error occurred while running the tool|Please try again|__REDACTED__",
    ])
});

pub(super) fn outcome(view: &CallView, rule: &ToolRule) -> Outcome {
    let call = view.call;
    if call.never_ended {
        return Outcome::Unknown;
    }
    let is_custom = [&rule.failed_when, &rule.refused_when, &rule.unknown_when].iter().any(|pattern| pattern.is_some());
    let recorded = is_custom
        .then(|| [call.error.as_deref().map(str::to_owned), text_of(view.result()), text_of(&view.recorded_result)]);
    let custom = |pattern: &Option<Pattern>| {
        pattern.as_ref().map(|pattern| recorded.iter().flatten().flatten().any(|text| pattern.0.is_match(text)))
    };
    let (failed, refused, unknown) =
        (custom(&rule.failed_when), custom(&rule.refused_when), custom(&rule.unknown_when));

    // A file may start with "Error". A failed read says so in one paragraph, and often with a colon.
    let is_content = |result: &Value| {
        let text = result.as_str().filter(|_| rule.op() == Op::Read).and_then(|text| text.trim().split_once('\n'));
        text.is_some_and(|(first, _)| !first.contains(':'))
    };
    let says_so = || {
        [view.result(), &*view.recorded_result]
            .iter()
            .any(|result| reports_failure(result, &view.args) && !is_content(result))
            || rule.op().mutates() && was_turned_down(view)
            || rule.shell.is_some() && exit_code(view.result()).is_some_and(|code| code != 0)
    };
    if !(call.error.is_some() || refused == Some(true) || unknown == Some(true) || failed.unwrap_or_else(says_so)) {
        return Outcome::Ok;
    }

    let text = error_text(view);
    let is_silent = call.error.is_some() && !text.contains(char::is_alphanumeric);
    let is_duplicate = ALREADY_EXISTS.is_match(&text);
    let has_lost_its_version =
        || rule.version.as_ref().is_some_and(|path| view.is_set(path)) && CONFLICT.is_match(&text);
    let lacks_its_thing =
        || stems(&call.tool).iter().any(|noun| text.to_lowercase().contains(&format!("unknown {noun}")));
    // A pattern of the user's outranks the default for another outcome.
    let defaults_apply = failed != Some(true) && refused != Some(true);
    if unknown.unwrap_or_else(|| defaults_apply && (is_silent || UNKNOWN.is_match(&text))) {
        Outcome::Unknown
    } else if refused.unwrap_or_else(|| !is_duplicate && (REFUSED.is_match(&text) || has_lost_its_version())) {
        Outcome::Refused
    } else if is_duplicate {
        Outcome::Failed(Failure::AlreadyExists)
    } else if LOCKED.is_match(&text) {
        Outcome::Failed(Failure::Locked)
    } else if NOT_FOUND.is_match(&text) || lacks_its_thing() {
        Outcome::Failed(Failure::NotFound)
    } else {
        Outcome::Failed(Failure::Other)
    }
}

/// For an answer that holds no data, so that the words of an error can be nothing else. `None` if it has none.
pub(super) fn outcome_of_text(text: &str) -> Option<Outcome> {
    static ERROR: LazyLock<Regex> = LazyLock::new(|| pattern(&[r"\w*(?:error|exception)[:)]|\b[a-z]{3}-[0-9]{5}:"]));
    let signs =
        [(&REFUSED, Outcome::Refused), (&UNKNOWN, Outcome::Unknown), (&LOCKED, Outcome::Failed(Failure::Locked))];
    let mut signs = signs.into_iter().chain([(&ERROR, Outcome::Failed(Failure::Other))]);
    signs.find(|(sign, _)| sign.is_match(text)).map(|(_, outcome)| outcome)
}

pub(super) fn text_of(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

pub(super) fn reports_failure(result: &Value, args: &Value) -> bool {
    let Some(fields) = result.as_object() else {
        return result.as_str().is_some_and(|text| STARTS_AS_ERROR.is_match(text));
    };
    let is_report = fields.len() <= MAX_REPORT_FIELDS && !members(result, &["success", "ok"]).any(|flag| flag == true);
    fields.iter().any(|(key, value)| match key.as_str() {
        "isError" | "is_error" => value == true,
        "success" | "ok" => value == false,
        "exit_code" | "exitCode" | "returncode" | "return_code" | "exit_status" => {
            value.as_i64().is_some_and(|code| code != 0)
        }
        // An argument that is echoed back says nothing of the call.
        _ if !is_report || member(args, key) == Some(value) => false,
        "error" | "errors" | "error_code" | "errorCode" | "error_message" | "errorMessage" => {
            !value.is_number() && !denies_an_error(value)
        }
        "status" | "status_code" | "statusCode" => {
            value == "error" || value.as_u64().is_some_and(|code| (400..600).contains(&code))
        }
        _ => false,
    })
}

/// What the call said went wrong. Its own arguments and any source code are left out, since an edit of
/// `TIMEOUT = 30` that fails has not timed out.
fn error_text(view: &CallView) -> String {
    let call = view.call;
    let mut text = call.error.as_deref().map(without_traceback).unwrap_or_default().to_owned();
    append_messages(view.result(), &mut text);
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    let arguments = view.args.as_object().into_iter().flat_map(|args| args.values()).filter_map(Value::as_str);
    for argument in arguments.filter(|argument| argument.len() > 3 && UNKNOWN.is_match(argument)) {
        text = text.replace(argument, "…");
    }
    BOILERPLATE.replace_all(&text, "").into_owned()
}

/// By the defaults, for a call that touched no resource.
pub(crate) fn plain_outcome(call: &ToolCall) -> Outcome {
    outcome(&CallView::new(call), &ToolRule::default())
}

/// A failed call's own words, for a person to read.
pub(crate) fn error_message(call: &ToolCall) -> Option<String> {
    let view = CallView::new(call);
    let raised = call.error.as_deref().map(without_traceback).filter(|error| !BOILERPLATE.is_match(error));
    let result = view.result();
    let reported = [result, &result["error"], &result["error"]["message"], &result["message"], &result["stderr"]];
    let mut messages =
        raised.into_iter().chain(reported.into_iter().filter_map(Value::as_str)).chain(call.error.as_deref());
    messages.find(|message| !message.trim().is_empty()).map(str::to_owned)
}

fn without_traceback(error: &str) -> &str {
    match error.split_once("Traceback (most recent call last)") {
        Some((message, _)) if !message.trim().is_empty() => message,
        Some((_, frames)) => frames.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default(),
        None => error.split("\n    at ").next().unwrap_or(error),
    }
}

fn append_messages(value: &Value, text: &mut String) {
    match value {
        _ if text.len() > MAX_TEXT_BYTES => {}
        Value::String(message) => text.extend(["\n", without_traceback(message)]),
        Value::Array(items) => items.iter().for_each(|item| append_messages(item, text)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field.as_u64() {
                    Some(code) if ["status", "status_code", "statusCode", "code"].contains(&key.as_str()) => {
                        text.push_str(&format!("\nstatus {code}"));
                    }
                    _ => append_messages(field, text),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::analysis::trace::Recording;

    fn outcome_under(rule: &str, mut call: Value) -> Outcome {
        call["tool"] = "t".into();
        let history = Recording::read(call.to_string().as_bytes()).unwrap().into_history();
        outcome(&CallView::new(&history.calls[0]), &toml::from_str(rule).unwrap())
    }

    #[test]
    fn errors_are_classified_by_their_text() {
        let other = Outcome::Failed(Failure::Other);
        for (error, expected) in [
            ("upstream timed out", Outcome::Unknown),
            ("Connection reset by peer", Outcome::Unknown),
            ("HTTP 503", Outcome::Unknown),
            ("Error: 502", Outcome::Unknown),
            ("request was cancelled", Outcome::Unknown),
            ("Error running tool (non-fatal): {'tool_name': 't', 'error': 'Tool execution failed.'}", Outcome::Unknown),
            ("Request failed with status code 412", Outcome::Refused),
            ("409: try again", Outcome::Refused),
            ("version conflict: expected 1, found 2", Outcome::Refused),
            ("409 already exists", Outcome::Failed(Failure::AlreadyExists)),
            ("fatal: Unable to create '/r/.git/index.lock': File exists.", Outcome::Failed(Failure::Locked)),
            ("no ticket T-7", Outcome::Failed(Failure::NotFound)),
            ("order 409: quantity must be positive", other),
            ("room 503 is being cleaned", other),
            ("the order is already cancelled", other),
            ("ValueError('bad')Traceback (most recent call last):\n  call(timeout=3)", other),
        ] {
            assert_eq!(outcome_under("", json!({"error": error})), expected, "{error}");
        }
    }

    #[test]
    fn a_result_can_report_a_failure() {
        let quoted = json!({ "result": "\"Error: it is locked\"" });
        assert_eq!(outcome_under("", quoted), Outcome::Failed(Failure::Locked));
        let other = Outcome::Failed(Failure::Other);
        for (result, expected) in [
            (json!({"success": false}), other),
            (json!({"exit_code": 1, "stderr": ""}), other),
            (json!({"isError": true, "content": [{"type": "text", "text": "gateway timeout"}]}), Outcome::Unknown),
            (json!({"status": 409}), Outcome::Refused),
            (json!("Error: not enough seats"), other),
            (json!("Errors fixed: 3"), Outcome::Ok),
            (json!({"status": "cancelled", "error": null}), Outcome::Ok),
            (json!({"id": 1, "name": "job", "state": "done", "tries": 2, "error": "first try failed"}), Outcome::Ok),
        ] {
            assert_eq!(outcome_under("", json!({"result": result})), expected, "{result}");
        }
    }

    #[test]
    fn a_status_that_was_not_asked_for_fails_a_mutation() {
        let call = |decision| json!({"args": {"decision": decision}, "result": {"status": "Denied"}});
        assert_eq!(outcome_under("op = 'update'", call("allow")), Outcome::Failed(Failure::Other));
        assert_eq!(outcome_under("op = 'update'", call("deny")), Outcome::Ok);
        assert_eq!(outcome_under("op = 'read'", call("allow")), Outcome::Ok);
    }

    #[test]
    fn a_mutation_can_say_no_without_an_error() {
        let other = Outcome::Failed(Failure::Other);
        for (result, expected) in [
            (json!(false), other),
            (json!("❌ Error: no"), other),
            (json!("Unable to save"), other),
            (json!({"updated": false, "reason": "taken"}), other),
            (json!({"matchedCount": 0, "modifiedCount": 0}), other),
            (json!({"code": 409, "message": "version conflict"}), Outcome::Refused),
            (json!("Sorry for the wait"), Outcome::Ok),
            (json!({"created": false}), Outcome::Ok),
            (json!({"created": true, "updated": false}), Outcome::Ok),
            (json!({"matchedCount": 0, "upsertedId": "a"}), Outcome::Ok),
            (json!({"code": 412, "message": "Room booked"}), Outcome::Ok),
        ] {
            let call = json!({"args": {"text": "Sorry for the wait"}, "result": result});
            assert_eq!(outcome_under("op = 'update'", call.clone()), expected, "{result}");
            assert_eq!(outcome_under("op = 'read'", call), Outcome::Ok, "{result}");
        }
    }

    #[test]
    fn an_argument_quoted_in_an_error_is_not_the_error() {
        let call = json!({"args": {"old_text": "TIMEOUT = 30"}, "error": "'TIMEOUT = 30' not found"});
        assert_eq!(outcome_under("", call), Outcome::Failed(Failure::NotFound));
    }

    #[test]
    fn a_manifests_patterns_replace_the_defaults() {
        let rule = "failed_when = '^NOPE'\nrefused_when = 'E42'";
        assert_eq!(outcome_under(rule, json!({"result": "Error budget is fine"})), Outcome::Ok);
        assert_eq!(
            outcome_under(rule, json!({"result": "NOPE: timeout is too long"})),
            Outcome::Failed(Failure::Other)
        );
        assert_eq!(outcome_under(rule, json!({"result": {"code": "E42"}})), Outcome::Refused);
        assert_eq!(outcome_under(rule, json!({"error": "HTTP 409"})), Outcome::Failed(Failure::Other));
    }
}
