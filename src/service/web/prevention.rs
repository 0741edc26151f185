//! What to put in the manifest so that a rejected finding does not come back.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Days, NaiveDate};
use serde::Serialize;
use serde_json::Value;

use crate::analysis::analyze;
use crate::analysis::detect::Setting;
use crate::analysis::meaning::{Manifest, Replayed, Signatures, StrongestEvidence, Suppression, draft};
use crate::analysis::report::{Evidence, Finding, KeptCalls, Options, RiskLevel, Severity};
use crate::analysis::trace::text::one_line;
use crate::analysis::trace::{History, Recording};
use crate::service::config::{self, Config};

const MAX_REASON_CHARS: usize = 200;
const SUPPRESSED_FOR: Days = Days::new(30);

#[derive(Clone, Default)]
pub struct ManifestFile {
    pub name: Option<String>,
    pub manifest: Arc<Manifest>,
}

/// The manifest of each service that has its own, and of the rest.
pub struct Manifests {
    by_service: BTreeMap<String, ManifestFile>,
    other: ManifestFile,
}

impl Manifests {
    pub fn new(config: &Config) -> Result<Self, config::Error> {
        let load = |path: &PathBuf| {
            let name = path.file_name().map(|name| name.to_string_lossy().into_owned());
            config::load_manifest(path).map(|(manifest, _)| ManifestFile { name, manifest: manifest.into() })
        };
        let mut by_service = BTreeMap::new();
        for (name, path) in config.services.iter().filter_map(|(name, it)| Some((name, it.manifest.as_ref()?))) {
            by_service.insert(name.clone(), load(path)?);
        }
        Ok(Self { by_service, other: config.manifest.as_ref().map(load).transpose()?.unwrap_or_default() })
    }

    pub fn of(&self, service: Option<&str>) -> &ManifestFile {
        service.and_then(|service| self.by_service.get(service)).unwrap_or(&self.other)
    }
}

/// Pieces of TOML, from the narrowest fix to the widest.
#[derive(Debug, Serialize)]
pub struct Prevention {
    /// Silences this fault on this record for a while, and nothing else.
    suppress: String,
    /// Says why calls like these are safe, if the rule has such a key and it stops the finding.
    setting: Option<String>,
    /// What the tools were taken to do, to be corrected, if that was a guess.
    guesses: Option<String>,
}

impl Prevention {
    pub(crate) fn of(finding: &Finding, calls: &KeptCalls, manifest: &Manifest, entry: &Suppression) -> Self {
        let calls: Vec<&Value> = calls.places_of(finding).into_iter().map(|place| &calls.all()[place]).collect();
        let recording = serde_json::to_vec(&calls).ok().and_then(|calls| Recording::read(&calls).ok());
        let history = recording.map(Recording::into_history);
        let guesses = |history| draft(&Signatures::of(history, &Manifest::default()), history, &Replayed::default());
        Self {
            suppress: format!("[[suppress]]\n{}", toml::to_string(entry).unwrap_or_default()),
            setting: history.as_ref().and_then(|history| setting(finding, history, manifest)),
            guesses: history.as_ref().filter(|_| finding.inferred).map(guesses),
        }
    }
}

/// This fault, on this record and in this service, on no stronger evidence, for a month.
pub(crate) fn narrowest_suppression(finding: &Finding, reason: Option<&str>, today: NaiveDate) -> Suppression {
    Suppression {
        fingerprint: finding.fingerprint.clone(),
        resource: Some(finding.affected_resource.clone()),
        service: finding.culprit().and_then(|call| call.service.clone()),
        evidence: (finding.evidence == Evidence::Possible).then_some(StrongestEvidence::Possible),
        reason: one_line(reason.unwrap_or("Rejected in review"), MAX_REASON_CHARS),
        until: today.checked_add_days(SUPPRESSED_FOR),
    }
}

/// It is tried on the evidence, which must show the finding without it and not with it.
fn setting(finding: &Finding, history: &History, manifest: &Manifest) -> Option<String> {
    let Setting { of_tool, condition, line } = finding.kind.rule().setting.as_ref()?;
    let (mut place, mut entry) = ("At the top", String::new());
    if *of_tool {
        let (culprit, key) = (finding.culprit()?, line.split_inclusive('=').next()?);
        let tools = manifest.interpret(history).tools(history, manifest);
        let tool = tools.into_iter().find(|tool| tool.name == culprit.tool_name)?;
        entry = tool.entry.split_inclusive('\n').filter(|line| !line.starts_with(key)).collect();
        place = "In place of the tool's entry";
    }
    let options = Options::new(DateTime::UNIX_EPOCH).risk_level(RiskLevel::Low);
    let findings_with = |toml: &str| {
        let mut trial = Manifest::parse(toml).ok()?;
        trial.add_missing(manifest);
        Some(analyze(history, &trial, &options).findings)
    };
    let suggestion = format!("# {place}, if {condition}:\n{entry}{line}\n");
    let (is_alike, is_reported) = (|it: &Finding| it.kind == finding.kind, |it: &Finding| it.severity > Severity::Low);
    let stops_it = findings_with(&entry)?.iter().any(is_alike)
        && !findings_with(&suggestion)?.iter().any(|it| is_alike(it) || is_reported(it));
    stops_it.then_some(suggestion)
}
