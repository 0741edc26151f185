//! What can be seen of each tool from outside: its definition, and the shapes of its arguments and results.
//!
//! Every figure here is a count, a minimum or a union, so the order of the calls does not matter.

use std::collections::BTreeMap;

use serde_json::Value;

use super::languages::LanguageCounts;
use super::view::CallView;
use super::words::squashed;

/// Of an object with more keys, the first in the alphabet are kept.
const MAX_FIELDS: usize = 64;
const MAX_DEPTH: usize = 3;
const MAX_KEY_BYTES: usize = 64;

/// The signature of each tool, by name. A tool that does several things has one for each, as `editor:view`.
#[derive(Debug, Default)]
pub(crate) struct Signatures(pub(super) BTreeMap<String, Signature>);

#[derive(Debug, Default)]
pub(super) struct Signature {
    pub(super) description: String,
    pub(super) hints: Hints,
    /// Set if this is one of the things that a tool does.
    pub(super) action: Option<String>,
    /// Its arguments are known from a definition, even if there are none.
    pub(super) is_defined: bool,
    pub(super) was_called: bool,
    pub(super) args: Shape,
    pub(super) result: Shape,
}

/// An MCP server's annotations. One that is absent says nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hints {
    pub(super) read_only: Option<bool>,
    pub(super) destructive: Option<bool>,
    pub(super) idempotent: Option<bool>,
}

/// All the values seen in one place.
#[derive(Debug, Default)]
pub(super) struct Shape {
    /// How many were not null.
    pub(super) seen: usize,
    /// The earliest place that it had among its siblings.
    pub(super) position: usize,
    /// A schema does not require it.
    pub(super) is_optional: bool,
    pub(super) text: bool,
    pub(super) number: bool,
    pub(super) negative: bool,
    pub(super) flag: bool,
    pub(super) list: bool,
    pub(super) languages: LanguageCounts,
    /// Those of an object, or of a list's first item.
    pub(super) fields: BTreeMap<String, Shape>,
}

impl Signature {
    pub(super) fn learn(&mut self, view: &CallView) {
        self.was_called = true;
        self.args.learn(&view.args, MAX_DEPTH);
        if view.call.error.is_none() {
            self.result.learn(view.result(), MAX_DEPTH);
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.was_called |= other.was_called;
        self.args.merge(other.args);
        self.result.merge(other.result);
    }

    /// The tool's own name, out of the one that this signature is kept under.
    pub(super) fn tool<'n>(&self, name: &'n str) -> &'n str {
        self.action.as_ref().and(name.rsplit_once(':')).map_or(name, |(tool, _)| tool)
    }

    /// The name of its argument that is spelled like `name`, in any style.
    pub(super) fn argument(&self, name: &str) -> Option<&str> {
        let name = squashed(name);
        self.args.given_fields().map(|(key, _)| key).find(|key| squashed(key) == name)
    }
}

impl Shape {
    fn learn(&mut self, value: &Value, depth: usize) {
        self.seen += usize::from(!value.is_null());
        let mut inner = value;
        match value {
            Value::Bool(_) => self.flag = true,
            Value::Number(number) => self.learn_number(number.as_f64().is_some_and(|number| number < 0.0)),
            // Some instrumentations turn every number into text.
            Value::String(text) if is_numeral(text) => self.learn_number(text.starts_with('-')),
            Value::String(text) => {
                self.text = true;
                self.languages.count(text);
            }
            Value::Array(items) => (self.list, inner) = (true, items.first().unwrap_or(value)),
            Value::Null | Value::Object(_) => {}
        }
        if let Some(first) = inner.as_str().filter(|_| value.is_array()) {
            self.languages.count(first);
        }
        let fields = inner.as_object().filter(|_| depth > 0).into_iter().flatten();
        for (position, (key, value)) in fields.enumerate().take(MAX_FIELDS) {
            if let Some(field) = self.field(key, position) {
                field.learn(value, depth - 1);
            }
        }
    }

    fn merge(&mut self, other: Self) {
        self.seen += other.seen;
        self.text |= other.text;
        self.number |= other.number;
        self.negative |= other.negative;
        self.flag |= other.flag;
        self.list |= other.list;
        self.languages.merge(other.languages);
        for (key, shape) in other.fields {
            if let Some(field) = self.field(&key, shape.position) {
                field.merge(shape);
            }
        }
    }

    fn learn_number(&mut self, is_negative: bool) {
        self.number = true;
        self.negative |= is_negative;
    }

    /// The field of this name, which is added if it is within the limits.
    pub(super) fn field(&mut self, key: &str, position: usize) -> Option<&mut Self> {
        if !self.fields.contains_key(key) && key.len() <= MAX_KEY_BYTES {
            self.fields.insert(key.to_owned(), Self { position, ..Self::default() });
            if self.fields.len() > MAX_FIELDS {
                self.fields.pop_last();
            }
        }
        let field = self.fields.get_mut(key)?;
        field.position = field.position.min(position);
        Some(field)
    }

    /// The fields that had a value; or all, if none had.
    pub(super) fn given_fields(&self) -> impl Iterator<Item = (&str, &Self)> {
        let any_seen = self.fields.values().any(|field| field.seen > 0);
        self.fields.iter().filter(move |(_, field)| field.seen > 0 || !any_seen).map(|(key, field)| (&**key, field))
    }

    pub(super) fn is_number(&self) -> bool {
        self.number && !self.text
    }
}

fn is_numeral(text: &str) -> bool {
    text.len() <= 20 && text.ends_with(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok()
}
