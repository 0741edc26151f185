//! What an incident names, and which calls touch that.

use wildmatch::WildMatch;

use super::{NamedRecord, Options, Scope};
use crate::analysis::meaning::{Access, Interpretation, Resource};
use crate::analysis::redact::{Redactor, has_pseudonym};
use crate::analysis::trace::History;
use crate::analysis::trace::text::is_name_character;

pub(super) struct Named<'a> {
    scope: &'a Scope,
    patterns: Vec<WildMatch>,
    /// Set if the incident's own words were redacted, so that only a redacted name can equal them.
    redactor: Option<&'a Redactor>,
}

impl<'a> Named<'a> {
    pub fn new(options: &'a Options) -> Self {
        let scope = &options.scope;
        let patterns = scope.named_resources.iter().map(|name| WildMatch::new(name)).collect();
        Self { scope, patterns, redactor: options.redactor.as_ref().filter(|_| scope.names_pseudonyms()) }
    }

    /// Whether the incident names an access's trace, session or resource. A service's name links nothing.
    pub fn links(&self, Access { call, resource, .. }: &Access) -> bool {
        // Datadog puts a session's id in lower case.
        let is_named_session =
            |session: &str| self.scope.named_sessions.iter().any(|id| id.eq_ignore_ascii_case(session));
        self.scope.links_everything()
            || self.scope.named_traces.iter().any(|id| **id == *call.trace_id)
            || self.in_either_form(&call.session, is_named_session)
            || self.names_of(resource).next().is_some()
    }

    /// The incident's names for a resource.
    pub fn names_of(&self, resource: &Resource) -> impl Iterator<Item = &'a String> {
        let names = self.scope.named_resources.iter().zip(&self.patterns);
        names.filter(|(_, pattern)| self.fits(resource, pattern)).map(|(name, _)| name)
    }

    /// The named records that any call touched.
    pub fn records(&self, history: &History, interpretation: &Interpretation) -> Vec<NamedRecord> {
        let mut records = Vec::new();
        for (name, pattern) in self.scope.named_resources.iter().zip(&self.patterns) {
            let mut record = NamedRecord {
                name: name.clone(),
                searched_from: self.scope.records_searched_from.filter(|_| !has_pseudonym(name)),
                calls: 0,
                not_understood: 0,
                held_back: 0,
            };
            for (index, call) in history.calls.iter().enumerate().filter(|(_, call)| call.change.is_none()) {
                let mut accesses = interpretation.accesses_of(index).iter();
                if accesses.any(|access| self.fits(&access.resource, pattern)) {
                    record.calls += 1;
                } else if !interpretation.call_meanings[index].is_understood()
                    && self.has_word(call.args.json(), pattern)
                {
                    record.calls += 1;
                    record.not_understood += 1;
                }
            }
            records.extend((record.calls > 0).then_some(record));
        }
        records
    }

    fn fits(&self, resource: &Resource, pattern: &WildMatch) -> bool {
        // `order/7` holds `order/7/refunds`.
        let is_or_holds = |name: &str| {
            pattern.matches(name) || name.match_indices('/').skip(1).any(|(end, _)| pattern.matches(&name[..end]))
        };
        self.in_either_form(&resource.name, is_or_holds) || resource.keys.iter().any(|key| self.has_word(key, pattern))
    }

    /// A key may be a URL or a path, with the record as one of its words.
    fn has_word(&self, text: &str, pattern: &WildMatch) -> bool {
        let mut words = text.split(|c| !is_name_character(c)).filter(|word| !word.is_empty());
        self.in_either_form(text, |whole| pattern.matches(whole)) || words.any(|word| pattern.matches(word))
    }

    fn in_either_form(&self, name: &str, is_named: impl Fn(&str) -> bool) -> bool {
        is_named(name) || self.redactor.is_some_and(|redactor| is_named(&redactor.text(name)))
    }
}
