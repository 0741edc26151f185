//! A span's attributes in JSON: OTLP's list of typed pairs, or an object that may nest at each dot.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::record::Record;
use crate::analysis::trace::conventions;
use crate::analysis::trace::json::{Cursor, Raw, Walked};
use crate::analysis::trace::span::{Attribute, Attributes};

/// No convention's key is longer or deeper, and each level repeats the keys above it.
const MAX_KEY_BYTES: usize = 128;
const MAX_KEY_LEVELS: usize = 10;

/// The lists whose items a convention addresses by number.
const NUMBERED: [&str; 5] =
    ["llm.output_messages", ".tool_calls", "llm.tools", "gen_ai.completion", "llm.request.functions"];

/// Attributes in either spelling, or in a string that holds one.
pub(super) fn read(raw: Option<Raw<'_>>) -> Attributes<'_> {
    let walk_through = |raw: Raw<'_>| walk(&mut Cursor::new(raw.get())).unwrap_or_default().into_owned();
    match raw.map(|raw| (raw, raw.string())) {
        Some((_, Some(encoded))) => Raw::new(&encoded).map(walk_through),
        Some((raw, None)) => walk(&mut Cursor::new(raw.get())).ok(),
        None => None,
    }
    .unwrap_or_default()
}

/// The attributes at the cursor.
pub(super) fn walk<'a>(cursor: &mut Cursor<'a>) -> Walked<Attributes<'a>> {
    let mut attributes = Attributes(Vec::with_capacity(16));
    if cursor.ahead()?.starts_with('{') {
        let fields = Record::parse(cursor.raw()?).unwrap_or_default().fields;
        fields.into_iter().for_each(|(key, value)| flatten(key, value, &mut attributes));
    } else {
        cursor.items(|cursor| pair(cursor).map(|pair| attributes.0.extend(pair)))?;
    }
    Ok(attributes)
}

/// Adds a value under its key, or its parts under dotted keys.
pub(super) fn flatten<'a>(key: Cow<'a, str>, value: Raw<'a>, attributes: &mut Attributes<'a>) {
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
        let numbered = value.items().into_iter().enumerate();
        numbered.for_each(|(number, value)| flatten(format!("{key}.{number}").into(), value, attributes));
    }
}

fn pair<'a>(cursor: &mut Cursor<'a>) -> Walked<Option<(Cow<'a, str>, Attribute<'a>)>> {
    let (mut key, mut value) = (None, None);
    cursor.fields(|cursor, field| match field {
        "key" => cursor.raw().map(|raw| key = raw.string()),
        "value" => typed(cursor).map(|typed| value = typed),
        _ => cursor.skip(),
    })?;
    Ok(key.zip(value))
}

/// The one of a value's alternatives that is set. Phoenix writes the others too, as null.
fn typed<'a>(cursor: &mut Cursor<'a>) -> Walked<Option<Attribute<'a>>> {
    let mut value = None;
    cursor.fields(|cursor, kind| {
        let raw = cursor.raw()?;
        let parts = || Record::parse(raw).and_then(|holder| holder.raw("values"));
        match kind {
            _ if raw.is_null() => {}
            "intValue" | "int_value" => value = raw.unquoted_integer().map(Attribute::Undecoded),
            "arrayValue" | "array_value" => {
                let item = |item: Raw| Some(typed(&mut Cursor::new(item.get())).ok()??.value());
                value = Some(parts().into_iter().flat_map(Raw::items).map(item).collect::<Value>().into());
            }
            "kvlistValue" | "kvlist_value" => {
                let fields = read(parts()).0.into_iter().map(|(key, field)| (key.into_owned(), field.value()));
                value = Some(Value::from(fields.collect::<Map<_, _>>()).into());
            }
            _ => value = Some(Attribute::Undecoded(raw)),
        }
        Ok(())
    })?;
    Ok(value)
}
