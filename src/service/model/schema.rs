//! The answers' schemas: in full for checking, and reduced for sending.

use std::sync::LazyLock;

use jsonschema::Validator;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::analysis::trace::text::one_line;

/// What every provider's structured output takes. Bounds are in the descriptions too, for the model to read.
const PORTABLE_KEYWORDS: [&str; 8] =
    ["type", "properties", "required", "additionalProperties", "items", "enum", "description", "anyOf"];

pub(super) struct Schema {
    validator: Validator,
    /// The same for every run, since providers compile and cache it. Its order is the order of the model's writing.
    pub wire: Value,
}

pub(super) static RACE: LazyLock<Schema> =
    LazyLock::new(|| Schema::new(include_str!("../../../schemas/race-answer.json")));
pub(super) static SUMMARY: LazyLock<Schema> =
    LazyLock::new(|| Schema::new(include_str!("../../../schemas/summary-answer.json")));
pub(super) static MERGE: LazyLock<Schema> =
    LazyLock::new(|| Schema::new(include_str!("../../../schemas/merge-answer.json")));
pub(super) static DETECT: LazyLock<Schema> =
    LazyLock::new(|| Schema::new(include_str!("../../../schemas/detect-answer.json")));
pub(super) static TOOLS: LazyLock<Schema> =
    LazyLock::new(|| Schema::new(include_str!("../../../schemas/tools-answer.json")));
pub(super) static INTENT: LazyLock<Schema> =
    LazyLock::new(|| Schema::new(include_str!("../../../schemas/intent-answer.json")));

/// Enough for a model to see what it did wrong, without crowding the evidence out of the retry.
const MAX_ERRORS: usize = 8;
const MAX_ERROR_CHARS: usize = 200;

/// What is wrong with an answer, in words that a model can act on.
pub(super) type Faults = Vec<String>;

impl Schema {
    fn new(text: &str) -> Self {
        let full = serde_json::from_str(text).expect("a built-in schema is JSON");
        Self { validator: jsonschema::validator_for(&full).expect("a built-in schema is valid"), wire: reduced(&full) }
    }

    pub fn read<T: DeserializeOwned>(&self, text: &str) -> Result<T, Faults> {
        let not_json = |error| vec![format!("The answer is not a JSON object alone: {error}")];
        let json: Value = serde_json::from_str(without_code_fence(text)).map_err(not_json)?;
        let violations = (self.validator.iter_errors(&json))
            .map(|error| format!("At /{}: {}", error.instance_path().as_str().trim_start_matches('/'), error.masked()));
        none_of(violations)?;
        serde_json::from_value(json).map_err(not_json)
    }
}

pub(super) fn none_of(errors: impl IntoIterator<Item = String>) -> Result<(), Faults> {
    let errors: Vec<_> = errors.into_iter().take(MAX_ERRORS).map(|error| one_line(&error, MAX_ERROR_CHARS)).collect();
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

/// Without structured output, models wrap JSON in a Markdown fence whatever they are told.
fn without_code_fence(text: &str) -> &str {
    let inside = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |inside| inside.trim_start_matches("json"))
}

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
