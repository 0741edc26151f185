//! Which fields of its resource an access touches, and what it says that each holds.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::record::{field_named, member_holding, structured};
use super::{Access, CanonicalValue, Effect, Resource, System};
use crate::analysis::trace::Name;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fields {
    /// All of it, or nobody knows which. The name is what its value is called.
    Whole(Option<Name>),
    One(Name),
    /// The access's value is an object with these keys.
    Several(Arc<Vec<Name>>),
}

impl Default for Fields {
    fn default() -> Self {
        Self::Whole(None)
    }
}

impl Fields {
    /// The fields of a record, and the value that goes with them.
    pub(super) fn of_record(record: Map<String, Value>) -> (Self, Option<CanonicalValue>) {
        match record.iter().next() {
            None => (Self::default(), None),
            Some((name, value)) if record.len() == 1 => (Self::One(name.into()), Some(value.into())),
            Some(_) => (Self::named(record.keys()), Some((&Value::Object(record)).into())),
        }
    }

    pub(super) fn named(names: impl IntoIterator<Item = impl Into<Name>>) -> Self {
        let mut names: Vec<Name> = names.into_iter().map(Into::into).collect();
        names.sort_unstable();
        match &names[..] {
            [] => Self::default(),
            [only] => Self::One(only.clone()),
            _ => Self::Several(Arc::new(names)),
        }
    }

    /// In order; `None` if it is not limited to any.
    pub(crate) fn names(&self) -> Option<&[Name]> {
        match self {
            Self::Whole(_) => None,
            Self::One(name) => Some(std::slice::from_ref(name)),
            Self::Several(names) => Some(names),
        }
    }

    /// Each name, or one `None` for the whole.
    pub(crate) fn each(&self) -> impl Iterator<Item = Option<&str>> {
        self.names().into_iter().flatten().map(|name| Some(name.as_str())).chain(self.names().is_none().then_some(None))
    }

    pub(crate) fn include(&self, name: &str) -> bool {
        self.names().is_none_or(|names| names.binary_search_by(|own| own.as_str().cmp(name)).is_ok())
    }

    pub(crate) fn overlap(&self, other: &Self) -> bool {
        self.names().is_none_or(|names| names.iter().any(|name| other.include(name)))
    }
}

impl<'h> Access<'h> {
    /// What a read showed, or a write answered, as a structure if it is one.
    pub(crate) fn shown(&self) -> Cow<'h, Value> {
        match (&self.value, &self.fields) {
            (Some(value), Fields::One(name)) if self.is_observation() => {
                Cow::Owned(Value::from_iter([(name.as_str(), value.to_json())]))
            }
            (Some(value), _) if self.is_observation() && self.rule.value.is_empty() => Cow::Owned(value.to_json()),
            _ => structured(self.result()),
        }
    }

    /// What it read or wrote in `field` of `resource`, or in all of it; `None` if it does not say.
    pub(crate) fn value_in(&self, resource: &Resource, field: Option<&str>) -> Option<Value> {
        // A column or a key may hold a number or a list as text.
        let value = self.value_as_recorded(resource, field)?;
        Some(if value.is_string() { CanonicalValue::from(&value).to_json() } else { value })
    }

    fn value_as_recorded(&self, resource: &Resource, field: Option<&str>) -> Option<Value> {
        let own = || self.value.as_ref().map(CanonicalValue::to_json);
        let is_own = self.resource.name == resource.name;
        match (&self.fields, field) {
            _ if self.effect == Effect::Delete => Some(Value::Null),
            (fields, Some(field)) if !fields.include(field) => None,
            (Fields::Several(_), Some(field)) => match own()? {
                Value::Null => Some(Value::Null),
                record => field_named(&record, field).cloned(),
            },
            (Fields::One(_), _) if is_own => own(),
            _ if self.is_observation() => self.value_read(resource, field),
            // A whole record leaves out what it does not have.
            (Fields::Whole(None), Some(field)) if !self.is_outside_change() => match own()? {
                Value::Object(mut record) => Some(record.remove(field).unwrap_or_default()),
                value => Some(value),
            },
            _ => own(),
        }
    }

    fn value_read(&self, resource: &Resource, field: Option<&str>) -> Option<Value> {
        let own = || self.value.as_ref().map(CanonicalValue::to_json);
        let is_of_many = self.resource.name != resource.name || self.is_in_batch && self.value.is_none();
        let is_own_value = self.value == Some(CanonicalValue::Null) || field.is_none() || field == self.field();
        if !is_of_many && self.value.is_some() && is_own_value {
            return own();
        }
        if self.resource.system == System::Host && !self.is_statement() && self.is_read() && !is_of_many {
            let result = self.result();
            let text = self.call.result.original().map(Value::from);
            return own()
                .or(text)
                .or_else(|| Some(field.and_then(|name| result.get(name)).unwrap_or(&result).clone()))
                .filter(Value::is_string);
        }
        let shown = self.shown();
        if is_of_many {
            let key = resource.keys.last()?;
            return member_holding(&shown, key)
                .and_then(|member| field_named(member, field?))
                .or(field_named(&shown, key))
                .cloned();
        }
        let is_bare = !shown.is_object() && !shown.is_null() && self.is_read() && self.rule.value.is_empty();
        let named = field.and_then(|field| field_named(&shown, field)).cloned();
        let rule_value = || own().filter(|value| !value.is_object() || !self.rule.value.is_empty());
        named
            .or_else(rule_value)
            .or_else(|| (is_bare || field.is_none() && shown.is_object()).then(|| shown.into_owned()))
    }
}
