//! What calls meet on, such as `orders/7/items`: a system, a kind, keys, and a part.

use std::sync::Arc;

use compact_str::CompactString;
use smallvec::SmallVec;

use crate::analysis::trace::Name;

#[derive(Clone, Debug)]
pub(crate) struct Resource {
    pub(crate) system: System,
    /// Whose it is, or which store holds it. Resources of two scopes never meet, whatever their names.
    pub(crate) scope: Option<Name>,
    /// Its kind and its part, which every resource of one template shares.
    pub(crate) pattern: Arc<ResourcePattern>,
    /// The values that identify it, such as `7`.
    pub(crate) keys: SmallVec<[CompactString; 1]>,
    /// The pattern with the keys filled in, as reports print it.
    pub(crate) name: CompactString,
    /// The name ends in `*`, and covers every name that starts with the rest.
    pub(crate) is_wildcard: bool,
}

/// Where a resource is kept. Resources of two systems never meet, whatever their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum System {
    /// Every agent of an environment reaches the same one.
    Shared,
    /// On the host that made the call, as a file is.
    Host,
}

/// A kind of resource, which is one without its keys.
#[derive(Debug)]
pub(crate) struct ResourcePattern {
    /// The name with `*` for each key, such as `orders/*/items`.
    pub(crate) text: String,
    /// What stands after the last key, such as `items`.
    pub(crate) part: Option<String>,
}

impl ResourcePattern {
    pub(super) fn new(text: String) -> Arc<Self> {
        let part = text.rsplit_once("*/").map(|(_, part)| part.to_owned());
        Arc::new(Self { text, part })
    }
}

impl Resource {
    /// With its name and keys still to be pushed.
    pub(super) fn new(system: System, pattern: Arc<ResourcePattern>) -> Self {
        Self { system, scope: None, pattern, keys: SmallVec::new(), name: CompactString::default(), is_wildcard: false }
    }

    /// One that is known only by its whole name, as that of an outside change is.
    pub(super) fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::new(System::Shared, ResourcePattern::new(name.to_owned())) }
    }

    pub(super) fn push_key(&mut self, key: &str) {
        self.name.push_str(key);
        self.keys.push(key.into());
    }

    pub(crate) fn has_key(&self, key: &str) -> bool {
        self.keys.iter().any(|own| own == key)
    }

    /// Names under the folders `.` and `/` do not start with `./` and `//`.
    pub(super) fn tidy_wildcard(&mut self) {
        let Some(prefix) = self.prefix() else { return };
        let length = match self.keys.last().map(CompactString::as_str) {
            Some(".") if prefix.ends_with("./") => prefix.len() - 2,
            Some("/") if prefix.ends_with("//") => prefix.len() - 1,
            _ => return,
        };
        self.name.truncate(length);
        self.name.push('*');
    }

    /// Whether it is `other`, or a wildcard above it.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.name == other.name || self.prefix().is_some_and(|prefix| other.name.starts_with(prefix))
    }

    /// What the names under a wildcard start with.
    pub(crate) fn prefix(&self) -> Option<&str> {
        self.name.strip_suffix('*').filter(|_| self.is_wildcard)
    }
}
