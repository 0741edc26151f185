//! Presets and guesses, written out as a manifest to start from.

use std::fmt::Write;

use toml::Value;

use super::proposal::{Proposal, Source};
use super::rule_set::proposals;
use super::signature::Signature;
use super::{Replayed, Signatures};
use crate::analysis::trace::text::one_line;

const MAX_COMMENT_CHARS: usize = 110;

const HEADER: &str = "\
# A draft by `racemark manifest infer`. It says what racemark assumes with no manifest.
# Check each tool marked GUESS, above all that tools which touch the same thing have the same `resource`.
# Then use it: racemark analyze --manifest FILE TRACE...

# staleness_window = \"5m\"   # how old a read may be when a write is made from it
";

/// A commented manifest that gives the findings that no manifest gives, unless a model has `suggested` more.
pub(crate) fn draft(signatures: &Signatures, suggested: &Replayed) -> String {
    let proposals = proposals(signatures);
    let mut draft = HEADER.to_owned();
    for (name, signature) in &signatures.0 {
        let proposal = proposals.get(name.as_str()).filter(|proposal| proposal.rule().is_some());
        let proposal = proposal.or_else(|| suggested.accepted.get(name));
        let lines = description(signature).into_iter().chain(entry(name, proposal));
        draft.extend(lines.flat_map(|line| ["\n".to_owned(), line]));
        draft.push('\n');
    }
    draft
}

fn description(signature: &Signature) -> Option<String> {
    Some(comment(&signature.description)).filter(|_| !signature.description.trim().is_empty())
}

fn entry(name: &str, proposal: Option<&Proposal>) -> Vec<String> {
    let heading = format!("[tools.{}]", key(name));
    let Some(Proposal { source, table }) = proposal else {
        let advice = "UNKNOWN: its calls are not checked. Say what it does, or op = \"none\" if it touches nothing.";
        return vec![comment(advice), format!("# {heading}"), comment("op = \"none\"")];
    };
    let source = match source {
        Source::Preset(preset) => comment(&format!("From the {preset} preset.")),
        Source::Guess(reason) => comment(&format!("GUESS from {reason}.")),
    };
    let mut keys: Vec<(&String, &Value)> = table.iter().collect();
    keys.sort_by_key(|(key, _)| (*key != "op", *key != "resource", *key != "value", *key));
    let settings = keys.into_iter().map(|(key, value)| format!("{key} = {}{}", literal(value), remark(key)));
    // As a heading, such a name would be a pattern and take other tools' calls.
    let mark = if name.contains(['*', '?']) { "# " } else { "" };
    std::iter::once(source)
        .chain(std::iter::once(heading).chain(settings).map(|line| format!("{mark}{line}")))
        .collect()
}

/// What a key means, where its name does not say.
fn remark(key: &str) -> &'static str {
    match key {
        "blind" => "   # it needs no earlier read",
        "commutative" => "   # overlapping calls are taken to be safe",
        "upsert" => "   # it creates what is absent",
        "patch" => "   # it changes what is there, and does not replace it",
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
