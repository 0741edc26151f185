//! One fault, with how many records it damaged, since when, and in which versions.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use foldhash::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Evidence, Finding, Kind, Note, Report, Severity};
use crate::analysis::detect::{Prevented, count};
use crate::analysis::trace::text::one_line;

const MAX_NAME_CHARS: usize = 100;

/// The findings that share a fingerprint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Cause {
    /// That of each of its findings.
    pub fingerprint: String,
    /// The rule that they break.
    pub kind: Kind,
    /// That of the gravest.
    pub severity: Severity,
    /// `proven` if any is.
    pub evidence: Evidence,
    /// The tools at fault.
    pub tools: Vec<String>,
    /// What they met on, such as `inventory/*`.
    pub pattern: String,
    /// How many records it damaged.
    pub records: usize,
    /// When it first did harm.
    pub first_seen: Option<DateTime<Utc>>,
    /// When it last did harm.
    pub last_seen: Option<DateTime<Utc>>,
    /// How it fared in each version of the agent, the lowest first.
    pub versions: Vec<CauseVersion>,
}

/// How a cause fared in one version of the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CauseVersion {
    /// `service.version`, or the vendor's equivalent. Null for calls that have none.
    pub version: Option<String>,
    /// How many findings it had.
    pub findings: usize,
    /// How often the same tools crossed on one record, and the store refused the late write.
    pub prevented: usize,
}

/// A cause that did harm after a person had resolved it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Regression {
    /// The cause's.
    pub fingerprint: String,
    /// The cause in a few words, such as `lost update in set_stock`.
    pub cause: String,
    /// Who had resolved it.
    pub resolved_by: String,
    /// When.
    pub resolved_at: DateTime<Utc>,
    /// The version that was to have the fix.
    pub resolved_in: Option<String>,
    /// When the new harm was done.
    pub time: DateTime<Utc>,
    /// The version that did it.
    pub version: Option<String>,
}

impl Cause {
    /// With nothing counted yet.
    pub(crate) fn of(finding: &Finding) -> Self {
        Self {
            fingerprint: finding.fingerprint.clone(),
            kind: finding.kind,
            severity: finding.severity,
            evidence: finding.evidence,
            tools: finding.tools_at_fault().into_iter().map(str::to_owned).collect(),
            pattern: finding.resource_pattern.clone(),
            records: 0,
            first_seen: None,
            last_seen: None,
            versions: Vec::new(),
        }
    }

    /// Such as `lost update in set_stock`.
    pub(crate) fn title(&self) -> String {
        format!("{} in {}", self.kind.label(), one_line(&self.tools.join(" and "), MAX_NAME_CHARS))
    }

    /// Such as `1.42.0: 6 findings; 1.43.0: no findings, 3 prevented`. `None` if that would only repeat a count.
    pub(crate) fn by_version(&self) -> Option<String> {
        let line = |CauseVersion { version, findings, prevented }: &CauseVersion| {
            let version = version.as_deref().map_or("no version".into(), |version| one_line(version, MAX_NAME_CHARS));
            let findings = if *findings == 0 { "no findings".into() } else { count(*findings, "finding") };
            let prevented = if *prevented == 0 { String::new() } else { format!(", {prevented} prevented") };
            format!("{version}: {findings}{prevented}")
        };
        let says_more = self.versions.iter().any(|it| it.version.is_some() || it.prevented > 0);
        says_more.then(|| Vec::from_iter(self.versions.iter().map(line)).join("; "))
    }

    /// Its counts for a version, which is put in its place if it is new.
    pub(crate) fn in_version(&mut self, version: Option<&str>) -> &mut CauseVersion {
        fn rank(version: Option<&str>) -> (Option<Vec<u64>>, Option<&str>) {
            (version.and_then(release_numbers), version)
        }
        let place = self.versions.binary_search_by(|known| rank(known.version.as_deref()).cmp(&rank(version)));
        if let Err(place) = place {
            self.versions
                .insert(place, CauseVersion { version: version.map(str::to_owned), ..CauseVersion::default() });
        }
        &mut self.versions[place.unwrap_or_else(|place| place)]
    }

    fn add(&mut self, finding: &Finding) {
        (self.severity, self.evidence) = (self.severity.max(finding.severity), self.evidence.max(finding.evidence));
        let time = finding.time_of_fault();
        (self.first_seen, self.last_seen) = (self.first_seen.into_iter().chain(time).min(), self.last_seen.max(time));
        self.in_version(finding.culprit().and_then(|call| call.version.as_deref())).findings += 1;
    }
}

impl Report {
    #[must_use]
    pub(crate) fn with_prevented(mut self, prevented: Vec<Prevented>) -> Self {
        self.regroup();
        let mut causes = HashMap::from_iter(self.causes.iter_mut().map(|cause| (cause.fingerprint.clone(), cause)));
        for Prevented { fingerprints, version, .. } in &prevented {
            for fingerprint in fingerprints {
                causes
                    .entry(fingerprint.clone())
                    .and_modify(|cause| cause.in_version(version.as_deref()).prevented += 1);
            }
        }
        Self { prevented, ..self }
    }

    /// Makes the causes from the findings. What each prevented stays as it was.
    pub(crate) fn regroup(&mut self) {
        let (mut causes, mut places, mut records) = (Vec::new(), BTreeMap::new(), HashSet::default());
        for finding in self.active_findings() {
            let place = *places.entry(&finding.fingerprint).or_insert_with(|| {
                causes.push(Cause::of(finding));
                causes.len() - 1
            });
            causes[place].add(finding);
            causes[place].records += usize::from(records.insert((place, &finding.affected_resource)));
        }
        for (earlier, &place) in self.causes.iter().filter_map(|it| Some((it, places.get(&it.fingerprint)?))) {
            for CauseVersion { version, prevented, .. } in earlier.versions.iter().filter(|it| it.prevented > 0) {
                causes[place].in_version(version.as_deref()).prevented = *prevented;
            }
        }
        self.causes = causes;
    }
}

impl Regression {
    pub(crate) fn sentence(&self) -> String {
        format!("Regressed: {}. {}", self.cause, self.account())
    }

    /// For a sink that is told of it by itself. `evidence` is the address of the investigation that found it.
    pub(crate) fn note(&self, evidence: Option<&str>) -> Note {
        Note {
            headline: format!("Regressed: {}", self.cause),
            lead: Some(self.account()),
            cause_link: evidence.and_then(|link| cause_link(link, &self.fingerprint)),
            link: evidence.map(str::to_owned),
            ..Note::default()
        }
    }

    pub(crate) fn account(&self) -> String {
        let when = |time: DateTime<Utc>, version: &Option<String>| {
            let version = version.iter().map(|version| format!(" in version {}", one_line(version, MAX_NAME_CHARS)));
            format!("{} at {} UTC", String::from_iter(version), time.format("%Y-%m-%d %H:%M"))
        };
        let (resolved, harmed) = (when(self.resolved_at, &self.resolved_in), when(self.time, &self.version));
        format!("It was resolved by {}{resolved}, and did harm again{harmed}.", self.resolved_by)
    }
}

/// The address of a cause's page, from that of an investigation's.
pub(super) fn cause_link(evidence: &str, fingerprint: &str) -> Option<String> {
    Some(Url::parse(evidence).ok()?.join(&format!("../causes/{fingerprint}")).ok()?.into())
}

/// `None` unless both are numbered releases, and with other numbers. A commit's hash says nothing of its age.
pub(crate) fn compare_versions(a: &str, b: &str) -> Option<Ordering> {
    Some(release_numbers(a)?.cmp(&release_numbers(b)?)).filter(|order| order.is_ne())
}

/// The 1, 42 and 0 of `v1.42.0-rc1`.
fn release_numbers(version: &str) -> Option<Vec<u64>> {
    let release = version.trim_start_matches('v').split(['-', '+']).next().filter(|release| release.contains('.'))?;
    release.split('.').map(|part| part.parse().ok()).collect()
}
