//! Values that are private because of where a call had them, and finding them again in any text.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde_json::{Value, json};

use super::shapes::stands_alone;
use super::{Category, FieldPath, Span, assignments, hash_in, names};
use crate::analysis::meaning::{CanonicalValue, descendants, leaves, stated_values};
use crate::analysis::trace::{Change, ToolCall, is_placeholder, parse_text};

/// How many times over JSON is looked for inside a string.
const MAX_ENCODINGS: usize = 3;

/// A shorter value counts only as the whole of a text, and one this long also as a word in it.
const SHORTEST_WORD: usize = 3;
/// A value this long does not occur by chance, even inside a word.
const SHORTEST_FRAGMENT: usize = 12;

/// In an object such as `{"field": "password", "value": "x"}`, the keys of the name and of its value.
const NAME_KEYS: &str =
    "name key field field_name path header param parameter variable setting attribute property column";
const VALUE_KEYS: &str = "value val new_value old_value newvalue oldvalue";

#[derive(Clone, Default)]
pub(super) struct KnownValues(BTreeMap<String, Category>);

impl KnownValues {
    /// Adds the private values of a call.
    pub(super) fn learn(&mut self, call: &ToolCall, paths: &[FieldPath]) {
        for payload in [&call.args, &call.result].into_iter().filter(|payload| names::may_be_in(payload.json())) {
            self.learn_fields(&payload.peek());
        }
        if names::may_be_in(call.args.json()) {
            stated_values(call, names::may_be_in).iter().for_each(|values| self.learn_fields(values));
        }
        if let Some(Change { resource, value: Some(value) }) = call.change.as_deref() {
            // A change to `users/7/password` has that field's value.
            let field = resource.rsplit(['/', '.', '#']).next().unwrap_or_default();
            self.learn_fields(&json!({ field: value }));
        }
        for path in paths {
            each_document(&path.root(call).peek(), MAX_ENCODINGS, &mut |document| {
                path.within.query(document).into_iter().for_each(|value| self.add(value, Category::Personal));
            });
        }
    }

    /// Adds the values of the fields with private names, at any depth.
    pub(super) fn learn_fields(&mut self, value: &Value) {
        each_document(value, MAX_ENCODINGS, &mut |document| {
            for part in descendants(document) {
                for (value, category) in private_fields(part) {
                    self.add(value, category);
                }
                for (text, category) in private_arguments(part) {
                    self.add(&text.into(), category);
                }
            }
        });
    }

    pub(super) fn add(&mut self, value: &Value, category: Category) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add(item, category)),
            Value::Object(fields) => {
                let private =
                    fields.iter().filter(|(name, _)| category != Category::Secret || !names::is_descriptive(name));
                private.for_each(|(_, field)| self.add(field, category));
            }
            leaf => {
                for text in spellings(leaf, category).into_iter().filter(|text| is_a_value(text)) {
                    self.0.entry(text).and_modify(|known| *known = category.min(*known)).or_insert(category);
                }
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.keys().map(String::len).sum()
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (text, &category) in &other.0 {
            self.0.entry(text.clone()).and_modify(|known| *known = category.min(*known)).or_insert(category);
        }
    }

    /// The values of which this `holds`, and the rest.
    pub(super) fn split(self, holds: impl Fn(&str) -> bool) -> (Self, Self) {
        let (those, rest) = self.0.into_iter().partition(|(text, _)| holds(text));
        (Self(those), Self(rest))
    }

    pub(super) fn find(&self, text: &str) -> Vec<Span> {
        let (mut spans, mut start) = (Vec::new(), 0);
        while start < text.len() && !self.0.is_empty() {
            let found = self.longest_prefix(&text[start..]).map(|(length, category)| (start..start + length, category));
            let found = found.filter(|(at, _)| match at.len() {
                ..SHORTEST_WORD => at.len() == text.len(),
                SHORTEST_WORD..SHORTEST_FRAGMENT => stands_alone(text, at),
                _ => true,
            });
            start = found.as_ref().map_or_else(|| text.ceil_char_boundary(start + 1), |(at, _)| at.end);
            spans.extend(found);
        }
        spans
    }

    /// A prefix of `text` sorts before it, and whatever sorts between the two starts with that prefix too.
    fn longest_prefix(&self, mut text: &str) -> Option<(usize, Category)> {
        loop {
            let (value, category) = self.0.range::<str, _>((Bound::Unbounded, Bound::Included(text))).next_back()?;
            let shared = value.bytes().zip(text.bytes()).take_while(|(a, b)| a == b).count();
            if shared == value.len() {
                return Some((shared, *category));
            }
            text = &text[..text.floor_char_boundary(shared)];
        }
    }
}

/// Visits a value, and the JSON in its strings, which is how MCP wraps a result.
fn each_document(value: &Value, depth: usize, visit: &mut dyn FnMut(&Value)) {
    visit(value);
    let Some(depth) = depth.checked_sub(1) else { return };
    for (inner, _) in leaves(value).filter_map(Value::as_str).filter_map(parse_text) {
        each_document(&inner, depth, visit);
    }
}

fn private_fields(part: &Value) -> impl Iterator<Item = (&Value, Category)> {
    let fields = part.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    fields.chain(named_values(part)).chain(pair(part)).filter_map(|(name, value)| {
        let is_key =
            || names::is_key_variable(name) && value.as_str().is_some_and(|text| text.len() >= names::SHORTEST_KEY);
        let category = names::category_of(name).or_else(|| is_key().then_some(Category::Secret))?;
        let fits = match value {
            Value::String(text) => names::fits(name, category, text),
            Value::Number(number) => names::fits(name, category, &number.to_string()),
            Value::Object(_) => matches!(category, Category::Secret | Category::Contact),
            _ => true,
        };
        fits.then_some((value, category))
    })
}

/// As in a list of headers or of variables, or the arguments of a tool that sets one field.
fn named_values(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let under = move |keys: &'static str| {
        let fields = object.as_object().into_iter().flatten();
        fields.filter(move |(key, _)| keys.split(' ').any(|known| key.eq_ignore_ascii_case(known))).map(|(_, it)| it)
    };
    under(VALUE_KEYS).flat_map(move |value| under(NAME_KEYS).filter_map(move |name| Some((name.as_str()?, value))))
}

/// As in `["Authorization", "Token x"]`, but not two columns, such as `["password", "username"]`.
fn pair(list: &Value) -> Option<(&str, &Value)> {
    let [Value::String(name), value @ Value::String(text)] = list.as_array()?.as_slice() else { return None };
    let is_column =
        |text: &str| text.starts_with(char::is_lowercase) && text.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    let are_columns = is_column(name) && is_column(text);
    (!are_columns && !name.contains(' ') && !name.starts_with('-')).then_some((name, value))
}

/// What is private in a command that is given as a list of its words.
fn private_arguments(list: &Value) -> Vec<(String, Category)> {
    let words = || list.as_array().into_iter().flatten().filter_map(Value::as_str);
    if !words().any(|word| word.starts_with('-') || word == "set") {
        return Vec::new();
    }
    let quoted = words().map(|word| if word.contains(' ') { format!("'{word}'") } else { word.to_owned() });
    let command = quoted.collect::<Vec<_>>().join(" ");
    assignments::find(&command).into_iter().map(|(at, category)| (command[at].to_owned(), category)).collect()
}

/// The ways in which a value may be written elsewhere.
fn spellings(leaf: &Value, category: Category) -> Vec<String> {
    let text = match leaf {
        Value::Number(number) => return vec![number.to_string(), CanonicalValue::from(leaf).to_string()],
        Value::String(text) => text.trim(),
        _ => return Vec::new(),
    };
    let quoted = Value::from(text).to_string();
    let mut spellings =
        vec![text.to_owned(), quoted[1..quoted.len() - 1].to_owned(), CanonicalValue::from(leaf).to_string()];
    let in_a_form = String::from_iter(url::form_urlencoded::byte_serialize(text.as_bytes()));
    if in_a_form != text {
        spellings.extend([in_a_form.replace('+', "%20"), in_a_form]);
    }
    if let Some((scheme, token)) = text.split_once(' ').filter(|_| category == Category::Secret) {
        let is_scheme = ["bearer", "basic", "token"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
        spellings.extend(is_scheme.then(|| token.to_owned()));
    }
    spellings
}

fn is_a_value(text: &str) -> bool {
    !text.trim().is_empty() && !is_placeholder(text) && hash_in(text).is_none()
}
