//! A configuration in the making, and its text.

use std::fmt;
use std::path::Path;

use anyhow::bail;

use super::catalogue::{Key, Role};
use crate::service::config::Config;

const PREFACE: &str = "# racemark's configuration. docs/configuration.md has every key.\n\
    # A name in ${...} is read from the environment, which keeps secrets out of this file.\n";

const SERVICES: &str = "
# An incident's service is looked for in the traces under the same name. Where the two differ, say so:
# [services.\"Checkout API\"]
# names = [\"inventory-agent\"]
";

#[derive(Clone)]
pub(super) struct Draft {
    pub tables: Vec<Table>,
}

#[derive(Clone)]
pub(super) struct Table {
    /// Empty for the top level.
    pub name: String,
    part: Option<(Role, String)>,
    pub keys: Vec<Key>,
}

impl Draft {
    pub fn new() -> Self {
        let top = vec![
            Key::new("listen", "In a container, use 0.0.0.0:8080.", "127.0.0.1:8080"),
            Key::new("public_url", "Where senders and on-call reach racemark.", "http://localhost:8080"),
            Key::new("database", "It is created if absent.", "sqlite://racemark.db"),
        ];
        let about = "Opens the API and the pages. Make one with `openssl rand -hex 32`.";
        let token = Key { is_secret: true, ..Key::new("token", about, "${RACEMARK_TOKEN}") };
        let about = "The key of the pseudonyms. Make one with `openssl rand -hex 32`, and keep it.";
        let key = Key { is_secret: true, ..Key::new("key", about, "${RACEMARK_REDACTION_KEY}") };
        let erase_after = Key::new("erase_after", "Reports and their evidence are erased at this age.", "90d");
        let table = |name: &str, keys| Table { name: name.to_owned(), part: None, keys };
        Self {
            tables: vec![
                table("", top),
                table("access", vec![token]),
                table("redaction", vec![key]),
                table("retention", vec![erase_after]),
            ],
        }
    }

    /// The type to take for a role when none is chosen.
    pub fn usual(&self, role: Role) -> Option<String> {
        let mut parts = self.tables.iter().filter_map(|table| table.part.as_ref());
        let kind = match role {
            Role::Sender => "pagerduty",
            Role::Source => "otlp",
            Role::Sink => parts
                .find(|(role, kind)| *role == Role::Sender && Role::Sink.types().contains(&kind.as_str()))
                .map_or("text", |(_, kind)| kind),
            Role::Model => return None,
        };
        Some(kind.to_owned())
    }

    /// Adds a table for each type. What it needs and has no usual value for is read from a variable.
    pub fn add(&mut self, role: Role, types: &[String]) {
        for kind in types {
            let name = format!("{}.{}", role.section(), if role == Role::Model { "default" } else { kind });
            let mut keys = role.keys(kind);
            for key in keys.iter_mut().filter(|key| key.is_required) {
                key.value =
                    Some(key.suggestion.clone().unwrap_or_else(|| format!("${{{}}}", role.variable(kind, key))));
            }
            if self.tables.iter().all(|table| table.name != name) {
                self.tables.push(Table { name, part: Some((role, kind.clone())), keys });
                if kind == "otlp" {
                    self.tables.push(Table::for_agents());
                }
            }
        }
    }

    pub fn set(&mut self, path: &str, value: &str) -> anyhow::Result<()> {
        let (table, name) = path.rsplit_once('.').unwrap_or(("", path));
        let mut keys = self.tables.iter_mut().filter(|it| it.name == table).flat_map(|table| &mut table.keys);
        let Some(key) = keys.find(|key| key.name == name) else {
            let paths = self.tables.iter().flat_map(|table| table.keys.iter().map(|key| table.path_of(key)));
            bail!("--set: this configuration has no key {path:?}; choose from {}", Vec::from_iter(paths).join(", "));
        };
        key.value = Some(value.to_owned());
        Ok(())
    }

    /// Each variable that is a key's whole value.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &Key)> {
        let keys = self.tables.iter().flat_map(|table| &table.keys);
        keys.filter_map(|key| Some((key.value.as_ref()?.strip_prefix("${")?.strip_suffix('}')?, key)))
    }

    /// The text, if it would load once its variables are set.
    pub fn checked(&self, path: &Path) -> anyhow::Result<String> {
        let text = self.to_string();
        let environment = |name: &str| match self.variables().find(|(variable, _)| *variable == name) {
            // Two tokens may not be the same.
            Some(("RACEMARK_INGEST_TOKEN", _)) => Some("another".to_owned()),
            Some((_, key)) => Some(placeholder(key).to_owned()),
            None => std::env::var(name).ok(),
        };
        Config::parse(path, &text, &environment)?;
        Ok(text)
    }
}

/// A value of the form that the key takes.
fn placeholder(key: &Key) -> &str {
    match key.name.as_str() {
        "url" | "public_url" => "http://localhost",
        "listen" => "localhost:0",
        "database" => "sqlite://racemark.db",
        "erase_after" => "90d",
        "from" => "racemark@example.com",
        _ => key.suggestion.as_deref().unwrap_or("whsec_AAAAAAAAAAAAAAAAAAAAAAAA"),
    }
}

impl Table {
    fn for_agents() -> Self {
        let about = "Agents send their spans with it. Make one with `openssl rand -hex 32`.";
        let token = Key { is_secret: true, ..Key::new("token", about, "${RACEMARK_INGEST_TOKEN}") };
        let scopes =
            Key { is_list: true, ..Key::new("scopes", "It opens POST /v1/traces, and nothing else.", "ingest") };
        Self { name: "access.tokens.agents".into(), part: None, keys: vec![token, scopes] }
    }

    pub fn path_of(&self, key: &Key) -> String {
        format!("{}.{}", self.name, key.name).trim_start_matches('.').to_owned()
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PREFACE)?;
        self.tables.iter().try_for_each(|table| write!(f, "\n{table}"))?;
        f.write_str(SERVICES)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.part {
            Some((Role::Sender, kind)) => writeln!(f, "[{}] # POST /webhooks/{kind}\ntype = \"{kind}\"", self.name)?,
            Some((_, kind)) => writeln!(f, "[{}]\ntype = \"{kind}\"", self.name)?,
            None if self.name.is_empty() => {}
            None => writeln!(f, "[{}]", self.name)?,
        }
        let settings = Vec::from_iter(self.keys.iter().map(setting));
        let width = settings.iter().map(|setting| setting.chars().count()).max().unwrap_or_default();
        settings
            .iter()
            .zip(&self.keys)
            .try_for_each(|(setting, key)| writeln!(f, "{setting:width$} # {}", key.description))
    }
}

fn setting(key: &Key) -> String {
    let text = toml::Value::from(key.value.as_deref().or(key.suggestion.as_deref()).unwrap_or_default());
    let value = if key.is_list { toml::Value::Array(vec![text]) } else { text };
    format!("{}{} = {value}", if key.value.is_some() { "" } else { "# " }, key.name)
}
