//! What to put in the manifest so that a rejected finding does not come back.

use serde::Serialize;
use serde_json::Value;

use super::{Finding, KeptCalls};
use crate::analysis::detect::Setting;
use crate::analysis::meaning::{Manifest, Replayed, Signatures, draft};
use crate::analysis::trace::Recording;
use crate::analysis::trace::text::one_line;

const MAX_REASON_CHARS: usize = 200;
const MAX_TOOL_CHARS: usize = 100;

/// Pieces of TOML, from the narrowest fix to the widest.
#[derive(Debug, Serialize)]
pub(crate) struct Prevention {
    /// Silences this fault, and no other.
    suppress: String,
    /// Says why calls like these are safe, if the rule has such a key.
    setting: Option<String>,
    /// What the tools were taken to do, to be corrected, if that was a guess.
    guesses: Option<String>,
}

impl Prevention {
    pub(crate) fn of(finding: &Finding, calls: &KeptCalls, reason: Option<&str>) -> Self {
        let reason = toml::Value::from(one_line(reason.unwrap_or("Rejected in review"), MAX_REASON_CHARS));
        Self {
            suppress: format!("[[suppress]]\nfingerprint = \"{}\"\nreason = {reason}\n", finding.fingerprint),
            setting: setting(finding).filter(|_| finding.model().is_none()),
            guesses: finding.inferred.then(|| guesses(finding, calls)).flatten(),
        }
    }
}

fn setting(finding: &Finding) -> Option<String> {
    let culprit = finding.tool_calls_involved.iter().rfind(|call| call.at_fault)?;
    let Setting { of_tool, condition, line } = finding.kind.rule().setting.as_ref()?;
    let place = if *of_tool {
        format!("In the table of the tool {}", one_line(&culprit.tool_name, MAX_TOOL_CHARS))
    } else {
        "At the top".to_owned()
    };
    Some(format!("# {place}, if {condition}:\n{line}\n"))
}

fn guesses(finding: &Finding, calls: &KeptCalls) -> Option<String> {
    let calls: Vec<&Value> = calls.places_of(finding).into_iter().map(|place| &calls.all()[place]).collect();
    let history = Recording::read(&serde_json::to_vec(&calls).ok()?).ok()?.into_history();
    Some(draft(&Signatures::of(&history, &Manifest::default()), &history, &Replayed::default()))
}
