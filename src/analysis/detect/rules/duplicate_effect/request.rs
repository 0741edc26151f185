//! What a call asks for, in a form by which a repeat is found.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;
use serde_json::Value;

use crate::analysis::detect::rules::argument_kinds::is_free_text;
use crate::analysis::meaning::{Access, CanonicalValue, is_amount, is_key_or_token, leaves};
use crate::analysis::trace::is_placeholder;

/// Hashes of its arguments, without keys and tokens.
#[derive(Clone, Copy)]
pub(super) struct Request {
    /// Of what may be done once, or else the same as `facts`.
    pub(super) subject: u64,
    /// Of all but free text.
    pub(super) facts: u64,
    pub(super) free_text: Option<u64>,
    pub(super) has_amount: bool,
}

impl Request {
    /// `None` if its arguments were not all recorded.
    pub(super) fn of(access: &Access) -> Option<Self> {
        let (recorded, arguments) = (&access.call.args, access.arguments());
        if recorded.cut || recorded.is_absent() || leaves(&arguments).filter_map(Value::as_str).any(is_placeholder) {
            return None;
        }
        let hasher = || FixedState::default().build_hasher();
        let (mut facts, mut free_text, mut has_amount) = (hasher(), None, false);
        // A statement's arguments do not say which file or URL it is for.
        (access.is_statement() || access.rule.local).then_some(&access.resource.name).hash(&mut facts);
        let mut fields = asked(access, &arguments);
        fields.sort_by_key(|(name, _)| *name);
        for (name, value) in fields {
            let canonical = CanonicalValue::from(value);
            let is_text = is_free_text(name, value) && !access.resource.has_key(&canonical.to_string());
            has_amount |= is_amount(name) && canonical.number().is_some();
            (name, canonical).hash(if is_text { free_text.get_or_insert_with(hasher) } else { &mut facts });
        }
        let subject = access.once_per().map_or(facts.finish(), |values| FixedState::default().hash_one(values));
        Some(Self { subject, facts: facts.finish(), free_text: free_text.map(|text| text.finish()), has_amount })
    }
}

/// The arguments that say what is wanted, each with its name.
pub(super) fn asked<'v>(access: &Access, arguments: &'v Value) -> Vec<(&'v str, &'v Value)> {
    let Some(fields) = arguments.as_object() else { return vec![("", arguments)] };
    let key_name = access.rule.idempotency_key.as_ref().map(|path| &**path.last_name());
    let asks = |(name, value): &(&str, &Value)| {
        let names_resource = || access.resource.has_key(&CanonicalValue::from(*value).to_string());
        !value.is_null() && Some(*name) != key_name && (!is_key_or_token(name) || names_resource())
    };
    fields.iter().map(|(name, value)| (name.as_str(), value)).filter(asks).collect()
}
