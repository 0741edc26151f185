//! What is assumed of a history's tools, written out as a manifest to start from.

use std::fmt::Write;

use toml::Value;

use super::proposal::Proposal;
use super::signature::Signature;
use super::{Certainty, Manifest, Replayed, Signatures, learn};
use crate::analysis::trace::History;
use crate::analysis::trace::text::one_line;

const MAX_COMMENT_CHARS: usize = 110;

const HEADER: &str = "\
# A draft by `racemark manifest infer`. It says what racemark assumes with no manifest.
# Check each tool marked GUESS, above all that tools which touch the same thing have the same `resource`.
# Remove an entry's `certainty` once you have checked it. Until then it counts for no more than it says.
# Then use it: racemark analyze --manifest FILE TRACE...

# staleness_window = \"5m\"   # how old a read may be when a write is made from it
";

/// A commented manifest that gives the findings that no manifest gives, unless a model has `suggested` more.
pub(crate) fn draft(signatures: &Signatures, history: &History, suggested: &Replayed) -> String {
    let proposals = learn::proposals(&Manifest::default(), signatures, history);
    let mut draft = HEADER.to_owned();
    let mut add = |lines: Vec<String>| draft.extend(["\n", &lines.join("\n"), "\n"]);
    for (name, signature) in &signatures.0 {
        let proposal = proposals.tools.get(name).filter(|proposal| proposal.rule().is_some());
        let lines = proposal
            .or_else(|| suggested.accepted.get(name))
            .map_or_else(|| unknown(name), |it| commented("tools", name, it));
        add(description(signature).into_iter().chain(lines).collect());
    }
    proposals.operations.iter().for_each(|(name, proposal)| add(commented("operations", name, proposal)));
    draft
}

fn description(signature: &Signature) -> Option<String> {
    Some(comment(&signature.description)).filter(|_| !signature.description.trim().is_empty())
}

pub(super) fn unknown(name: &str) -> Vec<String> {
    let advice = "UNKNOWN: its calls are not checked. Say what it does, or op = \"none\" if it touches nothing.";
    vec![comment(advice), format!("# [tools.{}]", key(name)), comment("op = \"none\"")]
}

fn commented(section: &str, name: &str, proposal: &Proposal) -> Vec<String> {
    let source = match proposal.because.strip_prefix("guessed") {
        Some(reason) => format!("GUESS{reason}."),
        None => proposal
            .because
            .chars()
            .take(1)
            .flat_map(char::to_uppercase)
            .chain(proposal.because.chars().skip(1))
            .chain(['.'])
            .collect(),
    };
    // As a heading, such a name would be a pattern and take other tools' calls.
    let mark = if section == "tools" && name.contains(['*', '?']) { "# " } else { "" };
    let lines = entry(section, name, proposal).into_iter().chain(standing(proposal));
    std::iter::once(comment(&source)).chain(lines.map(|line| format!("{mark}{line}"))).collect()
}

/// The lines that declare it.
pub(super) fn entry(section: &str, name: &str, Proposal { table, .. }: &Proposal) -> Vec<String> {
    let mut keys: Vec<(&String, &Value)> = table.iter().collect();
    keys.sort_by_key(|(key, _)| (*key != "op", *key != "resource", *key != "value", *key));
    let settings = keys.into_iter().map(|(key, value)| format!("{key} = {}{}", literal(value), remark(key)));
    std::iter::once(format!("[{section}.{}]", key(name))).chain(settings).collect()
}

/// The lines that keep an entry from counting as declared.
pub(super) fn standing(Proposal { certainty, because, .. }: &Proposal) -> Vec<String> {
    let line = format!("certainty = \"{certainty}\"");
    match certainty {
        Certainty::Guessed => vec![line],
        Certainty::Observed => vec![line, format!("because = {}", quoted(because))],
        Certainty::Parsed | Certainty::Declared => Vec::new(),
    }
}

/// What a key means, where its name does not say.
fn remark(key: &str) -> &'static str {
    match key {
        "blind" => "   # it needs no earlier read",
        "commutative" => "   # overlapping calls are taken to be safe",
        "upsert" => "   # it creates what is absent",
        "patch" => "   # it changes what is there, and does not replace it",
        "once_per" => "   # agents call it only if a read shows that it is not yet done",
        "owner" => "   # calls for two owners never meet",
        "local" => "   # calls on different hosts never meet",
        _ => "",
    }
}

fn comment(text: &str) -> String {
    format!("# {}", one_line(text, MAX_COMMENT_CHARS))
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { name.to_owned() } else { quoted(name) }
}

fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", items.iter().map(literal).collect::<Vec<_>>().join(", ")),
        other => other.to_string(),
    }
}

/// Always one line of printable characters, which the toml crate's strings are not. So it is safe in a comment too.
fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            ' '..='~' => quoted.push(character),
            _ if character.is_alphanumeric() => quoted.push(character),
            _ => write!(quoted, "\\U{:08X}", u32::from(character)).expect("a string takes any text"),
        }
    }
    quoted + "\""
}
