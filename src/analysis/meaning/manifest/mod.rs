//! The manifest, in which users declare what their tools do.

pub(super) mod rule;
pub(super) mod suppression;
pub(super) mod template;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Table;
use wildmatch::WildMatch;

use self::rule::{MAX_LIST, ToolRule};
use self::suppression::Suppression;
use super::packs::Pack;
use crate::analysis::trace::text;

/// A manifest for a thousand tools is about 150 KB.
const MAX_BYTES: usize = 4 << 20;

/// What tools do to which resources, and the limits that the rules apply. The default declares nothing.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    /// A write from a read older than this is stale.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) staleness_window: Duration,
    /// So is a write this many of the agent's turns after its read.
    pub(crate) staleness_turns: Option<u32>,
    /// Like effects within this time are duplicates.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) duplicate_window: Duration,
    /// How far apart the clocks of two hosts may be.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) clock_tolerance: Duration,
    /// How the agents run their calls, in free text for the model.
    pub(crate) execution_model: Option<String>,
    /// By name, or by a pattern with `*`.
    pub(crate) resources: BTreeMap<String, ResourceRule>,
    /// By name, or by a pattern with `*`.
    pub(crate) tools: BTreeMap<String, Arc<ToolRule>>,
    /// What one sort of SQL statement or HTTP request does beyond what it says, by the name that `racemark tools` gives.
    #[schemars(with = "BTreeMap<String, ToolRule>")]
    pub(super) operations: BTreeMap<String, Table>,
    /// Packs and other manifests, relative to this file.
    pub(super) include: Vec<String>,
    #[serde(skip)]
    pub(super) packs: Vec<Arc<Pack>>,
    /// Each tool's entry as it was written.
    #[serde(skip)]
    pub(super) entries: BTreeMap<String, Table>,
    /// What earlier histories showed of each service's tools, as a manifest's text.
    #[serde(skip)]
    pub(super) learned: Arc<BTreeMap<String, String>>,
    /// Known findings, which stay in the report and off notes.
    pub(crate) suppress: Vec<Suppression>,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            staleness_window: Duration::from_secs(5 * 60),
            staleness_turns: None,
            duplicate_window: Duration::from_secs(10 * 60),
            clock_tolerance: Duration::from_millis(5),
            execution_model: None,
            resources: BTreeMap::new(),
            tools: BTreeMap::new(),
            operations: BTreeMap::new(),
            include: Vec::new(),
            packs: Vec::new(),
            entries: BTreeMap::new(),
            learned: Arc::default(),
            suppress: Vec::new(),
        }
    }
}

/// What is said of the resources that match a pattern.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ResourceRule {
    /// For the model and the page.
    pub(crate) description: Option<String>,
    /// It never changes, so it is never reported.
    pub(crate) immutable: bool,
}

/// Why a manifest cannot be used, with the place and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ManifestError(String);

impl Manifest {
    /// Reads a manifest from TOML in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn parse(toml: impl AsRef<[u8]>) -> Result<Self, ManifestError> {
        Self::parse_with(toml.as_ref(), |_| Err("only a manifest that is read from a file can include another".into()))
    }

    /// `load` gives the content of each file in `include`.
    pub(crate) fn parse_with(
        toml: &[u8],
        mut load: impl FnMut(&str) -> Result<Vec<u8>, String>,
    ) -> Result<Self, ManifestError> {
        let mut manifest = Self::from_text(&decode(toml).map_err(ManifestError)?).map_err(ManifestError)?;
        if manifest.include.len() > MAX_LIST {
            return Err(ManifestError(format!("`include` may have {MAX_LIST} entries at most")));
        }
        for name in std::mem::take(&mut manifest.include) {
            let included = load(&name).and_then(|bytes| manifest.add_included(&name, &decode(&bytes)?));
            included.map_err(|problem| ManifestError(format!("include {name}: {problem}")))?;
        }
        Ok(manifest)
    }

    fn from_text(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Entries {
            #[serde(default)]
            tools: BTreeMap<String, Table>,
        }
        let manifest: Self = from_toml(text)?;
        for (name, rule) in &manifest.tools {
            rule.check().map_err(|problem| format!("[tools.{name}]: {problem}"))?;
        }
        for (name, table) in &manifest.operations {
            check_operation(table).map_err(|problem| format!("[operations.{name}]: {problem}"))?;
        }
        Ok(Self { entries: from_toml::<Entries>(text)?.tools, ..manifest })
    }

    fn add_included(&mut self, name: &str, text: &str) -> Result<(), String> {
        let table: Table = from_toml(text)?;
        if table.get("tools").is_some_and(toml::Value::is_array) {
            self.packs.push(Arc::new(Pack::parse(name, text)?));
            return Ok(());
        }
        if let Some(key) = table.keys().find(|key| !["tools", "operations"].contains(&key.as_str())) {
            return Err(format!("`{key}` belongs in the main manifest; an included one has `tools` and `operations`"));
        }
        self.add_missing(&Self::from_text(text)?);
        Ok(())
    }

    /// Takes `other`'s entries for the tools and operations that have none here.
    pub(crate) fn add_missing(&mut self, other: &Self) {
        for (name, rule) in &other.tools {
            if !self.tools.contains_key(name) && self.declared(name).is_none() {
                self.tools.insert(name.clone(), Arc::clone(rule));
                self.entries.extend(other.entries.get_key_value(name).map(|(name, it)| (name.clone(), it.clone())));
            }
        }
        for (name, table) in &other.operations {
            self.operations.entry(name.clone()).or_insert_with(|| table.clone());
        }
    }

    /// The rule under a tool's own name, or else under the longest pattern that matches it, unless it is unreviewed.
    pub(crate) fn declared(&self, tool: &str) -> Option<&Arc<ToolRule>> {
        self.entry(tool).map(|(_, rule)| rule).filter(|rule| !rule.is_inferred())
    }

    /// The name and the rule of the entry for a tool, reviewed or not.
    pub(super) fn entry(&self, tool: &str) -> Option<(&String, &Arc<ToolRule>)> {
        self.tools.get_key_value(tool).or_else(|| best_match(&self.tools, tool))
    }

    pub(crate) fn resource(&self, name: &str) -> Option<&ResourceRule> {
        self.resources.get(name).or_else(|| Some(best_match(&self.resources, name)?.1))
    }
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("it is over {} MiB, the limit for a manifest", MAX_BYTES >> 20));
    }
    text::decode(bytes).map_err(|error| error.to_string())
}

pub(super) fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error| error.to_string().trim_end().to_owned())
}

/// The statement says the rest, so any other key would do nothing.
fn check_operation(table: &Table) -> Result<(), String> {
    const KEYS: [&str; 8] = ["delta", "patch", "once_per", "commutative", "owner", "shared", "certainty", "because"];
    if let Some(key) = table.keys().find(|key| !KEYS.contains(&key.as_str())) {
        return Err(format!("`{key}` cannot be said of an operation; its keys are {}", KEYS.join(", ")));
    }
    table.clone().try_into::<ToolRule>().map(drop).map_err(|error| error.to_string().trim_end().to_owned())
}

fn best_match<'a, T>(patterns: &'a BTreeMap<String, T>, name: &str) -> Option<(&'a String, &'a T)> {
    let matching =
        patterns.iter().filter(|(pattern, _)| pattern.contains(['*', '?']) && WildMatch::new(pattern).matches(name));
    matching.max_by_key(|(pattern, _)| pattern.len())
}
