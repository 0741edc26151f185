//! Finds the records in a result, however it was printed.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::LazyLock;

use foldhash::HashMap;
use regex::Regex;
use serde_json::Value;

use super::languages::shell::stdout;
use super::words::squashed;
use super::{CanonicalValue, descendants};
use crate::analysis::trace::parse_text;

/// A longer text stays text.
const MAX_YAML_BYTES: usize = 256 << 10;

/// A result, with any JSON, Python repr or YAML that it holds as text parsed.
pub(crate) fn structured(result: Cow<Value>) -> Cow<Value> {
    stdout(&result).and_then(parse).map_or(result, Cow::Owned)
}

pub(super) fn parse(text: &str) -> Option<Value> {
    static STARTS_AS_YAML: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:(?:#.*|---)\n)*(?:- )?[\w.-]+:(?: .*)?\n\s*\S").expect("the pattern is valid")
    });
    let text = text.trim();
    if let Some((value, false)) = parse_text(text) {
        return Some(value);
    }
    // A tool may add a line of its own, before or after.
    let start = text.find(['{', '[']).filter(|&start| start == 0 || text[..start].ends_with('\n'));
    let json = start.and_then(|start| serde_json::Deserializer::from_str(&text[start..]).into_iter().next()?.ok());
    let is_yaml = || text.len() <= MAX_YAML_BYTES && STARTS_AS_YAML.is_match(text);
    json.or_else(|| is_yaml().then(|| serde_saphyr::from_str(text).ok())?)
}

/// The outermost field that is called `name`, in any style. `new_count` finds `count`.
pub(crate) fn field_named<'v>(record: &'v Value, name: &str) -> Option<&'v Value> {
    if let Some(field) = record.get(name) {
        return Some(field);
    }
    let mut pending = VecDeque::from([record]);
    while let Some(value) = pending.pop_front() {
        match value {
            Value::Array(items) if items.len() == 1 => pending.extend(items),
            Value::Object(fields) => match fields.iter().find(|(key, _)| are_one_field(key, name)) {
                Some((_, field)) => return Some(field),
                None => pending.extend(fields.values()),
            },
            _ => {}
        }
    }
    None
}

pub(super) fn are_one_field(a: &str, b: &str) -> bool {
    let (a, b) = (squashed(a), squashed(b));
    a == b || a.strip_prefix("new") == Some(&b) || b.strip_prefix("new") == Some(&a)
}

/// The record that `key` identifies, among all that a result holds.
pub(super) fn member_holding<'v>(result: &'v Value, key: &str) -> Option<&'v Value> {
    let identifies = |(name, value): (&String, &Value)| is_scalar(value, key) && can_identify(name, key);
    descendants(result).find(|member| member.as_object().is_some_and(|fields| fields.iter().any(identifies)))
}

/// The same for every key at once.
pub(super) fn members_by_key(result: &Value) -> HashMap<String, &Value> {
    let mut members = HashMap::default();
    for member in descendants(result) {
        for (name, value) in member.as_object().into_iter().flatten() {
            let number = || value.is_number().then(|| CanonicalValue::from(value).to_string());
            if let Some(key) = value.as_str().map(str::to_owned).or_else(number).filter(|key| can_identify(name, key)) {
                members.entry(key).or_insert(member);
            }
        }
    }
    members
}

/// A small number is as likely to be a count, unless its field says that it is an id.
fn can_identify(field: &str, key: &str) -> bool {
    key.len() > 3 || key.contains(char::is_alphabetic) || squashed(field).ends_with("id")
}

/// Whether a value is the text or the number `text`.
pub(super) fn is_scalar(value: &Value, text: &str) -> bool {
    value
        .as_str()
        .map_or_else(|| value.is_number() && CanonicalValue::from(value).to_string() == text, |own| own == text)
}

/// The outermost list in a result.
pub(crate) fn first_list(result: &Value) -> Option<&[Value]> {
    descendants(result).find_map(Value::as_array).map(Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_is_found_in_any_print() {
        for text in [
            "{\"id\": 7, \"n\": 2}\nTook 4 ms",
            "Found it:\n{\"id\": 7, \"n\": 2}",
            "{'id': 7, 'n': 2}",
            "# Applied\nid: 7\nn: 2",
            "{\"id\": 7, \"n\": 2}\n[Command succeeded with exit code 0]",
        ] {
            assert_eq!(*structured(Cow::Owned(text.into())), json!({"id": 7, "n": 2}), "{text}");
        }
        assert_eq!(*structured(Cow::Owned("Note: call back".into())), json!("Note: call back"));
    }
}
