//! What may be so although no access says it. A manifest rules it out, and with none it stands in the way of a proof.

use rust_decimal::Decimal;
use serde_json::Value;

use crate::analysis::detect::timeline::{Timeline, TimelineEvent};
use crate::analysis::meaning::{Access, Assurance, CanonicalValue, Certainty, leaves};
use crate::analysis::trace::text::has_name;

/// How many of a history's calls before a write are searched, and how many after it.
const CALLS_BEFORE: usize = 256;
const CALLS_AFTER: usize = 32;
/// How many of the words in a write's arguments may say where it goes.
const MAX_WORDS: usize = 256;

/// The numbers that third parties gave calls that name the record and are not known to touch it, between `lost` and
/// `write`. Each may have been added, or written. `None` if one ran a statement that is not understood.
pub(super) fn stray_numbers(timeline: &Timeline, write: &Access, lost: &Access) -> Option<Vec<Decimal>> {
    let context = timeline.context;
    let Some(key) = timeline.resource.keys.last().filter(|_| write.rule.certainty != Certainty::Declared) else {
        return Some(Vec::new());
    };
    let is_known = |access: &Access| access.is_observation() || access.resource.name == timeline.resource.name;
    let calls = context.history.calls.iter().enumerate().take(write.index.max(lost.index) + CALLS_AFTER);
    let strays = calls.skip(write.index.saturating_sub(CALLS_BEFORE)).filter(|&(index, call)| {
        !context.is_before(call, lost.call)
            && !context.is_before(write.call, call)
            && ![write.call.actor, lost.call.actor].contains(&call.actor)
            && has_name(call.args.json(), key)
            && !context.accesses_of(index).iter().any(is_known)
    });
    let mut numbers = Vec::new();
    for (index, call) in strays {
        if call.tool == write.call.tool && context.accesses_of(index).is_empty() {
            return None;
        }
        let arguments = leaves(call.args.value()).map(CanonicalValue::from).filter(|it| it.to_string() != *key);
        numbers.extend(arguments.filter_map(|argument| argument.number()));
    }
    Some(numbers)
}

/// Whether each writer put a word of its own in both its read and its write, such as a tenant, a host or a range.
pub(super) fn may_be_apart(a: &TimelineEvent, b: &TimelineEvent) -> bool {
    let Some((of_a, of_b)) = a.basis.zip(b.basis).filter(|_| a.rule.certainty != Certainty::Declared) else {
        return false;
    };
    if of_a.access.call.args == of_b.access.call.args {
        return false;
    }
    let text = |access: &Access| access.call.args.json().to_ascii_lowercase();
    let [a, b] = [[a.access, of_a.access], [b.access, of_b.access]].map(|calls| calls.map(text));
    let has_its_own = |[write, read]: &[String; 2], others: &[String; 2]| {
        let words = write.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).filter(|word| !word.is_empty());
        words.take(MAX_WORDS).any(|word| has_name(read, word) && !others.iter().any(|other| has_name(other, word)))
    };
    has_its_own(&a, &b) && has_its_own(&b, &a)
}

/// Whether `write` may have been told no, in words that we do not know: its tool answered `other` otherwise.
pub(super) fn may_have_been_refused(write: &Access, other: &Access) -> bool {
    let is_comparable = write.call.tool == other.call.tool
        && write.effect == other.effect
        && write.rule.certainty != Certainty::Declared
        && [write, other].iter().all(|access| access.is_acknowledged());
    match write.assurance {
        Assurance::Doubtful => true,
        Assurance::Implied => is_comparable && outline(&write.result()) != outline(&other.result()),
        Assurance::Stated => false,
    }
}

/// An answer's flags, zeros or first word. The rest may echo what was written.
fn outline(result: &Value) -> Value {
    let of_field = |field: &Value| if field.is_boolean() || field == 0 { field.clone() } else { Value::Null };
    let of_word = |word: &str| {
        if word != "0" && word.contains(|c: char| c.is_ascii_digit()) { "#".to_owned() } else { word.to_owned() }
    };
    match result {
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name, of_field(field))).filter(|it| !it.1.is_null()).collect()
        }
        Value::String(text) => text.split_whitespace().take(1).map(of_word).collect(),
        other => of_field(other),
    }
}
