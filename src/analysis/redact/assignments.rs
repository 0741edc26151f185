//! Values in text that follow a private name: `password = x`, `Cookie: x`, `--token x`, SQL's `PASSWORD 'x'`.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Category, Span, names};

/// A longer word is data that happens to hold a stem.
const LONGEST_NAME: usize = 80;

/// What stands between a name and its value. The name may be quoted, also inside a JSON string.
const SEPARATOR: &str = r#"\A(?:\\*["'])?\]?(?:[ \t]*(?<sign>=>|:=|[:=])[ \t]*|(?<tag>>)|[ \t]+)"#;
const QUOTED: &str = r#"\A(?:"((?:[^"\\\n]|\\.)+)|\\+"([^"\\\n]+)|'((?:[^'\n]|'')+))"#;
const BARE: &str = r#"\A([^\s&"'\\,;=<>{\[][^\s&"'\\,;]*)"#;
const ELEMENT_TEXT: &str = r"\A([^<\n]+)</";
/// A header's value runs to the end of its line or string. Its scheme, such as `Bearer`, is no secret.
const HEADER_VALUE: &str = r#"\A(?:[A-Z][A-Za-z]+ |(?i:bearer|basic|token) )?([^\s"'\\][^\r\n"'\\]*)"#;

/// Passwords that go by no name.
const UNNAMED: &str = r#"(?x)
      (?i: identified \s+ (?: with \s+ \w+ \s+ )? by ) \s+ (?: '((?:[^'\n]|'')+) | \\*"([^"\\\n]+) | (\w*[0-9]\w*) )
    | (?: curl | wget ) \  (?: [^\n|;]{0,500}? \  )? (?: -u\ ? | --user[\ =] ) \\*["']? [^\s:"']* : ([^\s"'\\]+)
    | (?: mysql | mysqldump | mariadb ) \  (?: [^\n|;]{0,500}? \  )? -p \\*["']? ([^\s"'\\]+)
    | (?: redis-cli \  (?: [^\n|;]{0,500}? \  )? -a | sshpass \ -p ) \ ? \\*["']? ([^\s"'\\]+)
    | :// [^\s/:@"']* : ([^\s/"']+) @
    | (?i: bearer ) \  ( [\w.~+/=-]* [0-9] [\w.~+/=-]{7,} )
    | [?&] (?i: sig | signature | x-amz-signature ) = ([^\s&"'\\]+)"#;

struct Patterns {
    name: Regex,
    separator: Regex,
    quoted: Regex,
    bare: Regex,
    element_text: Regex,
    header_value: Regex,
    unnamed: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let pattern = |source: &str| Regex::new(source).expect("a built-in pattern is valid");
    Patterns {
        name: pattern(&format!(r"(?ix-u)[\w-]*(?:{})[\w-]*", names::STEMS)),
        separator: pattern(SEPARATOR),
        quoted: pattern(QUOTED),
        bare: pattern(BARE),
        element_text: pattern(ELEMENT_TEXT),
        header_value: pattern(HEADER_VALUE),
        unnamed: pattern(UNNAMED),
    }
});

pub(super) fn find(text: &str) -> Vec<Span> {
    let mut spans = Vec::new();
    if PATTERNS.unnamed.is_match(text) {
        let unnamed = PATTERNS.unnamed.captures_iter(text).filter_map(|found| first_group(&found));
        spans.extend(unnamed.map(|at| (at, Category::Secret)));
    }
    let mut from = 0;
    while let Some(name) = PATTERNS.name.find_at(text, from) {
        let assigned = value_of(name.as_str(), &text[name.end()..]);
        let assigned = assigned.map(|(at, category)| (name.end() + at.start..name.end() + at.end, category));
        from = assigned.as_ref().map_or(name.end(), |(at, _)| at.end);
        spans.extend(assigned);
    }
    spans
}

/// Where in `rest`, the text after a name, its private value is.
fn value_of(name: &str, rest: &str) -> Option<Span> {
    if name.len() > LONGEST_NAME {
        return None;
    }
    let category = names::category_of(name)?;
    let separator = PATTERNS.separator.captures(rest)?;
    let start = separator.get_match().end();
    let after = &rest[start..];
    let group = |pattern: &Regex| first_group(&pattern.captures(after)?);
    let lowercase = name.to_ascii_lowercase();
    let is_header = lowercase.ends_with("authorization") || lowercase.ends_with("cookie");

    let at = match separator.name("sign").map(|sign| sign.as_str()) {
        Some(":") if is_header => group(&PATTERNS.quoted).or_else(|| group(&PATTERNS.header_value)),
        Some(":") => group(&PATTERNS.quoted).or_else(|| group(&PATTERNS.bare).filter(|at| !is_prose(after, at))),
        Some(_) => group(&PATTERNS.quoted).or_else(|| group(&PATTERNS.bare)),
        None if separator.name("tag").is_some() => group(&PATTERNS.element_text),
        None if name.starts_with("--") => {
            group(&PATTERNS.quoted).or_else(|| group(&PATTERNS.bare).filter(|_| !after.starts_with('-')))
        }
        None if lowercase == "password" => group(&PATTERNS.quoted),
        None => None,
    }?;
    let value = &after[at.clone()];
    (!stands_for_a_value(value) && names::fits(name, category, value))
        .then_some((start + at.start..start + at.end, category))
}

fn first_group(found: &Captures) -> Option<Range<usize>> {
    found.iter().skip(1).flatten().next().map(|group| group.range())
}

/// As in "Invalid password: too short": a plain word, with more words after it.
fn is_prose(text: &str, at: &Range<usize>) -> bool {
    let is_word = text[at.clone()].chars().skip(1).all(char::is_lowercase);
    is_word && text[at.end..].strip_prefix(' ').is_some_and(|rest| rest.starts_with(char::is_alphabetic))
}

/// A query's parameter, a variable, or the word for no value.
fn stands_for_a_value(text: &str) -> bool {
    let is_variable = |name: &str| name.starts_with('{') || name.bytes().all(|byte| !byte.is_ascii_lowercase());
    text.strip_prefix('$').is_some_and(is_variable)
        || ["?", "%s", "null", "none", "true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word))
}
