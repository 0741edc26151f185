//! Loads the configuration, and checks what the parts' own settings types cannot check alone.

mod access;
mod document;
mod error;
mod privacy;
pub mod schema;
mod scope;
mod variables;
mod watch;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::access::{Access, Credential, Permission};
use self::document::Document;
pub use self::error::Error;
use self::error::{Fault, is_bare};
pub use self::privacy::{RedactionSettings, RetentionSettings};
pub use self::scope::{InvestigationSettings, ServiceSettings};
pub use self::variables::Environment;
pub use self::watch::{IntentSettings, LONGEST_PERIOD, SummarySettings, SweepSettings};
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Detail, RiskLevel};
use crate::analysis::trace::text;
use crate::service::model;
use crate::service::store::{self, Database, Store};
use crate::service::traces::BuiltInStore;
use crate::telemetry::clock::Clock;
use crate::vendors::http;
use crate::vendors::http::BaseUrl;
use crate::vendors::sinks;
use crate::vendors::sources;
use crate::vendors::webhooks;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The model that explains findings.
pub const DEFAULT_MODEL: &str = "default";

/// A configuration file, with its variables filled in and its paths made usable from anywhere.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The address and port to listen on. In a container, use `0.0.0.0:8080`.
    #[serde(default = "default_listen")]
    pub listen: String,
    /// Where people reach racemark. Notes link to their evidence only if this and `access` are set.
    pub public_url: Option<BaseUrl>,
    /// A `postgres://` URL, or a SQLite file, which is created if absent. The default is `sqlite://racemark.db`. An
    /// absolute path makes three slashes.
    #[serde(default)]
    #[schemars(with = "String")]
    pub database: Database,
    /// A file that says what the tools do to which resources. Without it, that is inferred.
    pub manifest: Option<PathBuf>,
    /// How much proof a finding needs to be reported.
    #[serde(default)]
    pub risk_level: RiskLevel,
    /// How much is fetched for an incident.
    #[serde(default)]
    pub investigation: InvestigationSettings,
    /// Who may use the API and the pages. Without it, both are off.
    pub access: Option<Access>,
    /// The senders, each served at `POST /webhooks/NAME`.
    #[serde(default)]
    pub webhooks: BTreeMap<String, webhooks::Settings>,
    /// The trace stores.
    #[serde(default)]
    pub sources: BTreeMap<String, sources::Settings>,
    /// Where an incident's service has its traces. One that is not listed is searched for by its own name in every
    /// source, and the source that tells most is used. One that is listed is never skipped: with no traces, it is
    /// `inconclusive`.
    #[serde(default)]
    pub services: BTreeMap<String, ServiceSettings>,
    /// The one named `default` explains findings. Others are named by what uses them.
    #[serde(default)]
    pub models: BTreeMap<String, model::Settings>,
    /// Where results are sent. After renaming a sink, `racemark retry --renamed` hands it its waiting messages, and an
    /// incident that is reported again gets a second note.
    #[serde(default)]
    pub sinks: BTreeMap<String, sinks::Settings>,
    /// Regular checks of a service's traces, with no incident.
    #[serde(default)]
    pub sweeps: BTreeMap<String, SweepSettings>,
    /// Whether a model compares what agents said with what they wrote.
    #[serde(default)]
    pub intent: IntentSettings,
    /// How anomaly summaries are made, and when.
    #[serde(default)]
    pub summaries: SummarySettings,
    /// How secrets and personal data are replaced.
    #[serde(default)]
    pub redaction: RedactionSettings,
    /// How long trace data is kept.
    #[serde(default)]
    pub retention: RetentionSettings,
    /// How every source, model and sink is reached.
    #[serde(default)]
    pub http: http::Settings,
    /// The folder that the file is in.
    #[serde(skip)]
    pub folder: PathBuf,
}

fn default_listen() -> String {
    "127.0.0.1:8080".into()
}

impl Config {
    /// Reads the file, with variables from the process's environment.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::load_with(path, &process_variable)
    }

    /// Reads the file, with variables from `environment`.
    pub fn load_with(path: &Path, environment: Environment<'_>) -> Result<Self, Error> {
        if !path.exists() {
            return Err(Error::in_file(
                path,
                "cannot be read: it does not exist; check the path, or run `racemark serve` or `racemark init`",
            ));
        }
        Self::parse(path, &read_text(path)?, environment)
    }

    /// Reads `text` as if it were in the file at `path`.
    pub fn parse(path: &Path, text: &str, environment: Environment<'_>) -> Result<Self, Error> {
        let document = Document::parse(path, text)?;
        let mut config: Self = document.decode(environment)?;
        config.anchor(folder_of(path));
        config.check().map_err(|fault| document.locate(fault))?;
        Ok(config)
    }

    /// Reads only `database`, so that looking into it takes none of the vendors' secrets.
    pub fn load_database(path: &Path) -> Result<Database, Error> {
        let text = read_text(path)?;
        let mut config: Self = Document::parse(path, &text)?.only("database").decode(&process_variable)?;
        config.anchor(folder_of(path));
        Ok(config.database)
    }

    /// The model that explains findings, if there is one.
    pub fn model(&self) -> Option<&model::Settings> {
        self.models.get(DEFAULT_MODEL)
    }

    /// How long the built-in trace store keeps a span, if it is one of the sources.
    pub fn keep(&self) -> Option<Duration> {
        self.sources.values().find_map(sources::Settings::keep)
    }

    /// The built-in trace store, for a command to read. `None` if it is not a source, or the service has never run.
    pub async fn open_traces(&self, clock: Clock) -> store::Result<Option<BuiltInStore>> {
        if self.keep().is_none() || !self.database.exists() {
            return Ok(None);
        }
        let store = Store::open(&self.database, clock).await?;
        let redactor = self.redaction.redactor(store.redaction_key()).await?;
        Ok(Some(BuiltInStore::new(store.redacting(redactor))))
    }

    /// What is allowed, but is seldom what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut tokens = self.access.iter().flat_map(Access::credentials);
        let (takes_spans, may_ingest) =
            (self.keep().is_some(), tokens.any(|it| it.scopes.contains(&Permission::Ingest)));
        let doubts = [
            (
                self.webhooks.is_empty() && !takes_spans,
                "there is no [webhooks.NAME], so no incident can reach racemark",
            ),
            (
                takes_spans && !may_ingest,
                "no token under [access] has the `ingest` scope, so no agent can send its spans",
            ),
            (self.sources.is_empty(), "there is no [sources.NAME], so there are no traces to look at"),
            (self.sinks.is_empty(), "there is no [sinks.NAME], so results are stored but not posted"),
            (!self.redaction.enabled, "redaction is off, so secrets and personal data in traces are stored and sent"),
            (
                self.access.is_none() || self.public_url.is_none(),
                "notes link to their evidence only when `public_url` and [access] are both set",
            ),
        ];
        let silent_sinks = self.sinks.iter().filter(|(_, sink)| sink.is_silent());
        (doubts.into_iter().filter(|(holds, _)| *holds).map(|(_, warning)| warning.to_owned()))
            .chain(self.access.iter().flat_map(Access::warnings))
            .chain(self.sinks.iter().filter(|(_, sink)| sink.misses_summaries()).map(|(name, _)| {
                format!("sinks.{name} gets no summaries, which belong to no incident; use slack or webhook")
            }))
            .chain(silent_sinks.map(|(name, _)| format!("sinks.{name} gets nothing until its `on` lists a topic")))
            .collect()
    }

    fn anchor(&mut self, folder: &Path) {
        self.folder = folder.to_owned();
        self.database.anchor(folder);
        self.http.anchor(folder);
        let manifests = self.services.values_mut().map(|service| &mut service.manifest);
        for path in manifests.chain([&mut self.manifest]).flatten() {
            *path = folder.join(&path);
        }
    }

    fn check(&self) -> Result<(), Fault> {
        if self.listen.rsplit_once(':').is_none_or(|(host, port)| host.is_empty() || port.parse::<u16>().is_err()) {
            return Err(Fault::new(&["listen"], "expected an address and a port, as in \"127.0.0.1:8080\""));
        }
        let mut names = (self.webhooks.keys().map(|name| ["webhooks", name]))
            .chain(self.sinks.keys().map(|name| ["sinks", name]))
            .chain(self.sweeps.keys().map(|name| ["sweeps", name]));
        if let Some(key) = names.find(|key| !is_bare(key[1])) {
            return Err(Fault::new(&key, "this name is used in URLs and logs; keep to letters, digits, `-` and `_`"));
        }
        if let Some(name) = self.sweeps.keys().find(|_| self.sources.is_empty()) {
            return Err(Fault::new(&["sweeps", name], "there is nothing to sweep; add a [sources.NAME]"));
        }
        if let Some((name, _)) = self.sources.iter().filter(|(_, source)| source.keep().is_some()).nth(1) {
            return Err(Fault::new(&["sources", name], "racemark has one store of its own; remove this second `otlp`"));
        }
        self.check_models()?;
        for (name, sink) in &self.sinks {
            sink.check_topics().map_err(|message| Fault::new(&["sinks", name, "on"], message))?;
        }
        for (name, service) in &self.services {
            service.check(name, &self.sources.keys().collect::<Vec<_>>())?;
        }
        self.access.iter().try_for_each(Access::check)?;
        self.redaction.check()
    }

    fn check_models(&self) -> Result<(), Fault> {
        let uses = [
            (["summaries", "model"], self.summaries.model.as_ref()),
            (["summaries", "first_pass_model"], self.summaries.first_pass_model.as_ref()),
            (["intent", "model"], self.intent.enabled.then_some(&self.intent.model)),
        ];
        if let Some((key, Some(name))) =
            uses.iter().find(|(_, name)| name.is_some_and(|it| !self.models.contains_key(it)))
        {
            return Err(Fault::new(key, format!("there is no [models.{name}]; add it, or name another")));
        }
        let is_used = |name: &String| {
            name == DEFAULT_MODEL || *name == self.intent.model || uses.iter().any(|(_, it)| *it == Some(name))
        };
        if let Some(name) = self.models.keys().find(|name| !is_used(name)) {
            let fix =
                "findings are explained by [models.default]; rename this one, or name it in [summaries] or [intent]";
            return Err(Fault::new(&["models", name], fix));
        }
        if self.summaries.first_pass_model.is_some() && self.summaries.model.is_none() && self.model().is_none() {
            return Err(Fault::new(&["summaries", "first_pass_model"], "it needs a `model` to hand doubtful cases to"));
        }
        if self.intent.enabled && self.models[&self.intent.model].detail == Detail::Metadata {
            return Err(Fault::new(
                &["intent", "enabled"],
                "its model gets only metadata, and would have nothing to compare",
            ));
        }
        Ok(())
    }
}

/// Reads a manifest that the configuration names. With it comes its text, and that of all that it includes.
pub fn load_manifest(path: &Path) -> Result<(Manifest, String), Error> {
    let text = read_text(path)?;
    let mut all = text.clone();
    let included = |file: &str| {
        let text = read_text(&path.with_file_name(file)).map_err(|error| error.to_string())?;
        all.push_str(&text);
        Ok(text.into_bytes())
    };
    Ok((Manifest::parse_with(text.as_bytes(), included).map_err(|error| Error::in_file(path, error))?, all))
}

fn read_text(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::in_file(path, format_args!("cannot be read: {error}; check the path")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Error::in_file(path, "is over the limit of 1 MiB; check that it is the right file"));
    }
    Ok(text::decode(&bytes).map_err(|error| Error::in_file(path, error))?.into_owned())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

fn process_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
