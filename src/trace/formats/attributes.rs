//! A span's attributes in JSON: OTLP's list of typed pairs, or an object that may nest at each dot.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::record::{Record, items};
use crate::trace::span::{Attribute, Attributes};
use crate::trace::{conventions, json};

/// No convention's key is longer or deeper, and each level repeats the keys above it.
const MAX_KEY_BYTES: usize = 128;
const MAX_KEY_LEVELS: usize = 10;

/// The lists whose items a convention addresses by number.
const NUMBERED: [&str; 5] =
    ["llm.output_messages", ".tool_calls", "llm.tools", "gen_ai.completion", "llm.request.functions"];

/// Attributes in either spelling, or in a string that holds one.
pub(super) fn read(raw: Option<&RawValue>) -> Attributes<'_> {
    let mut attributes = Attributes::default();
    let Some(raw) = raw else { return attributes };
    match raw.get().as_bytes().first() {
        Some(b'[') => return from_pairs(serde_json::from_str(raw.get()).ok()),
        Some(b'"') => {
            let inner = json::text(raw).and_then(|text| RawValue::from_string(text.into_owned()).ok());
            return read(inner.as_deref().filter(|inner| !inner.get().starts_with('"'))).into_owned();
        }
        _ => {}
    }
    for (key, value) in Record::parse(raw).into_iter().flat_map(|record| record.fields) {
        flatten(key, value, &mut attributes);
    }
    attributes
}

/// Adds a value under its key, or its parts under dotted keys.
pub(super) fn flatten<'a>(key: Cow<'a, str>, value: &'a RawValue, attributes: &mut Attributes<'a>) {
    let has_parts = match value.get().as_bytes().first() {
        Some(b'n') => return,
        Some(b'{') => !conventions::is_structured(&key),
        Some(b'[') => NUMBERED.iter().any(|list| key.ends_with(list)),
        _ => false,
    };
    if !has_parts || key.len() > MAX_KEY_BYTES || key.matches('.').count() >= MAX_KEY_LEVELS {
        attributes.0.push((key, Attribute::Undecoded(value)));
    } else if let Some(record) = Record::parse(value) {
        record.fields.into_iter().for_each(|(part, value)| flatten(format!("{key}.{part}").into(), value, attributes));
    } else {
        let numbered = items(value).into_iter().enumerate();
        numbered.for_each(|(number, value)| flatten(format!("{key}.{number}").into(), value, attributes));
    }
}

#[derive(Deserialize)]
pub(super) struct KeyValue<'a> {
    #[serde(borrow)]
    key: Cow<'a, str>,
    #[serde(borrow)]
    value: Option<AnyValue<'a>>,
}

/// Phoenix writes every alternative, with null for those that do not apply.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AnyValue<'a> {
    #[serde(borrow, alias = "string_value")]
    string_value: Option<&'a RawValue>,
    #[serde(borrow, alias = "int_value")]
    int_value: Option<&'a RawValue>,
    #[serde(borrow, alias = "double_value")]
    double_value: Option<&'a RawValue>,
    #[serde(borrow, alias = "bool_value")]
    bool_value: Option<&'a RawValue>,
    #[serde(borrow, alias = "array_value")]
    array_value: Option<Box<Values<AnyValue<'a>>>>,
    #[serde(borrow, alias = "kvlist_value")]
    kvlist_value: Option<Box<Values<KeyValue<'a>>>>,
}

#[derive(Deserialize)]
struct Values<T> {
    values: Option<Vec<T>>,
}

pub(super) fn from_pairs(pairs: Option<Vec<KeyValue<'_>>>) -> Attributes<'_> {
    let pairs = pairs.unwrap_or_default().into_iter();
    Attributes(pairs.filter_map(|pair| Some((pair.key, pair.value?.into_attribute()))).collect())
}

impl<'a> AnyValue<'a> {
    fn into_attribute(self) -> Attribute<'a> {
        if let Some(scalar) = self.string_value.or(self.double_value).or(self.bool_value) {
            return Attribute::Undecoded(scalar);
        }
        Attribute::Decoded(if let Some(integer) = self.int_value {
            json::text(integer).and_then(|digits| digits.parse::<i64>().ok()).into()
        } else if let Some(list) = self.array_value {
            list.values.into_iter().flatten().map(|item| item.into_attribute().value()).collect()
        } else if let Some(pairs) = self.kvlist_value {
            let fields = from_pairs(pairs.values).0.into_iter().map(|(key, field)| (key.into_owned(), field.value()));
            fields.collect::<Map<_, _>>().into()
        } else {
            Value::Null
        })
    }
}
