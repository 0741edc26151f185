//! The quiet ways in which a mutation says no. In a read's result, the same words could be what was read.

use serde_json::Value;

use super::leaves;
use super::view::{CallView, member, members};
use super::words::{Words, squashed, words};

/// A result with more fields is a record of something, and not a report on the call.
pub(super) const MAX_REPORT_FIELDS: usize = 4;

pub(super) fn was_turned_down(view: &CallView) -> bool {
    let is_given = |value: &Value| leaves(&view.args).any(|argument| argument == value);
    match view.result() {
        result @ Value::Bool(false) => !is_given(result),
        result @ Value::String(text) => starts_as_refusal(text) && !is_given(result),
        Value::Object(fields) if fields.len() <= MAX_REPORT_FIELDS => {
            has_refusing_status(view)
                || reports_not_applied(view)
                || matched_nothing(view.result())
                || has_error_code(view)
        }
        _ => has_refusing_status(view),
    }
}

fn starts_as_refusal(text: &str) -> bool {
    const OPENINGS: [&str; 13] = [
        "error:",
        "failed",
        "unable to",
        "could not",
        "couldn't",
        "cannot",
        "can't",
        "sorry",
        "permission denied",
        "access denied",
        "forbidden",
        "unauthorized",
        "not allowed",
    ];
    let text = text.trim_start_matches(|character: char| !character.is_alphanumeric());
    OPENINGS.iter().any(|opening| text.get(..opening.len()).is_some_and(|start| start.eq_ignore_ascii_case(opening)))
}

/// As in `{"assigned": false}` from `assign_seat`. An upsert's `{"created": false}` is a success.
fn reports_not_applied(view: &CallView) -> bool {
    let fields = || view.result().as_object().into_iter().flatten();
    let names_the_action = |key: &str| {
        let name = words(view.call.tool.rsplit("__").next().unwrap_or_default());
        let verb = name.first().map_or("", |verb| verb.trim_end_matches('e'));
        let is_own = verb.len() > 2 && key.starts_with(verb) && key.ends_with("ed") && key != "created";
        is_own || Words("updated applied saved stored written swapped").has(key)
    };
    let mut denied = fields().filter(|(key, value)| **value == false && member(&view.args, key).is_none());
    denied.any(|(key, _)| names_the_action(key)) && !fields().any(|(_, value)| *value == true)
}

/// A database's way of saying that the condition did not hold.
fn matched_nothing(result: &Value) -> bool {
    const COUNTS: Words = Words("matchedcount rowsaffected affectedrows rowcount rowsupdated deletedcount");
    let fields = || result.as_object().into_iter().flatten();
    let inserted = |(key, value): (&String, &Value)| key.starts_with("upserted") && !value.is_null() && *value != 0;
    fields().any(|(key, value)| *value == 0 && COUNTS.has(&squashed(key))) && !fields().any(inserted)
}

/// A `code` may be a room's or a coupon's, so the message has to agree.
fn has_error_code(view: &CallView) -> bool {
    const COMPLAINTS: Words = Words(
        "conflict mismatch stale failed error invalid denied forbidden unauthorized not already locked unavailable timeout",
    );
    let is_error = view.result()["code"].as_u64().is_some_and(|code| (400..600).contains(&code));
    let mut messages = members(view.result(), &["message", "detail", "reason"]).filter_map(Value::as_str);
    is_error && messages.any(|message| COMPLAINTS.has_any(&words(message)))
}

/// A status such as "declined" that the call did not ask for.
fn has_refusing_status(view: &CallView) -> bool {
    const STATUSES: Words = Words("failed failure rejected declined denied refused invalid conflict not_found timeout");
    let statuses = ["status", "result", "outcome"].into_iter().filter_map(|key| view.result()[key].as_str());
    statuses.filter(|status| status.len() < 16).map(str::to_lowercase).filter(|status| STATUSES.has(status)).any(
        |status| {
            let arguments = leaves(&view.args).filter_map(Value::as_str).filter(|text| text.len() < 32);
            !arguments
                .chain([&*view.call.tool])
                .flat_map(words)
                .any(|word| word.len() > 3 && status.starts_with(word.trim_end_matches('y')))
        },
    )
}
