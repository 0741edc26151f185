//! Outside changes that could not bear on any call, which is more often a slip in their names or times than the truth.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::MAX_EXAMPLES;
use crate::analysis::detect::count;
use crate::analysis::meaning::Access;
use crate::analysis::report::{Gap, GapKind};
use crate::analysis::trace::Time;

/// The distance between two names takes time in the product of their lengths.
const MAX_COMPARED_BYTES: usize = 100;

enum Mismatch {
    Resource,
    Environment,
    /// It is outside the time from the first call to the last.
    Time(Time, Time),
}

pub(super) fn unmatched(accesses: &[Access]) -> Option<Gap> {
    let changes: Vec<&Access> = accesses.iter().filter(|access| access.is_outside_change()).collect();
    if changes.is_empty() {
        return None;
    }
    let touched = Touched::by(accesses.iter().filter(|access| !access.is_outside_change()));
    let unmatched: Vec<_> = changes.iter().filter_map(|change| Some((*change, touched.mismatch(change)?))).collect();
    if unmatched.is_empty() {
        return None;
    }
    // A feed of changes also has those of resources that no agent used.
    let (slips, unrelated): (Vec<_>, Vec<_>) = unmatched.iter().partition(|(change, why)| touched.is_slip(change, why));
    let cause = format!("{} matched no resource or no time of the calls.", count(unmatched.len(), "outside change"));
    let cure = "Name each resource as `racemark calls` shows it, and give each time its zone.";
    let examples = slips.iter().chain(&unrelated).take(MAX_EXAMPLES);
    Some(Gap {
        count: unmatched.len(),
        examples: examples.map(|(change, why)| touched.describe(change, why)).collect(),
        inconclusive: !slips.is_empty() || unmatched.len() == changes.len(),
        ..Gap::new(GapKind::UnmatchedChange, cause, cure)
    })
}

/// What the agents' calls touched, and when.
#[derive(Default)]
struct Touched<'a> {
    /// By resource.
    environments: HashMap<&'a str, BTreeSet<Option<&'a str>>>,
    /// The resources' names and keys, in lower case.
    loose_names: HashSet<String>,
    period: Option<(Time, Time)>,
}

impl<'a> Touched<'a> {
    fn by(accesses: impl Iterator<Item = &'a Access<'a>>) -> Self {
        let mut touched = Self::default();
        for Access { call, resource, .. } in accesses {
            touched.environments.entry(&resource.name).or_default().insert(call.origin.environment.as_deref());
            touched
                .loose_names
                .extend(resource.keys.iter().chain([&resource.name]).map(|name| name.as_str().to_lowercase()));
            for time in call.start.into_iter().chain(call.end) {
                let (first, last) = touched.period.unwrap_or((time, time));
                touched.period = Some((first.min(time), last.max(time)));
            }
        }
        touched
    }

    fn mismatch(&self, change: &Access) -> Option<Mismatch> {
        let Some(environments) = self.environments.get(&*change.resource.name) else { return Some(Mismatch::Resource) };
        let own = change.call.origin.environment.as_deref();
        if own.is_some() && !environments.contains(&own) && !environments.contains(&None) {
            return Some(Mismatch::Environment);
        }
        let (first, last) = self.period?;
        (!(first..=last).contains(&change.call.start?)).then_some(Mismatch::Time(first, last))
    }

    /// Whether the change names a resource of the calls by its key alone, or in another case.
    fn is_slip(&self, change: &Access, why: &Mismatch) -> bool {
        matches!(why, Mismatch::Resource) && self.loose_names.contains(&change.resource.name.as_str().to_lowercase())
    }

    fn describe(&self, change: &Access, why: &Mismatch) -> String {
        let name = &change.resource.name;
        match why {
            Mismatch::Resource => match self.nearest(name) {
                Some(nearest) => format!("no call touched {name} (the nearest is {nearest})"),
                None => format!("no call touched {name}"),
            },
            Mismatch::Environment => {
                let environment = change.call.origin.environment.as_deref().unwrap_or_default();
                format!("no call touched {name} in the environment {environment}")
            }
            Mismatch::Time(first, last) => {
                let time = change.call.start.map(Time::to_rfc3339).unwrap_or_default();
                let (first, last) = (first.to_rfc3339(), last.to_rfc3339());
                format!("{name} changed at {time}, and the calls ran from {first} to {last}")
            }
        }
    }

    fn nearest(&self, name: &str) -> Option<&'a str> {
        let comparable = |name: &str| name[..name.floor_char_boundary(MAX_COMPARED_BYTES)].to_lowercase();
        let name = comparable(name);
        self.environments.keys().copied().min_by_key(|&candidate| {
            let other = comparable(candidate);
            (!other.ends_with(&name), strsim::levenshtein(&name, &other), candidate)
        })
    }
}
