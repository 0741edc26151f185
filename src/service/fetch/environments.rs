//! Leaves out the traces of other environments. Stores cannot be asked for "this one, or none recorded".

use std::collections::BTreeMap;

use super::gaps;
use crate::analysis::report::Gap;
use crate::analysis::trace::{Name, is_same_environment};
use crate::vendors::sources::Spans;

#[derive(Default)]
pub(super) struct EnvironmentFilter {
    /// With none, every trace is admitted.
    wanted: Vec<Name>,
    has_seen_wanted: bool,
    /// The environment of each trace that was left out.
    left_out: BTreeMap<String, Name>,
}

impl EnvironmentFilter {
    /// What an incident names is in its environment, whatever it calls that.
    pub fn new<'a>(stated: Option<&str>, named: impl Iterator<Item = &'a Spans>) -> Self {
        let Some(stated) = stated else { return Self::default() };
        let mut wanted = vec![Name::from(stated)];
        wanted.extend(named.filter_map(|spans| spans.outline.environment.clone()));
        let has_seen_wanted = wanted.len() > 1;
        wanted.dedup();
        Self { wanted, has_seen_wanted, left_out: BTreeMap::new() }
    }

    pub fn admits(&mut self, trace_id: &str, spans: &Spans) -> bool {
        let Some(own) = spans.outline.environment.as_ref().filter(|_| !self.wanted.is_empty()) else { return true };
        if self.wanted.iter().any(|wanted| is_same_environment(own, wanted)) {
            self.has_seen_wanted = true;
            return true;
        }
        self.left_out.insert(trace_id.to_owned(), own.clone());
        false
    }

    /// If no trace bears the wanted name, those that were left out may be the incident's own.
    pub fn gap(&self) -> Option<Gap> {
        let wanted = self.wanted.first().filter(|_| !self.left_out.is_empty())?;
        let gap = gaps::other_environments(wanted, self.left_out.values().map(Name::as_str));
        Some(Gap { inconclusive: !self.has_seen_wanted, ..gap })
    }
}
