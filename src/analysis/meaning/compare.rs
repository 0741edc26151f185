//! How one value stands to another: it shows it, holds it, was made from it, or drops part of it.

use rust_decimal::Decimal;
use serde_json::Value;

use super::{CanonicalValue, leaves};
use crate::analysis::trace::text::has_name;

/// Longer lists and texts are compared by this many of their members or lines.
const MAX_MEMBERS: usize = 256;

/// A number, or the one number in a short sentence such as "The budget is 100".
pub(crate) fn number_in(value: &Value) -> Option<Decimal> {
    let Some(text) = value.as_str().filter(|text| text.len() < 120 && text.trim().contains(' ')) else {
        let value = value.as_str().map_or_else(|| value.clone(), |text| text.trim().into());
        return (value.is_number() || value.is_string()).then(|| CanonicalValue::from(&value).number())?;
    };
    let words = text.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric() && c != '-'));
    let mut numbers = words.filter_map(|word| CanonicalValue::from(&Value::from(word)).number());
    numbers.next().filter(|_| numbers.next().is_none())
}

pub(crate) fn are_equal(a: &Value, b: &Value) -> bool {
    let is_scalar = |value: &Value| !value.is_array() && !value.is_object();
    a == b || is_scalar(a) && is_scalar(b) && CanonicalValue::from(a) == CanonicalValue::from(b)
}

/// Whether a read of `read` agrees that `written` was written. A store may dress a value up: a label with its colour.
pub(crate) fn shows(read: &Value, written: &Value) -> bool {
    match (read, written) {
        _ if are_equal(read, written) => true,
        (Value::Array(read), Value::Array(written)) => {
            read.len() == written.len() && written.iter().take(MAX_MEMBERS).all(|member| has_member(read, member))
        }
        (Value::Object(read), Value::Object(written)) => {
            written.iter().all(|(name, field)| read.get(name).is_some_and(|own| shows(own, field)))
        }
        (Value::String(read), Value::String(written)) if written.trim().contains('\n') => {
            lines(written).all(|line| read.contains(line))
        }
        (Value::String(read), Value::String(written)) => {
            let is_padding = |rest: &str| {
                rest.is_empty() || written.contains(':') && rest.trim_matches(['0', ':', '.', 'Z']).is_empty()
            };
            read.trim().strip_prefix(written.trim()).is_some_and(is_padding)
        }
        (_, Value::Number(_)) => number_in(read).is_some() && number_in(read) == number_in(written),
        (Value::Number(_), _) => number_in(read) == CanonicalValue::from(written).number(),
        _ => false,
    }
}

/// Whether `part` is `whole`, or is somewhere in it.
pub(crate) fn holds(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        _ if shows(whole, part) => true,
        (_, Value::Array(parts)) => !parts.is_empty() && parts.iter().take(MAX_MEMBERS).all(|part| holds(whole, part)),
        (Value::String(whole), Value::String(part)) => has_name(whole, part.trim()),
        (Value::Array(members), _) => members.iter().any(|member| holds(member, part)),
        (Value::Object(fields), _) => fields.values().any(|field| holds(field, part)),
        _ => false,
    }
}

fn has_member(members: &[Value], wanted: &Value) -> bool {
    let is_named = |one: &Value, name: &Value| !name.is_object() && leaves(one).any(|leaf| are_equal(leaf, name));
    members.iter().any(|member| shows(member, wanted) || is_named(member, wanted) || is_named(wanted, member))
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).take(MAX_MEMBERS)
}

/// Whether `written` was plainly made from `seen`: 97 from 100, or a list with one more member. An amount to add is mostly far smaller.
pub(crate) fn is_derived(seen: &Value, written: &Value) -> bool {
    let is_most = |kept: usize, all: usize| kept > 0 && 2 * kept >= all;
    match (seen, written) {
        (Value::Array(seen), Value::Array(written)) => is_most(
            seen.iter().take(MAX_MEMBERS).filter(|member| has_member(written, member)).count(),
            seen.len().min(MAX_MEMBERS),
        ),
        (Value::Object(seen), Value::Object(_)) => {
            is_most(seen.iter().filter(|(name, field)| are_equal(field, &written[name.as_str()])).count(), seen.len())
        }
        _ if CanonicalValue::from(written).number().is_some() => {
            // A number this long names something, as a card's does.
            let seen = number_in(seen).filter(|seen| seen.abs() < Decimal::from(10_i64.pow(12)));
            let ratio = seen.zip(number_in(written)).and_then(|(seen, written)| written.checked_div(seen));
            ratio.is_some_and(|ratio| (Decimal::new(5, 1)..=Decimal::TEN).contains(&ratio))
        }
        (Value::String(seen), Value::String(written)) => {
            is_most(lines(seen).filter(|line| has_name(written, line)).count(), lines(seen).count())
        }
        _ => false,
    }
}

/// What a change from `seen` to `lost` did that `written` does not keep. Empty if it keeps it all.
pub(crate) fn dropped(seen: Option<&Value>, lost: &Value, written: &Value) -> Vec<Value> {
    match (lost, written) {
        _ if are_equal(lost, written) || seen.is_some_and(|seen| are_equal(seen, lost)) => Vec::new(),
        (Value::Array(lost), Value::Array(written)) => {
            let seen = seen.and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
            let added = lost.iter().take(MAX_MEMBERS).filter(|it| !has_member(seen, it) && !has_member(written, it));
            let removed = seen.iter().take(MAX_MEMBERS).filter(|it| !has_member(lost, it) && has_member(written, it));
            added.chain(removed).cloned().collect()
        }
        (Value::Object(lost), Value::Object(_)) => {
            let of_field =
                |(name, field): (&String, &Value)| dropped(seen.and_then(|seen| seen.get(name)), field, &written[name]);
            lost.iter().flat_map(of_field).collect()
        }
        (Value::String(lost), Value::String(written)) if lost.trim().contains('\n') => {
            let seen = seen.and_then(Value::as_str).unwrap_or_default();
            let added = lines(lost).filter(|line| !seen.contains(line) && !written.contains(line));
            let removed = lines(written).filter(|line| seen.contains(line) && !lost.contains(line));
            added.chain(removed).map(Value::from).collect()
        }
        // It went on from where the other had got to.
        (Value::String(_), Value::String(_)) if seen.is_some_and(|seen| holds(lost, seen)) && holds(written, lost) => {
            Vec::new()
        }
        _ => vec![lost.clone()],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_other_changed_counts_as_dropped() {
        for (seen, lost, written, gone) in [
            (json!(["a"]), json!(["a", "b"]), json!(["a", "c"]), json!(["b"])),
            (json!(["a"]), json!(["a", "b"]), json!(["c", "b", "a"]), json!([])),
            (json!(["a", "b"]), json!(["a"]), json!(["a", "b", "c"]), json!(["b"])),
            (json!({"x": 1, "y": 1}), json!({"x": 2, "y": 1}), json!({"x": 1, "y": 3}), json!([2])),
            (json!({"x": 1, "y": 1}), json!({"x": 2, "y": 1}), json!({"x": 2, "y": 3}), json!([])),
            (json!("1\ta\n2\tb"), json!("a\nb\nc"), json!("a\nb\nd"), json!(["c"])),
            (json!("a"), json!("a, b"), json!("a, b, c"), json!([])),
            (json!("open"), json!("paid"), json!("not paid"), json!(["paid"])),
        ] {
            assert_eq!(Value::from(dropped(Some(&seen), &lost, &written)), gone, "{seen} {lost} {written}");
        }
    }

    #[test]
    fn a_level_is_derived_from_a_level_and_an_amount_is_not() {
        let derived = |seen: Value, written: Value| is_derived(&seen, &written);
        assert!(derived(json!(100), json!(97)) && derived(json!("The stock is 20."), json!(30)));
        assert!(derived(json!(["a"]), json!(["a", "b"])) && derived(json!("a"), json!("a,b")));
        assert!(
            !derived(json!(100), json!(5)) && !derived(json!(["a"]), json!(["b"])) && !derived(json!([]), json!(["a"]))
        );
    }
}
