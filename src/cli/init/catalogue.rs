//! The types of each part and their keys. They are read from the configuration's schema, so that a new vendor is
//! offered with no change here.

use std::ffi::OsStr;
use std::sync::LazyLock;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Arg, Command};
use serde_json::Value;

use crate::service::config;

static SCHEMA: LazyLock<Value> = LazyLock::new(config::schema::configuration);

/// The guides' names for credentials, where those are not made of the type and the key. Most are the vendor's own.
const VARIABLES: &[(Role, &str, &str, &str)] = &[
    (Role::Sender, "alertmanager", "secrets", "ALERTMANAGER_TOKEN"),
    (Role::Sender, "datadog", "secrets", "DD_WEBHOOK_TOKEN"),
    (Role::Sender, "grafana_alerting", "secrets", "GRAFANA_WEBHOOK_SECRET"),
    (Role::Sender, "grafana_irm", "secrets", "IRM_WEBHOOK_SECRET"),
    (Role::Sender, "langsmith", "secrets", "LANGSMITH_WEBHOOK_TOKEN"),
    (Role::Sender, "opsgenie", "secrets", "OPSGENIE_WEBHOOK_TOKEN"),
    (Role::Sender, "pagerduty", "secrets", "PD_WEBHOOK_SECRET"),
    (Role::Sender, "standard", "secrets", "MONITOR_SECRET"),
    (Role::Source, "datadog_apm", "api_key", "DD_API_KEY"),
    (Role::Source, "datadog_apm", "application_key", "DD_APP_KEY"),
    (Role::Source, "datadog_llm", "api_key", "DD_API_KEY"),
    (Role::Source, "datadog_llm", "application_key", "DD_APP_KEY"),
    (Role::Source, "langsmith", "token", "LANGSMITH_API_KEY"),
    (Role::Sink, "datadog", "api_key", "DD_API_KEY"),
    (Role::Sink, "datadog", "application_key", "DD_APP_KEY"),
    (Role::Sink, "grafana_annotations", "token", "GRAFANA_TOKEN"),
    (Role::Sink, "grafana_irm", "token", "GRAFANA_TOKEN"),
    (Role::Sink, "incident_io", "token", "INCIDENT_IO_API_KEY"),
    (Role::Sink, "opsgenie", "token", "OPSGENIE_API_KEY"),
    (Role::Sink, "pagerduty", "token", "PD_API_KEY"),
    (Role::Sink, "pagerduty_page", "token", "PD_ROUTING_KEY"),
    (Role::Sink, "slack", "url", "SLACK_WEBHOOK_URL"),
    (Role::Sink, "splunk", "token", "SPLUNK_HEC_TOKEN"),
    (Role::Sink, "webhook", "secrets", "RECEIVER_SECRET"),
    (Role::Model, "anthropic", "name", "MODEL"),
    (Role::Model, "anthropic", "token", "ANTHROPIC_API_KEY"),
    (Role::Model, "openai", "name", "MODEL"),
    (Role::Model, "openai", "token", "OPENAI_API_KEY"),
];

/// Each is named after its section of the configuration.
#[derive(Clone, Copy, PartialEq, Eq, strum::EnumIter, strum::IntoStaticStr)]
pub(super) enum Role {
    #[strum(serialize = "webhooks")]
    Sender,
    #[strum(serialize = "sources")]
    Source,
    #[strum(serialize = "sinks")]
    Sink,
    #[strum(serialize = "models")]
    Model,
}

/// A key that takes text, or a list of secrets.
#[derive(Clone)]
pub(super) struct Key {
    pub name: String,
    pub description: String,
    pub is_required: bool,
    pub is_secret: bool,
    pub is_list: bool,
    /// Its default, or what is usual.
    pub suggestion: Option<String>,
    /// What is written for it. With none, it is left as a comment.
    pub value: Option<String>,
}

impl Role {
    pub fn section(self) -> &'static str {
        self.into()
    }

    pub fn types(self) -> Vec<&'static str> {
        self.variants().map(|(name, _)| name).collect()
    }

    /// The keys that a type needs, and then those of its own that it may have.
    pub fn keys(self, kind: &str) -> Vec<Key> {
        let own = self.variants().filter(|(name, _)| *name == kind).flat_map(|(_, variant)| keys_of(variant));
        let mut keys = Vec::from_iter(keys_of(self.schema()).filter(|key| key.is_required).chain(own));
        for key in &mut keys {
            // Only a model on one's own machine does without.
            key.is_required |= self == Self::Model && key.is_secret;
        }
        keys.sort_by_key(|key| !key.is_required);
        keys
    }

    /// The environment variable that a key is read from.
    pub fn variable(self, kind: &str, key: &Key) -> String {
        match VARIABLES.iter().find(|(role, of, name, _)| (*role, *of, *name) == (self, kind, &key.name)) {
            Some((.., variable)) => (*variable).to_owned(),
            None if self == Self::Sender => format!("{kind}_webhook_secret").to_uppercase(),
            None => format!("{kind}_{}", key.name).to_uppercase(),
        }
    }

    fn schema(self) -> &'static Value {
        &SCHEMA["properties"][self.section()]["additionalProperties"]
    }

    fn variants(self) -> impl Iterator<Item = (&'static str, &'static Value)> {
        let variants = self.schema()["oneOf"].as_array().into_iter().flatten();
        variants.filter_map(|variant| Some((variant["properties"]["type"]["const"].as_str()?, variant)))
    }
}

/// Clap builds its parsers for every command. This one reads the schema only when it is used.
impl TypedValueParser for Role {
    type Value = String;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<String, clap::Error> {
        PossibleValuesParser::new(self.types()).parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.types().into_iter().map(PossibleValue::new)))
    }
}

impl Key {
    pub fn new(name: &str, description: &str, value: &str) -> Self {
        let (name, description, value) = (name.to_owned(), description.to_owned(), Some(value.to_owned()));
        Self { name, description, is_required: true, is_secret: false, is_list: false, suggestion: None, value }
    }
}

fn keys_of(table: &Value) -> impl Iterator<Item = Key> {
    table["properties"].as_object().into_iter().flatten().filter_map(|(name, schema)| {
        let is_required = table["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
        let is_list = schema["type"] == "array" && is_required;
        (name != "type" && (schema["type"] == "string" || is_list)).then(|| Key {
            name: name.clone(),
            description: schema["description"].as_str().unwrap_or_default().replace('\n', " "),
            is_required,
            is_secret: is_list || schema["writeOnly"] == true,
            is_list,
            suggestion: schema["default"].as_str().or(schema["examples"][0].as_str()).map(String::from),
            value: None,
        })
    })
}
