//! Packs: manifests for well-known tools, built into the binary or named in `include`.
//!
//! Each entry is a tool's table with `names`, the patterns that it applies to, and `needs`, the arguments that the
//! tool must have. In its text, `$path` stands for whichever of the pack's `spellings` of that argument the tool
//! uses, and `$server` for the MCP server in the tool's name. A tool with an argument in `unless` is someone else's.
//! A list in `partial` gains whichever other ranges the tool takes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use toml::{Table, Value};
use wildmatch::WildMatch;

use super::manifest::from_toml;
use super::path::child;
use super::proposal::Proposal;
use super::signature::Signature;
use super::words::{Words, stems, words};
use super::{Certainty, Manifest, ToolRule};

static BUILT_IN: LazyLock<[Pack; 7]> = LazyLock::new(|| {
    [
        ("GitHub", include_str!("github.toml")),
        ("files", include_str!("files.toml")),
        ("shell and git", include_str!("shell.toml")),
        ("MCP memory", include_str!("memory.toml")),
        ("browser", include_str!("browser.toml")),
        ("Redis", include_str!("redis.toml")),
        ("spreadsheets", include_str!("spreadsheets.toml")),
    ]
    .map(|(title, text)| Pack { title: title.to_owned(), ..from_toml(text).expect("built-in packs are valid") })
});

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pack {
    #[serde(skip)]
    title: String,
    #[serde(default)]
    unless: Vec<String>,
    #[serde(default)]
    spellings: BTreeMap<String, Vec<String>>,
    tools: Vec<Entry>,
}

#[derive(Debug, Deserialize)]
struct Entry {
    names: Vec<String>,
    #[serde(default)]
    needs: Vec<String>,
    #[serde(flatten)]
    table: Table,
}

/// The first entry that fits a tool's name and its arguments.
pub(super) fn proposal(name: &str, signature: &Signature, manifest: &Manifest) -> Option<Proposal> {
    let (server, tool) = split(signature.tool(name));
    let with_action = signature.action.as_ref().map(|action| format!("{tool}:{action}"));
    // `browser.click` is `browser_click`.
    let with_server = (!server.is_empty()).then(|| format!("{server}_{tool}"));
    let names = [with_action, Some(tool), with_server];
    names.iter().flatten().find_map(|name| {
        manifest.packs.iter().map(AsRef::as_ref).chain(&*BUILT_IN).find_map(|pack| {
            let mut entries = pack.tools.iter().filter(|entry| entry.is_for(name));
            let table = entries.find_map(|entry| pack.fill(entry, signature, &server))?;
            Some(Proposal { certainty: Certainty::Declared, because: format!("from the {} pack", pack.title), table })
        })
    })
}

/// Whether a built-in pack tells this tool's actions apart.
pub(super) fn has_actions(name: &str) -> bool {
    let prefix = format!("{}:", split(name).1);
    let mut names = BUILT_IN.iter().flat_map(|pack| &pack.tools).flat_map(|entry| &entry.names);
    names.any(|name| name.starts_with(&prefix))
}

/// The server, if any, and the tool's own name in snake case.
fn split(name: &str) -> (String, String) {
    const PREFIXES: Words = Words("mcp filesystem fs workspace memory");
    let (server, tool) = name.rsplit_once("__").or_else(|| name.rsplit_once(['.', '/', ':'])).unwrap_or(("", name));
    let server: Vec<String> = words(server).into_iter().filter(|word| word != "mcp").collect();
    let tool = words(tool);
    let prefix = tool.iter().take_while(|word| PREFIXES.has(word)).count().min(tool.len().saturating_sub(2));
    (server.join("_"), tool[prefix..].join("_"))
}

impl Entry {
    fn is_for(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name || own.contains('*') && WildMatch::new(own).matches(name))
    }
}

impl Pack {
    pub(super) fn parse(title: &str, text: &str) -> Result<Self, String> {
        let pack = Self { title: title.to_owned(), ..from_toml(text)? };
        pack.check().map(|()| pack)
    }

    /// Tries each entry on a tool that has just the arguments that it needs.
    fn check(&self) -> Result<(), String> {
        self.tools.iter().try_for_each(|entry| {
            let mut signature = Signature::default();
            for need in &entry.needs {
                signature.args.field(self.spellings.get(need).and_then(|all| all.first()).unwrap_or(need), 0);
            }
            let table = self.fill(entry, &signature, "").ok_or("no tool can have what it `needs`".to_owned());
            let rule = table.and_then(|table| table.try_into::<ToolRule>().map_err(|error| error.to_string()));
            let checked = rule.and_then(|rule| rule.check().map_err(str::to_owned));
            checked.map_err(|problem| format!("the entry for {}: {}", entry.names.join(", "), problem.trim_end()))
        })
    }

    fn fill(&self, entry: &Entry, signature: &Signature, server: &str) -> Option<Table> {
        if self.unless.iter().any(|name| signature.argument(name).is_some()) {
            return None;
        }
        let server = if server.is_empty() || server == "memory" { String::new() } else { format!("/{server}") };
        let mut substitutes = vec![("$server".to_owned(), server)];
        for need in &entry.needs {
            let spellings = self.spellings.get(need).map_or(std::slice::from_ref(need), Vec::as_slice);
            let argument = spellings.iter().find_map(|spelling| signature.argument(spelling))?;
            substitutes.push((format!("${need}"), child("args", argument)?));
        }
        // `$value` is the start of `$values`.
        substitutes.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
        let mut table: Table =
            entry.table.iter().map(|(key, value)| (key.clone(), substitute(value, &substitutes))).collect();
        if let Some(Value::Array(partial)) = table.get_mut("partial") {
            let further: Vec<Value> =
                ranges(signature).map(Value::from).filter(|path| !partial.contains(path)).collect();
            partial.extend(further);
        }
        Some(table)
    }
}

/// The tool's arguments that ask for a range, in whatever spelling.
fn ranges(signature: &Signature) -> impl Iterator<Item = String> {
    const RANGES: Words = Words("offset limit head tail range line start end page length byte char");
    const MAX_RANGES: usize = 16;
    let fields = signature.args.given_fields().filter(|(key, shape)| !shape.flag && RANGES.has_any(&stems(key)));
    fields.filter_map(|(key, _)| child("args", key)).take(MAX_RANGES)
}

fn substitute(value: &Value, substitutes: &[(String, String)]) -> Value {
    match value {
        Value::String(text) => substitutes.iter().fold(text.clone(), |text, (from, to)| text.replace(from, to)).into(),
        Value::Array(items) => Value::Array(items.iter().map(|item| substitute(item, substitutes)).collect()),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_is_a_valid_rule() {
        for pack in &*BUILT_IN {
            assert_eq!(pack.check(), Ok(()), "{}", pack.title);
        }
    }
}
