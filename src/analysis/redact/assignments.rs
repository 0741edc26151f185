//! Values in text that follow a private name: `password = x`, `Cookie: x`, `--token x`, SQL's `PASSWORD 'x'`.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Category, Span, commands, names};

/// A longer word is data that happens to hold a stem.
const LONGEST_NAME: usize = 80;

/// What stands between a name and its value. The name may be quoted, also inside a JSON string.
const SEPARATOR: &str =
    r#"\A(?:(?<comma>\\*["'],[ \t]*)|(?:\\*["'])?\]?(?:[ \t]*(?<sign>=>|:=|[:=])[ \t]*|(?<tag>>)|[ \t]+))"#;
const QUOTED: &str = r#"\A(?:"((?:[^"\\\n]|\\.)+)|\\+"([^"\\\n]+)|'((?:[^'\n]|'')+))"#;
/// As a connection string quotes a value.
const BRACED: &str = r#"\A\{([^\s{}"'](?:[^}\n]|\}\})*)\}"#;
/// A number may be written in groups.
const GROUPED: &str = r"\A([+(]*[0-9A-Za-z][0-9A-Za-z().+/-]*(?: [0-9][0-9-]*)*)";
/// What follows a value in a list of them: the next name, as in `;User Id=`.
const NEXT_NAME: &str = r"\A(?:[\w.-]{1,80}(?: ?=|:)|(?i:user id|data source|initial catalog|[a-z]+ timeout)=)";
const ELEMENT_TEXT: &str = r"\A([^<\n]+)</";
/// A header's value runs to the end of its line or string. Its scheme, such as `Bearer`, is no secret.
const HEADER_VALUE: &str = r#"\A(?:[A-Z][A-Za-z]+ |(?i:bearer|basic|token) )?([^\s"'\\][^\r\n"'\\]*)"#;

/// Passwords that go by no name.
const UNNAMED: &str = r#"(?x)
      (?i: identified \s+ (?: with \s+ \w+ \s+ )? by ) \s+ (?: '((?:[^'\n]|'')+) | \\*"([^"\\\n]+) | (\w*[0-9]\w*) )
    | (?i: set \s+ password \s+ (?: for \s+ \S{1,100} \s* )? = \s* (?: password \s* \( \s* )? ) (?: '((?:[^'\n]|'')+) | \\*"([^"\\\n]+) )
    | :// [^\s/:@"']* : ([^\s/"']+) @
    | : ([^\s/"'@:]+) @ (?-u: [\w.-]+ ) /
    | (?i: bearer ) \  ( [\w.~+/=-]* [0-9] [\w.~+/=-]{7,} )
    | \A AUTH \  (?: \S+ \  )? (\S+) \z
    | [?&] (?i: sig | signature | x-amz-signature ) = ([^\s&"'\\]+)"#;

/// What a complaint about a password starts with, and a passphrase seldom does.
const COMPLAINTS: &str = "too must is was has does cannot can should may not no required invalid incorrect wrong missing \
                          expired permission access authentication connection please at the this it";

/// What else a sentence says that a secret is.
const STATES: &str = "valid correct empty blank weak strong short long set unset reset sent ok fine good bad stale unknown \
                      active inactive ready optional mandatory present absent available unavailable hidden secure";

/// What stands before a name and a value that have only a space between them.
const SETTERS: [&str; 6] = ["configure set", "config set", "git config", "config --global", "setenv", "setx"];

struct Patterns {
    name: Regex,
    separator: Regex,
    quoted: Regex,
    braced: Regex,
    grouped: Regex,
    next_name: Regex,
    continuation: Regex,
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
        braced: pattern(BRACED),
        grouped: pattern(GROUPED),
        next_name: pattern(NEXT_NAME),
        continuation: pattern(r"\\\r?\n|\\\\(?:\\r)?\\n"),
        element_text: pattern(ELEMENT_TEXT),
        header_value: pattern(HEADER_VALUE),
        unnamed: pattern(UNNAMED),
    }
});

pub(super) fn find(text: &str) -> Vec<Span> {
    let text = &*with_lines_joined(text);
    let mut spans = Vec::from_iter(commands::find(text).into_iter().map(|at| (at, Category::Secret)));
    if PATTERNS.unnamed.is_match(text) {
        let unnamed = PATTERNS.unnamed.captures_iter(text).filter_map(|found| first_group(&found));
        spans.extend(unnamed.map(|at| (at, Category::Secret)));
    }
    let mut from = 0;
    while let Some(name) = PATTERNS.name.find_at(text, from) {
        let assigned = value_of(&text[..name.start()], name.as_str(), &text[name.end()..]);
        let assigned = assigned.map(|(at, category)| (name.end() + at.start..name.end() + at.end, category));
        from = assigned.as_ref().map_or(name.end(), |(at, _)| at.end);
        spans.extend(assigned);
    }
    spans
}

/// With spaces for each backslash that continues a line and for its line break, so that nothing moves.
fn with_lines_joined(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    PATTERNS.continuation.replace_all(text, |found: &Captures| " ".repeat(found.get_match().len()))
}

/// Where in `rest`, the text after a name, its private value is.
fn value_of(before: &str, name: &str, rest: &str) -> Option<Span> {
    if name.len() > LONGEST_NAME {
        return None;
    }
    let is_key = || names::is_key_variable(name) && rest.starts_with(['=', ':']);
    let category = names::category_of(name).or_else(|| is_key().then_some(Category::Secret))?;
    let separator = PATTERNS.separator.captures(rest)?;
    let start = separator.get_match().end();
    let after = &rest[start..];
    let group = |pattern: &Regex| first_group(&pattern.captures(after)?);
    let quoted = || group(&PATTERNS.quoted);
    let bare = || if category == Category::Secret { word(after) } else { group(&PATTERNS.grouped) };
    let lowercase = name.to_ascii_lowercase();
    let is_header = ["authorization", "cookie", "header"].iter().any(|ending| lowercase.ends_with(ending));
    let is_option = name.starts_with("--");
    let is_password = lowercase.contains("pass") && !lowercase.ends_with("pass");
    let is_spaced = rest[..start].ends_with(' ');

    let at = match separator.name("sign").map(|sign| sign.as_str()) {
        Some(":") if is_header => quoted().or_else(|| group(&PATTERNS.header_value)),
        Some(_) if is_password && is_spaced && category == Category::Secret => {
            quoted().or_else(|| phrase(before, after))
        }
        Some(":") => quoted().or_else(|| bare().filter(|at| !is_prose(after, at))),
        Some(_) => quoted().or_else(|| group(&PATTERNS.braced)).or_else(bare),
        None if separator.name("tag").is_some() => group(&PATTERNS.element_text),
        None if separator.name("comma").is_some() => {
            quoted().filter(|at| (is_option || is_header) && !after[at.clone()].starts_with('-'))
        }
        None if is_option || follows_a_setter(before) => {
            quoted().or_else(|| bare().filter(|_| !after.starts_with('-')))
        }
        None if lowercase == "password" => quoted().or_else(|| in_a_sentence(after)),
        None if category == Category::Secret => in_a_sentence(after),
        None if category == Category::Ssn => bare(),
        None => None,
    }?;
    let value = &after[at.clone()];
    (!stands_for_a_value(value) && names::fits(name, category, value))
        .then_some((start + at.start..start + at.end, category))
}

pub(super) fn first_group(found: &Captures) -> Option<Range<usize>> {
    found.iter().skip(1).flatten().next().map(|group| group.range())
}

/// The unquoted value that a text starts with. Punctuation ends it only if no more of a word follows, or another name.
fn word(text: &str) -> Option<Range<usize>> {
    const PUNCTUATION: [char; 6] = ['&', ',', ';', '"', '\'', '\\'];
    if text.starts_with(PUNCTUATION) || text.starts_with(['=', '<', '>', '{', '[']) {
        return None;
    }
    let ends_it = |&(at, character): &(usize, char)| {
        if !PUNCTUATION.contains(&character) {
            return character.is_whitespace();
        }
        let next = &text[at + 1..];
        let goes_on = next.starts_with(|c: char| c.is_alphanumeric() || "!#$%*+-.@^_~".contains(c));
        let is_line_break = character == '\\' && next.starts_with(['n', 'r', 't']);
        !goes_on || is_line_break || PATTERNS.next_name.is_match(next)
    };
    let end = text.char_indices().find(ends_it).map_or(text.len(), |(at, _)| at);
    (end > 0).then_some(0..end)
}

/// A password may be several words: the rest of a line that is all its own, or else a run that starts with a plain word.
fn phrase(before: &str, text: &str) -> Option<Range<usize>> {
    let mut at = word(text).filter(|at| !stands_for_a_value(&text[at.clone()]))?;
    if is_prose(text, &at) {
        let is_complaint = COMPLAINTS.split(' ').any(|word| text[at.clone()].eq_ignore_ascii_case(word));
        if is_complaint && !starts_a_line(before) {
            return None;
        }
    } else if !starts_a_line(before) {
        return Some(at);
    }
    while let Some(rest) = text[at.end..].strip_prefix(' ')
        && !rest.starts_with('#')
        && !PATTERNS.next_name.is_match(rest)
        && let Some(next) = word(rest)
    {
        at.end += 1 + next.end;
    }
    Some(at)
}

/// As in "my password is tulip" or "set the PIN to 4821". A word that could be prose counts only if it ends the sentence.
fn in_a_sentence(text: &str) -> Option<Range<usize>> {
    let verb = ["is now ", "is: ", "is ", "was ", "to "].into_iter().find(|verb| text.starts_with(verb))?;
    let rest = &text[verb.len()..];
    if let Some(at) = PATTERNS.quoted.captures(rest).and_then(|found| first_group(&found)) {
        return Some(verb.len() + at.start..verb.len() + at.end);
    }
    let whole = &rest[word(rest)?];
    let value = whole.trim_end_matches(['.', '?']);
    let ends_the_sentence = value.len() < whole.len() || !rest[whole.len()..].starts_with(' ');
    let is_state = value.ends_with("ed")
        || COMPLAINTS.split(' ').chain(STATES.split(' ')).any(|word| value.eq_ignore_ascii_case(word));
    let is_a_last_word = verb != "to " && ends_the_sentence && !is_state;
    (value.contains(|c: char| c.is_ascii_digit()) || is_a_last_word).then_some(verb.len()..verb.len() + value.len())
}

fn starts_a_line(before: &str) -> bool {
    let before = before.trim_end_matches([' ', '\t', '-']);
    before.is_empty() || before.ends_with(['\n', '"', '\'', '.']) || before.ends_with("\\n")
}

/// As in `aws configure set profile.ci.aws_secret_access_key x`.
fn follows_a_setter(before: &str) -> bool {
    let near = &before[before.ceil_char_boundary(before.len().saturating_sub(2 * LONGEST_NAME))..];
    let command = near.trim_end_matches(|c: char| !c.is_whitespace()).trim_end().to_ascii_lowercase();
    SETTERS.iter().any(|setter| command.ends_with(setter))
}

/// As in "Invalid token: not yet valid": a plain word, with more words after it.
fn is_prose(text: &str, at: &Range<usize>) -> bool {
    let is_word = text[at.clone()].chars().skip(1).all(char::is_lowercase);
    is_word && text[at.end..].strip_prefix(' ').is_some_and(|rest| rest.starts_with(char::is_alphabetic))
}

/// A query's parameter, a variable, or the word for no value.
pub(super) fn stands_for_a_value(text: &str) -> bool {
    let is_variable = |name: &str| name.starts_with('{') || name.bytes().all(|byte| !byte.is_ascii_lowercase());
    text.strip_prefix('$').is_some_and(is_variable)
        || ["?", "%s", "null", "none", "true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word))
}
