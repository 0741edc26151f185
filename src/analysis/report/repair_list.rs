//! The damaged records of a cause, each with what it takes to put it right. racemark itself repairs nothing.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Evidence, Finding, Kind, Repair, Report, Severity};

const NO_FIGURES: &str = "No value to restore was worked out.";

/// What a repair list needs of one finding. It is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Harm {
    pub(crate) fingerprint: String,
    pub(crate) kind: Kind,
    pub(crate) severity: Severity,
    pub(crate) evidence: Evidence,
    pub(crate) resource: String,
    pub(crate) time: Option<DateTime<Utc>>,
    pub(crate) service: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) finding_id: String,
    pub(crate) trace_ids: BTreeSet<String>,
    pub(crate) found_by: String,
    #[serde(flatten)]
    pub(crate) repair: Repair,
    /// Set by the service.
    pub(crate) investigation_id: Option<String>,
    pub(crate) repaired: Option<Repaired>,
}

/// A person's word that a record has been put right.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Repaired {
    pub(crate) by: String,
    pub(crate) at: DateTime<Utc>,
}

/// A record, as all of one cause's findings on it leave it.
#[derive(Debug, Serialize)]
pub(crate) struct DamagedRecord {
    /// The latest of them, with what holds of them all.
    #[serde(flatten)]
    pub(crate) harm: Harm,
    pub(crate) findings: usize,
}

impl Harm {
    pub(crate) fn of(finding: &Finding) -> Self {
        let culprit = finding.culprit();
        let by_agents = finding.tool_calls_involved.iter().filter(|call| !call.outside_change);
        // Release 0.1.0 put a figure that may be wrong in what it said of a lost update.
        let unknown = || match finding.kind {
            Kind::LostUpdate => Repair { note: NO_FIGURES.to_owned(), ..Repair::default() },
            _ => Repair { note: format!("{NO_FIGURES} {}", finding.impact_assessment), ..Repair::default() },
        };
        Self {
            fingerprint: finding.fingerprint.clone(),
            kind: finding.kind,
            severity: finding.severity,
            evidence: finding.evidence,
            resource: finding.affected_resource.clone(),
            time: finding.time_of_fault(),
            service: culprit.and_then(|call| call.service.clone()),
            version: culprit.and_then(|call| call.version.clone()),
            finding_id: finding.finding_id.clone(),
            trace_ids: by_agents.map(|call| call.trace_id.clone()).collect(),
            found_by: finding.found_by.clone(),
            repair: finding.repair.clone().unwrap_or_else(unknown),
            investigation_id: None,
            repaired: None,
        }
    }
}

impl Repaired {
    pub(crate) fn sentence(&self) -> String {
        format!("Marked as repaired by {} at {} UTC.", self.by, self.at.format("%Y-%m-%d %H:%M"))
    }
}

impl Report {
    /// A cause after another, and within each in the order of the findings.
    pub(crate) fn damaged_records(&self) -> Vec<DamagedRecord> {
        let mut records = damaged_records(self.active_findings().map(Harm::of));
        let places = BTreeMap::from_iter(self.causes.iter().enumerate().map(|(place, it)| (&it.fingerprint, place)));
        records.sort_by_key(|record| places.get(&record.harm.fingerprint).copied());
        records
    }

    /// Has each of these findings say that it was repaired in place of its figure, which would be applied twice.
    pub(crate) fn mark_repaired(&mut self, by_finding: &BTreeMap<String, Repaired>) {
        for finding in &mut self.findings {
            let Some(repaired) = by_finding.get(&finding.finding_id) else { continue };
            finding.impact_assessment = repaired.sentence();
            finding.summary = format!("{} {}", finding.impact_assessment, finding.observed_behavior);
            (finding.repair, finding.serial_check, finding.model_explanation) = (None, None, None);
            self.reviews.entry(finding.finding_id.clone()).and_modify(|review| review.words.summary = None);
        }
    }
}

/// One for each cause and record, in the order in which they first come.
pub(crate) fn damaged_records(harms: impl IntoIterator<Item = Harm>) -> Vec<DamagedRecord> {
    let (mut groups, mut places) = (Vec::<Vec<Harm>>::new(), BTreeMap::new());
    for harm in harms {
        let place = *places.entry((harm.fingerprint.clone(), harm.resource.clone())).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(harm),
            None => groups.push(vec![harm]),
        }
    }
    let mut records = Vec::from_iter(groups.into_iter().filter_map(merge));
    let mut by_resource = BTreeMap::<String, Vec<usize>>::new();
    for (place, record) in records.iter().enumerate().filter(|(_, it)| it.harm.kind != Kind::DuplicateEffect) {
        by_resource.entry(record.harm.resource.clone()).or_default().push(place);
    }
    for places in by_resource.values().filter(|places| places.len() > 1) {
        let rows = Vec::from_iter(places.iter().map(|&place| records[place].harm.clone()));
        for (&place, row) in places.iter().zip(&rows) {
            if let Some(why) = counted_elsewhere(row, &rows) {
                records[place].harm.repair = without_figures(&row.repair, &why);
            }
        }
    }
    records
}

/// A figure counts every loss on its record, whatever the cause. Given under two causes, it would be applied twice.
fn counted_elsewhere(row: &Harm, rows_of_record: &[Harm]) -> Option<String> {
    let counts = |figure: &Harm, loss: &Harm| figure.repair.since.is_some() && loss.time >= figure.repair.since;
    let freshness = |it: &Harm| (it.repair.observed_at, it.time, it.fingerprint.clone());
    row.repair.expected.as_ref()?;
    let mut others =
        rows_of_record.iter().filter(|it| it.fingerprint != row.fingerprint && it.repair.field == row.repair.field);
    if let Some(mended) = others.clone().find(|it| it.repaired.is_some() && (counts(row, it) || counts(it, row))) {
        return Some(format!(
            "It was marked as repaired under the cause {}, whose figure counted this loss too.",
            mended.fingerprint
        ));
    }
    let fresher =
        others.find(|it| it.repair.expected.is_some() && counts(it, row) && freshness(it) > freshness(row))?;
    Some(format!("Its figure is under the cause {}, and counts this loss too.", fresher.fingerprint))
}

fn merge(mut harms: Vec<Harm>) -> Option<DamagedRecord> {
    harms.sort_by_key(|harm| harm.time);
    let (open, mended): (Vec<&Harm>, Vec<&Harm>) = harms.iter().partition(|harm| harm.repaired.is_none());
    let Some(&latest) = open.last() else {
        let latest = harms.last()?;
        let repair = without_figures(&latest.repair, &latest.repaired.as_ref()?.sentence());
        return Some(DamagedRecord { harm: Harm { repair, ..latest.clone() }, findings: harms.len() });
    };
    let harm = Harm {
        severity: open.iter().map(|harm| harm.severity).max()?,
        evidence: open.iter().map(|harm| harm.evidence).max()?,
        trace_ids: open.iter().flat_map(|harm| harm.trace_ids.clone()).collect(),
        repair: if latest.kind == Kind::DuplicateEffect { all_effects(&open)? } else { one_value(&open, &mended)? },
        ..latest.clone()
    };
    Some(DamagedRecord { harm, findings: harms.len() })
}

/// The freshest figures, if they account for every loss that is still to be repaired and for no other.
fn one_value(open: &[&Harm], mended: &[&Harm]) -> Option<Repair> {
    let freshest = &open.iter().max_by_key(|harm| harm.repair.observed_at)?.repair;
    let is_counted = |harm: &&Harm| harm.time >= freshest.since && harm.repair.field == freshest.field;
    Some(if freshest.expected.is_none() {
        freshest.clone()
    } else if !open.iter().all(is_counted) {
        without_figures(freshest, "It was damaged more than once, and no one figure accounts for it all.")
    } else if mended.iter().any(is_counted) {
        without_figures(freshest, "Part of the loss has been marked as repaired.")
    } else {
        freshest.clone()
    })
}

fn all_effects(open: &[&Harm]) -> Option<Repair> {
    let repairs = || open.iter().map(|harm| &harm.repair);
    let join = |part: fn(&Repair) -> &Option<String>| {
        let parts = Vec::from_iter(repairs().filter_map(|repair| part(repair).as_deref()));
        (!parts.is_empty()).then(|| parts.join(", "))
    };
    let joined = Repair {
        observed: join(|repair| &repair.observed),
        missing: join(|repair| &repair.missing),
        expected: join(|repair| &repair.expected),
        ..open.last()?.repair.clone()
    };
    let times_seen =
        |effect: &str| repairs().filter_map(|it| it.observed.as_deref()).filter(|all| all.contains(effect)).count();
    if repairs().filter_map(|repair| repair.expected.as_deref()).any(|kept| times_seen(kept) > 1) {
        return Some(without_figures(&joined, "The repeats were seen in several windows, which overlap."));
    }
    Some(match repairs().find(|repair| repair.expected.is_none()) {
        Some(unsure) => without_figures(&joined, &unsure.note),
        None => joined,
    })
}

fn without_figures(repair: &Repair, why: &str) -> Repair {
    Repair { missing: None, expected: None, note: why.to_owned(), ..repair.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A loss at this second, with figures that follow the record from its start until then.
    fn harm(fingerprint: &str, kind: Kind, second: i64, [observed, missing, expected]: [&str; 3]) -> Harm {
        let (time, some) = (DateTime::from_timestamp(second, 0), |text: &str| Some(text.to_owned()));
        let (observed, missing, expected) = (some(observed), some(missing), some(expected));
        let since = Some(DateTime::UNIX_EPOCH);
        Harm {
            fingerprint: fingerprint.into(),
            kind,
            severity: Severity::High,
            evidence: Evidence::Proven,
            resource: "account/7".into(),
            time,
            service: None,
            version: None,
            finding_id: second.to_string(),
            trace_ids: BTreeSet::new(),
            found_by: "rules".into(),
            repair: Repair { observed, missing, expected, since, observed_at: time, ..Repair::default() },
            investigation_id: None,
            repaired: None,
        }
    }

    fn missing(harms: [Harm; 2]) -> Vec<Result<String, String>> {
        damaged_records(harms).into_iter().map(|row| row.harm.repair.missing.ok_or(row.harm.repair.note)).collect()
    }

    #[test]
    fn a_record_under_two_causes_has_its_figure_once() {
        let first = harm("a", Kind::LostUpdate, 10, ["600", "250", "850"]);
        let second = harm("b", Kind::LostUpdate, 20, ["500", "280", "780"]);
        let elsewhere = Err("Its figure is under the cause b, and counts this loss too.".into());
        assert_eq!(missing([first.clone(), second.clone()]), [elsewhere, Ok("280".into())]);

        let repaired = Some(Repaired { by: "dana".into(), at: DateTime::UNIX_EPOCH });
        for harms in [
            [first.clone(), Harm { repaired: repaired.clone(), ..second.clone() }],
            [Harm { repaired, ..first }, second],
        ] {
            assert!(missing(harms).iter().all(|row| row.as_ref().is_err_and(|why| why.contains("arked as repaired"))));
        }
    }

    #[test]
    fn repeats_that_two_windows_both_saw_are_not_undone_twice() {
        let first = harm("a", Kind::DuplicateEffect, 10, ["re_1, re_2", "re_2", "re_1"]);
        let later = |figures| harm("a", Kind::DuplicateEffect, 20, figures);
        assert_eq!(missing([first.clone(), later(["re_3, re_4", "re_4", "re_3"])]), [Ok("re_2, re_4".into())]);
        let overlapping = missing([first, later(["re_2, re_3", "re_3", "re_2"])]);
        assert_eq!(overlapping, [Err("The repeats were seen in several windows, which overlap.".into())]);
    }
}
