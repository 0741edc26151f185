//! The keys of records, such as `ORD-3912`, by which traces that have nothing else in common are found.

use std::collections::{BTreeSet, HashMap};

use crate::analysis::crossing::identifiers;
use crate::analysis::meaning::Manifest;
use crate::analysis::trace::text::{SHORTEST_RARE_BYTES, has_name, is_name_character, rarest};
use crate::analysis::trace::{History, Payload};
use crate::vendors::sources::{Source, Spans, Target};

/// More would make a query longer than proxies allow.
pub(super) const MAX_KEYS_IN_SEARCH: usize = 16;
const MAX_FRAGMENT_BYTES: usize = 24;

#[derive(Default)]
pub(super) struct Keys {
    /// By one of their words, so that a text is compared with few of them.
    by_word: HashMap<String, BTreeSet<String>>,
}

impl<Key: AsRef<str>> FromIterator<Key> for Keys {
    fn from_iter<All: IntoIterator<Item = Key>>(all: All) -> Self {
        let mut keys = Self::default();
        for key in all {
            if let Some(word) = rarest(words(key.as_ref())) {
                keys.by_word.entry(word.to_owned()).or_default().insert(key.as_ref().to_owned());
            }
        }
        keys
    }
}

impl Keys {
    /// The keys of what a history's calls may have changed, and the traces that made those calls.
    pub fn changed_in(history: &History, manifest: &Manifest) -> (Self, BTreeSet<String>) {
        let interpretation = manifest.interpret(history);
        let (mut keys, mut traces) = (Vec::new(), BTreeSet::new());
        for (index, call) in history.calls.iter().enumerate() {
            if !interpretation.call_meanings[index].role.change.is_possible() {
                continue;
            }
            let mut own: Vec<String> = match interpretation.accesses_of(index) {
                [] => identifiers(call).into_iter().filter(|it| it.looks_like_id).map(|it| it.value).collect(),
                accesses => {
                    let keys = accesses.iter().map(|access| access.resource.keys.iter().map(|key| key.as_str()));
                    keys.filter_map(rarest).map(String::from).collect()
                }
            };
            // Another call can only be found by a key that is in the arguments, and not in a result.
            own.retain(|key| any_text(&call.args, |text| has_name(text, key)));
            if !own.is_empty() {
                keys.append(&mut own);
                traces.insert(call.trace_id.to_string());
            }
        }
        (keys.into_iter().collect(), traces)
    }

    /// A word of a trace's arguments, by which a search should find that trace.
    pub fn one_of(spans: &Spans) -> Option<Self> {
        let mut all = Vec::new();
        for arguments in spans.recording.arguments() {
            arguments.each_scalar(&mut |_, text| all.extend(rarest(words(text)).map(String::from)));
        }
        let key = Self::from_iter([rarest(all.iter().map(String::as_str))?]);
        key.suit_a_search().then_some(key)
    }

    pub fn is_empty(&self) -> bool {
        self.by_word.is_empty()
    }

    /// Whether one search for them all would find little else.
    pub fn suit_a_search(&self) -> bool {
        self.iter().count() <= MAX_KEYS_IN_SEARCH && self.iter().all(|key| fragment(key).len() >= SHORTEST_RARE_BYTES)
    }

    /// A vendor searches the arguments as text, and racemark's own store looks a key up.
    pub fn target(&self, source: &Source) -> Target {
        let texts = BTreeSet::from_iter(self.iter().map(|key| if source.is_built_in { key } else { fragment(key) }));
        Target::Values(texts.into_iter().map(String::from).collect())
    }

    /// Whether a tool call has one of them in its arguments.
    pub fn are_in(&self, spans: &Spans) -> bool {
        let has_key =
            |text: &str| words(text).filter_map(|word| self.by_word.get(word)).flatten().any(|key| has_name(text, key));
        spans.recording.arguments().any(|arguments| any_text(arguments, has_key))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.by_word.values().flatten().map(String::as_str)
    }
}

fn any_text(payload: &Payload, holds: impl Fn(&str) -> bool) -> bool {
    let mut found = false;
    payload.each_scalar(&mut |_, text| found = found || holds(text));
    found
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
}

/// The part of a key to search for. A store sees arguments as they were written, and no writer escapes this part.
fn fragment(key: &str) -> &str {
    let plain = rarest(key.split(|c: char| !c.is_ascii() || !is_name_character(c)));
    plain.map_or(key, |plain| &plain[plain.len().saturating_sub(MAX_FRAGMENT_BYTES)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_searched_for_by_a_part_that_json_does_not_escape() {
        let keys = ["ORD-3912", r"C:\dir\f", "Brötchen-9", "a\"quoted", "https://crm.example.com/contacts/C-41"];
        assert_eq!(keys.map(fragment), ["ORD-3912", "dir", "tchen-9", "quoted", "C-41"]);
        assert!(Keys::from_iter(keys).suit_a_search() && !Keys::from_iter(["7"]).suit_a_search());
    }
}
