//! Notes in the markup of the places that show them, with trace text kept as text.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::message::marker;
use crate::report::Note;

static LIVE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?<scheme>https?|ftp)://|\b(?<www>www)\.|@+\b|\]\(|%{3,}"));

/// An underscore between two letters or digits means nothing, and tools' names are full of them.
static MARKDOWN: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?<word>[\p{L}\p{N}](?:_[\p{L}\p{N}])+)|[\\`*_\[\]#|~]"));

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a built-in pattern is valid")
}

/// Breaks what vendors act on even in plain text or code: links, mentions, and the `%%%` that ends Datadog's Markdown.
pub(super) fn defuse(text: &str) -> Cow<'_, str> {
    LIVE.replace_all(text, |found: &Captures<'_>| match (found.name("scheme"), found.name("www"), &found[0]) {
        (Some(scheme), ..) => format!("{}[:]//", scheme.as_str()),
        (_, Some(www), _) => format!("{}[.]", www.as_str()),
        (.., "](") => "] (".into(),
        (.., signs) => signs.chars().flat_map(|c| [c, '\u{200B}']).collect(),
    })
}

/// All the escaping that Slack has, and enough for HTML outside a tag.
pub(super) fn entities(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The calls, in columns that only a fixed-width font keeps straight.
pub(super) fn code_block(rows: &[String]) -> Option<String> {
    (!rows.is_empty()).then(|| format!("```\n{}\n```", rows.join("\n").replace('`', "'")))
}

/// The whole note, starting with its marker.
pub(super) fn markdown(key: &str, note: &Note) -> String {
    format!("{} **{}**\n\n{}", marker(key), escape(&note.headline), markdown_body(note))
}

/// All but the headline.
pub(super) fn markdown_body(note: &Note) -> String {
    let others = note.other_findings.split_first().map(|(heading, list)| [heading.clone(), list.join("\n")]);
    let after_calls = note.explanation.iter().chain(&note.fix).chain(others.iter().flatten()).chain([&note.coverage]);
    let link = note.link.as_ref().map(|link| format!("[Evidence]({})", link.replace('(', "%28").replace(')', "%29")));
    let paragraphs = (note.lead.as_deref().map(escape).into_iter())
        .chain(code_block(&note.calls))
        .chain(after_calls.map(|text| escape(text)))
        .chain(link);
    paragraphs.filter(|paragraph| !paragraph.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn escape(text: &str) -> String {
    let escaped =
        |found: &Captures<'_>| format!("{}{}", if found.name("word").is_some() { "" } else { "\\" }, &found[0]);
    entities(&MARKDOWN.replace_all(text, escaped))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defuses_links_and_mentions_and_leaves_the_rest() {
        assert_eq!(defuse("[a](HTTP://www.x.test)"), "[a] (HTTP[:]//www[.]x.test)");
        assert_eq!(defuse("@all, @@all"), "@\u{200B}all, @\u{200B}@\u{200B}all");
        assert_eq!(defuse("s3://bucket/key @ 100% (a)"), "s3://bucket/key @ 100% (a)");
        assert!(!defuse("%%%%%").contains("%%"));
    }

    #[test]
    fn escapes_markdown_but_not_a_tools_name() {
        assert_eq!(escape("set_a_count _x_ *y* <b> a__b"), r"set_a_count \_x\_ \*y\* &lt;b&gt; a\_\_b");
    }
}
