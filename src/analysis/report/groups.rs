//! What a note says of the findings that have one cause.

use std::collections::BTreeSet;

use hashlink::LinkedHashMap;

use super::{Finding, Relevance};
use crate::analysis::detect::count;
use crate::analysis::trace::text::one_line;

const MAX_NAME_CHARS: usize = 80;
const MAX_RECORDS_NAMED: usize = 3;

/// The findings that share a fingerprint.
pub(super) struct FindingGroup<'a> {
    /// The most pressing of them.
    pub first: &'a Finding,
    findings: Vec<&'a Finding>,
}

/// In the order of their first findings.
pub(super) fn groups<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<FindingGroup<'a>> {
    let mut causes = LinkedHashMap::<&str, FindingGroup>::new();
    for finding in findings {
        match causes.get_mut(finding.fingerprint.as_str()) {
            Some(cause) => cause.findings.push(finding),
            None => drop(causes.insert(&finding.fingerprint, FindingGroup { first: finding, findings: vec![finding] })),
        }
    }
    causes.into_iter().map(|(_, cause)| cause).collect()
}

impl FindingGroup<'_> {
    /// Such as `HIGH: lost update in update_customer, on 3 records (proven)`.
    pub fn title(&self) -> String {
        let Finding { severity, kind, .. } = self.first;
        let tools = one_line(&Vec::from_iter(self.first.tools_at_fault()).join(" and "), MAX_NAME_CHARS);
        let records = count(self.records(|_| true).len(), "record");
        let as_sure = self.records(|finding| finding.evidence == self.first.evidence).len();
        let share = if as_sure < self.records(|_| true).len() { format!("{as_sure} ") } else { String::new() };
        format!("{severity}: {} in {tools}, on {records} ({share}{})", kind.label(), self.first.certainty())
    }

    /// Its title, with those of its records that the incident names.
    pub fn line(&self) -> String {
        let linked = self.records(|finding| finding.relevance == Relevance::Linked);
        if linked.is_empty() { self.title() } else { format!("{}: {}", self.title(), listed(&linked)) }
    }

    /// Which records it hit besides the one of `told`, and since when.
    pub fn extent_beyond(&self, told: &Finding) -> Option<String> {
        let others = self.records(|finding| finding.affected_resource != told.affected_resource);
        if others.is_empty() {
            return None;
        }
        let extent =
            format!("The same fault was found on {}: {}.", count(others.len(), "more record"), listed(&others));
        Some(self.first_seen().into_iter().fold(extent, |extent, first_seen| format!("{extent} {first_seen}")))
    }

    fn first_seen(&self) -> Option<String> {
        let culprits =
            self.findings.iter().flat_map(|finding| &finding.tool_calls_involved).filter(|call| call.at_fault);
        let (time, version) = culprits.filter_map(|call| Some((call.timestamp?, &call.version))).min()?;
        let version = version.iter().map(|version| format!(", in version {}", one_line(version, MAX_NAME_CHARS)));
        Some(format!("First seen {} UTC{}.", time.format("%-d %b %H:%M"), String::from_iter(version)))
    }

    /// Each once, in the findings' order.
    fn records(&self, is_wanted: impl Fn(&Finding) -> bool) -> Vec<&str> {
        let wanted = self.findings.iter().filter(|finding| is_wanted(finding));
        let mut seen = BTreeSet::new();
        wanted.map(|finding| finding.affected_resource.as_str()).filter(|record| seen.insert(*record)).collect()
    }
}

/// `a, b, c and 4 more`
pub(super) fn listed(names: &[&str]) -> String {
    let shown = Vec::from_iter(names.iter().take(MAX_RECORDS_NAMED).map(|name| one_line(name, MAX_NAME_CHARS)));
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
