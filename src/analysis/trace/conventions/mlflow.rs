//! MLflow's keys.

use super::{Attribute, Attributes, Convention, Kind, RawSpan};

const SPAN_TYPE: &str = "mlflow.spanType";

pub(super) const CONVENTION: Convention = Convention {
    kind,
    args: &["mlflow.spanInputs"],
    result: &["mlflow.spanOutputs"],
    output: &["mlflow.spanOutputs"],
    defines_tools: |key| key == "mlflow.chat.tools",
    ..Convention::NONE
};

fn kind(span: &RawSpan) -> Option<Kind> {
    match span.attributes.text(SPAN_TYPE)?.as_ref() {
        "CHAT_MODEL" => Some(Kind::Model),
        other => Kind::named(other),
    }
}

/// MLflow writes every attribute as JSON, so a string has quotes of its own.
pub(super) fn unquote(attributes: &mut Attributes) {
    if !attributes.text(SPAN_TYPE).is_some_and(|kind| kind.starts_with('"')) {
        return;
    }
    for (_, attribute) in &mut attributes.0 {
        let json = attribute.text().filter(|text| text.starts_with('"') || text == "null");
        if let Some(value) = json.and_then(|json| serde_json::from_str::<serde_json::Value>(&json).ok()) {
            *attribute = Attribute::from(value);
        }
    }
}
