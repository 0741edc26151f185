//! What earlier histories showed of each service's tools, as an input to the next analysis and as its output.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{Interpretation, Manifest, ToolMeaning};
use crate::analysis::redact::Mask;
use crate::analysis::trace::{History, ToolCall};

/// Each costs a pass over the calls.
const MAX_SERVICES: usize = 100;

/// A tool as one history shows it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServiceTool {
    pub(crate) service: String,
    /// It has `learned` only if this history has read-backs of its own for it.
    pub(crate) meaning: ToolMeaning,
    /// The [`Manifest::declarations_digest`] of the manifest that it was seen under.
    pub(crate) declarations: String,
}

impl Manifest {
    /// With what was learned of each service's tools, as a manifest's text. That counts for less than its own entries.
    #[must_use]
    pub(crate) fn with_learned(&self, by_service: BTreeMap<String, String>) -> Self {
        Self { learned: Arc::new(by_service), ..self.clone() }
    }

    /// Learned entries borrow the names of declared resources, so they hold only while this stays the same.
    pub(crate) fn declarations_digest(&self) -> String {
        let entries = self.entries.iter().chain(&self.operations);
        let hash = entries.fold(Sha256::new(), |hash, (name, table)| hash.chain_update(format!("{name}\0{table}\0")));
        hex::encode(&hash.finalize()[..8])
    }

    /// With the learned entries of the services that made these calls, and of no other.
    pub(super) fn informed_for(&self, history: &History) -> Cow<'_, Self> {
        let mut manifest = Cow::Borrowed(self);
        if self.learned.is_empty() {
            return manifest;
        }
        for text in services(history).into_iter().filter_map(|service| self.learned.get(service)) {
            // A newer replica may know more keys.
            if let Ok(learned) = Self::parse(text) {
                manifest.to_mut().add_missing(&learned);
            }
        }
        manifest
    }
}

impl Interpretation<'_> {
    pub(crate) fn tools_by_service(&self, history: &History, manifest: &Manifest, mask: &dyn Mask) -> Vec<ServiceTool> {
        let (declarations, mut all) = (manifest.declarations_digest(), Vec::new());
        for service in services(history).into_iter().take(MAX_SERVICES) {
            for mut meaning in self.tools_among(history, manifest, |call| service_of(call) == service) {
                let learned = meaning.learned.take().filter(|_| self.proposals.read_back.contains(&meaning.name));
                meaning.redact(|text| mask.name(text));
                // An entry with a pseudonym in it would mean something else.
                meaning.learned = learned.filter(|entry| mask.name(entry) == *entry && Manifest::parse(entry).is_ok());
                all.push(ServiceTool {
                    service: mask.name(service).into(),
                    meaning,
                    declarations: declarations.clone(),
                });
            }
        }
        all
    }
}

fn services(history: &History) -> BTreeSet<&str> {
    history.agent_calls().map(service_of).collect()
}

fn service_of(call: &ToolCall) -> &str {
    call.origin.service.as_deref().unwrap_or("unknown")
}
