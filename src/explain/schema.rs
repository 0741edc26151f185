//! The answer's schema: in full for checking, and reduced for sending.

use std::sync::LazyLock;

use jsonschema::Validator;
use serde_json::Value;

/// What every provider's structured output takes. Bounds are in the descriptions too, for the model to read.
const PORTABLE_KEYWORDS: [&str; 8] =
    ["type", "properties", "required", "additionalProperties", "items", "enum", "description", "anyOf"];

static FULL: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../schemas/race-answer.json")).expect("the built-in schema is JSON")
});

pub(super) static VALIDATOR: LazyLock<Validator> =
    LazyLock::new(|| jsonschema::validator_for(&FULL).expect("the built-in schema is valid"));

/// The same for every incident, since providers compile and cache it. Its order is the order of the model's writing.
pub(super) static WIRE: LazyLock<Value> = LazyLock::new(|| reduced(&FULL));

fn reduced(schema: &Value) -> Value {
    let keywords =
        schema.as_object().into_iter().flatten().filter(|(key, _)| PORTABLE_KEYWORDS.contains(&key.as_str()));
    let reduce = |keyword: &str, value: &Value| match (keyword, value) {
        ("properties", Value::Object(parts)) => parts.iter().map(|(name, part)| (name, reduced(part))).collect(),
        ("anyOf", Value::Array(parts)) => parts.iter().map(reduced).collect(),
        ("items", part) => reduced(part),
        _ => value.clone(),
    };
    keywords.map(|(keyword, value)| (keyword, reduce(keyword, value))).collect()
}
