//! Keeps trace text as text, in places that would act on it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::analysis::trace::text::one_line;

static LIVE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?<scheme>https?|ftp)://|\b(?<www>www)\.|@+\b|\]\(|%{3,}"));

/// An underscore between two letters or digits means nothing, and tools' names are full of them.
static MARKDOWN: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?<word>[\p{L}\p{N}](?:_[\p{L}\p{N}])+)|[\\`*_\[\]#|~]"));

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a built-in pattern is valid")
}

/// Breaks what vendors act on even in plain text or code: links, mentions, and the `%%%` that ends Datadog's Markdown.
pub(crate) fn defuse(text: &str) -> Cow<'_, str> {
    LIVE.replace_all(text, |found: &Captures<'_>| match (found.name("scheme"), found.name("www"), &found[0]) {
        (Some(scheme), ..) => format!("{}[:]//", scheme.as_str()),
        (_, Some(www), _) => format!("{}[.]", www.as_str()),
        (.., "](") => "] (".into(),
        (.., signs) => signs.chars().flat_map(|c| [c, '\u{200B}']).collect(),
    })
}

/// All the escaping that Slack has, and enough for HTML outside a tag.
pub(crate) fn entities(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub(crate) fn escape_markdown(text: &str) -> String {
    let escaped =
        |found: &Captures<'_>| format!("{}{}", if found.name("word").is_some() { "" } else { "\\" }, &found[0]);
    entities(&MARKDOWN.replace_all(text, escaped))
}

/// On one line, with no live link or formatting.
pub(crate) fn markdown_text(text: &str) -> String {
    escape_markdown(&defuse(&one_line(text, usize::MAX)))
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
        assert_eq!(escape_markdown("set_a_count _x_ *y* <b> a__b"), r"set_a_count \_x\_ \*y\* &lt;b&gt; a\_\_b");
    }
}
