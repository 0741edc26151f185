//! One cause, one finding: joins the hits that share a mutation.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::hit::{Hit, WitnessStep};
use super::{Evidence, Kind, Severity};
use crate::analysis::meaning::Access;
use crate::analysis::trace::ToolCall;

/// Each may need a lane of its own in the picture.
const MAX_MORE_CULPRITS: usize = 3;

/// A finding as data. It has no words yet, and nothing in it is redacted.
pub(crate) struct Detection<'a> {
    /// The hit that shows it best.
    pub(super) hit: &'a Hit<'a>,
    /// All the hits that share its mutations.
    pub(super) hits: Vec<&'a Hit<'a>>,
}

/// In the order in which they happened.
pub(crate) fn group<'a>(hits: &'a [Hit<'a>], calls: usize) -> Vec<Detection<'a>> {
    let mut causes = Causes((0..calls).collect());
    for hit in hits {
        hit.calls_at_fault().reduce(|a, b| causes.join(a, b));
    }
    let mut by_cause: Vec<(usize, &Hit)> =
        hits.iter().filter_map(|hit| Some((causes.first(hit.calls_at_fault().next()?), hit))).collect();
    by_cause.sort_by_key(|(cause, _)| *cause);
    let groups = by_cause.chunk_by(|a, b| a.0 == b.0);
    groups.filter_map(|group| Detection::of(group.iter().map(|(_, hit)| *hit).collect())).collect()
}

impl<'a> Detection<'a> {
    fn of(hits: Vec<&'a Hit<'a>>) -> Option<Self> {
        let last_culprit = |hit: &Hit| hit.culprits().map(|access| access.index).max();
        let best = hits.iter().min_by_key(|hit| (hit.kind, Reverse(hit.grade), last_culprit(hit), hit.steps.len()))?;
        Some(Self { hit: best, hits })
    }

    pub(crate) fn kind(&self) -> Kind {
        self.hit.kind
    }

    pub(crate) fn resource(&self) -> &'a str {
        &self.hit.timeline.resource.name
    }

    pub(crate) fn severity(&self) -> Severity {
        self.hits.iter().map(|hit| hit.grade).fold(self.hit.grade, Ord::max).severity()
    }

    pub(crate) fn evidence(&self) -> Evidence {
        self.hit.grade.evidence()
    }

    /// The fewest calls that show it.
    pub(crate) fn witness(&self) -> Vec<&'a ToolCall> {
        self.hit.steps.iter().map(|step| step.access.call).collect()
    }

    /// The witness with the next few calls that are at fault in the same way, and the last. Empty if there are none.
    pub(super) fn wider_witness(&self) -> Vec<WitnessStep<'a>> {
        let alike = |hit: &&&Hit| hit.kind == self.kind() && std::ptr::eq(hit.timeline, self.hit.timeline);
        let mut steps = BTreeMap::from_iter(self.hit.steps.iter().map(|step| (step.access.index, *step)));
        let mut more = BTreeMap::new();
        for step in self.hits.iter().filter(alike).flat_map(|hit| &hit.steps).filter(|step| step.is_culprit) {
            let index = step.access.index;
            let known = steps.get_mut(&index).unwrap_or_else(|| more.entry(index).or_insert(*step));
            // A write that overwrote one may have been lost to the next.
            known.remark = known.remark.or(step.remark);
        }
        let Some(last) = more.pop_last() else { return Vec::new() };
        steps.extend(more.into_iter().take(MAX_MORE_CULPRITS - 1).chain([last]));
        steps.into_values().collect()
    }

    /// All the calls that its finding quotes.
    pub(crate) fn calls_shown(&self) -> Vec<&'a ToolCall> {
        let wider = self.wider_witness();
        if wider.is_empty() { self.witness() } else { wider.iter().map(|step| step.access.call).collect() }
    }

    /// Those of every hit, and not only of the witness.
    pub(crate) fn accesses(&self) -> impl Iterator<Item = &'a Access<'a>> {
        self.hits.iter().flat_map(|hit| &hit.steps).map(|step| step.access)
    }

    /// Whether it assumes that a tool does what it was guessed to do.
    pub(crate) fn rests_on_a_guess(&self) -> bool {
        self.hit.steps.iter().any(|step| step.access.rule.is_guess())
    }

    pub(super) fn related_kinds(&self) -> Vec<Kind> {
        let kinds: BTreeSet<Kind> = self.hits.iter().map(|hit| hit.kind).filter(|kind| *kind != self.kind()).collect();
        kinds.into_iter().collect()
    }

    /// How many calls are at fault besides the witness's.
    pub(super) fn further_mutations(&self) -> usize {
        let at_fault: BTreeSet<usize> = self.hits.iter().flat_map(|hit| hit.calls_at_fault()).collect();
        at_fault.len() - self.hit.culprits().count()
    }
}

/// Disjoint sets of calls, each known by its earliest.
struct Causes(Vec<usize>);

impl Causes {
    fn first(&mut self, mut call: usize) -> usize {
        while self.0[call] != call {
            self.0[call] = self.0[self.0[call]];
            call = self.0[call];
        }
        call
    }

    fn join(&mut self, a: usize, b: usize) -> usize {
        let (a, b) = (self.first(a), self.first(b));
        self.0[a.max(b)] = a.min(b);
        a.min(b)
    }
}
