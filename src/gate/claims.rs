//! What a call locks, and an index that finds conflicts without visiting unrelated calls.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use crate::analysis::meaning::{Access, Effect};

#[derive(Clone)]
pub(super) struct Claim {
    pub name: String,
    /// `name` is the start of every name that it covers.
    pub is_prefix: bool,
    /// How a relative path's absolute form ends. Only the server knows what it is relative to.
    pub suffix: Option<String>,
    pub usage: Usage,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Usage {
    Read,
    List,
    /// A change that is safe beside others like it.
    Commuting,
    Exclusive,
}

impl Usage {
    const ALL: [Self; 4] = [Self::Read, Self::List, Self::Commuting, Self::Exclusive];

    pub fn blocks(self, later: Self) -> bool {
        !matches!(
            (self, later),
            (Self::List, _) | (Self::Read, Self::Read | Self::List) | (Self::Commuting, Self::Commuting)
        )
    }
}

/// It adds to a collection, which changes none of its members.
pub(super) fn appends(access: &Access) -> bool {
    matches!(access.effect, Effect::Send | Effect::Create { appends: true })
}

impl Claim {
    pub fn of(access: &Access) -> Self {
        // A replace is verified, and nothing may come between that and the write.
        let commutes = (access.rule.commutative || access.rule.atomic) && !access.is_replace();
        let usage = match access.effect {
            Effect::Read { .. } | Effect::Use { .. } => Usage::Read,
            Effect::List { .. } => Usage::List,
            _ if appends(access) || commutes => Usage::Commuting,
            _ => Usage::Exclusive,
        };
        let prefix = access.resource.prefix().filter(|_| !appends(access));
        let path = access.resource.keys.last().filter(|key| access.rule.local && !key.starts_with('/'));
        let suffix = path.map(|path| format!("/{}", path.trim_start_matches("~/").trim_start_matches("../")));
        Self { name: prefix.unwrap_or(&access.resource.name).to_owned(), is_prefix: prefix.is_some(), suffix, usage }
    }

    pub fn admit_reads(&mut self) {
        if self.usage != Usage::List {
            self.usage = Usage::Read;
        }
    }
}

/// Claims by the numbers of their calls. Reversed, a suffix is a prefix, so one structure serves for both.
#[derive(Default)]
pub(super) struct ClaimIndex {
    names: KeyIndex,
    prefixes: KeyIndex,
    reversed_names: KeyIndex,
    reversed_suffixes: KeyIndex,
}

impl ClaimIndex {
    pub fn insert(&mut self, call: u64, claims: &[Claim]) {
        self.update(call, claims, KeyIndex::insert);
    }

    pub fn remove(&mut self, call: u64, claims: &[Claim]) {
        self.update(call, claims, KeyIndex::remove);
    }

    fn update(&mut self, call: u64, claims: &[Claim], apply: fn(&mut KeyIndex, Vec<u8>, (Usage, u64))) {
        for claim in claims {
            let holder = (claim.usage, call);
            apply(&mut self.names, claim.name.clone().into_bytes(), holder);
            apply(&mut self.reversed_names, reversed(&claim.name), holder);
            if claim.is_prefix {
                apply(&mut self.prefixes, claim.name.clone().into_bytes(), holder);
            }
            if let Some(suffix) = &claim.suffix {
                apply(&mut self.reversed_suffixes, reversed(suffix), holder);
            }
        }
    }

    /// The latest call before `call` that one of its claims must wait for.
    pub fn latest_conflict(&self, call: u64, claims: &[Claim]) -> Option<u64> {
        let mut latest = None;
        for claim in claims {
            for holders in self.overlapping(claim) {
                for usage in Usage::ALL.into_iter().filter(|usage| usage.blocks(claim.usage)) {
                    let earlier = holders.range((usage, 0)..(usage, call)).next_back();
                    latest = latest.max(earlier.map(|(_, number)| *number));
                }
            }
        }
        latest
    }

    fn overlapping(&self, claim: &Claim) -> Vec<&Holders> {
        let name = claim.name.as_bytes();
        let mut found = self.prefixes.prefixes_of(name);
        found.extend(self.reversed_suffixes.prefixes_of(&reversed(&claim.name)));
        if claim.is_prefix {
            found.extend(self.names.starting_with(name));
        } else {
            found.extend(self.names.0.get(name));
        }
        if let Some(suffix) = &claim.suffix {
            found.extend(self.reversed_names.starting_with(&reversed(suffix)));
        }
        found
    }
}

fn reversed(text: &str) -> Vec<u8> {
    text.bytes().rev().collect()
}

type Holders = BTreeSet<(Usage, u64)>;

#[derive(Default)]
struct KeyIndex(BTreeMap<Vec<u8>, Holders>);

impl KeyIndex {
    fn insert(&mut self, key: Vec<u8>, holder: (Usage, u64)) {
        self.0.entry(key).or_default().insert(holder);
    }

    fn remove(&mut self, key: Vec<u8>, holder: (Usage, u64)) {
        let Some(holders) = self.0.get_mut(&key) else { return };
        holders.remove(&holder);
        if holders.is_empty() {
            self.0.remove(&key);
        }
    }

    fn starting_with(&self, prefix: &[u8]) -> Vec<&Holders> {
        let rest = self.0.range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded));
        rest.take_while(|(key, _)| key.starts_with(prefix)).map(|(_, holders)| holders).collect()
    }

    /// Each step takes the nearest key below, and then shortens `name` to what could still match.
    fn prefixes_of(&self, mut name: &[u8]) -> Vec<&Holders> {
        let mut found = Vec::new();
        while let Some((key, holders)) = self.0.range::<[u8], _>((Bound::Unbounded, Bound::Included(name))).next_back()
        {
            let mut length = key.iter().zip(name).take_while(|(a, b)| a == b).count();
            if length == key.len() {
                found.push(holders);
                let Some(shorter) = length.checked_sub(1) else { break };
                length = shorter;
            }
            name = &name[..length];
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_visits_only_the_names_that_overlap() {
        let claim = |name: String, is_prefix| Claim { name, is_prefix, suffix: None, usage: Usage::Exclusive };
        let mut index = ClaimIndex::default();
        for call in 0..2000 {
            index.insert(call, &[claim(format!("doc/{call}/"), true), claim(format!("doc/{call}/title"), false)]);
        }
        assert_eq!(index.overlapping(&claim("doc/700/title".into(), false)).len(), 2);
        assert_eq!(index.latest_conflict(2000, &[claim("doc/700/body".into(), false)]), Some(700));
    }
}
