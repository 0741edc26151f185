//! JSON Schemas of the files that people write, for their editors.

use std::time::Duration;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::Value;

use super::Config;

/// `schemas/config.json`
pub fn configuration() -> Value {
    of::<Config>("racemark configuration")
}

pub fn of<T: JsonSchema>(title: &str) -> Value {
    // The newest draft that TOML editors know.
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.with_transform(RecursiveTransform(tidy)).into_generator().into_root_schema_for::<T>();
    schema.insert("title".into(), title.into());
    schema.remove("description");
    schema.to_value()
}

/// TOML has no null, so none is offered. A comment's line breaks are not the description's.
fn tidy(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| !(keyword == "default" && value.is_null()));
    // A duration's default comes as its two fields, and is written as text.
    if let Some(default) = keywords.get_mut("default")
        && let Ok(duration) = Duration::deserialize(&*default)
    {
        *default = humantime::format_duration(duration).to_string().into();
    }
    if let Some(Value::Array(types)) = keywords.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = &types[..] {
            keywords["type"] = only.clone();
        }
    }
    for list in ["enum", "anyOf"] {
        if let Some(Value::Array(choices)) = keywords.get_mut(list) {
            choices.retain(|choice| !choice.is_null() && choice["type"] != "null");
        }
    }
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}
