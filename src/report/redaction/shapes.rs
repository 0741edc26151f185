//! Values that are private by their shape. Each test is strict, since ids, amounts and times must pass untouched.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::{Sort, Span};

/// Keys and tokens whose issuers made them recognisable.
const TOKENS: &str = r"(?x-u)
      (?: \b | \\[nrt] | _ ) (
          sk-[\w-]{20,} | [sr]k_(?:live|test)_\w{16,} | whsec_[\w+/=]{16,}
        | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{35} | ya29\.[\w.-]{20,}
        | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,} | gl(?:sa|c)_[\w+/=]{30,}
        | (?:xox[a-z]|xapp)-[\w-]{10,} | lsv2_(?:pt|sk)_\w{20,} | (?:hf|npm|gsk)_[A-Za-z0-9]{30,} | pypi-AgE[\w-]{20,}
        | shp(?:at|ss|ca)_[0-9a-f]{32} | SG\.[\w-]{16,}\.[\w-]{16,} | hv[sb]\.[\w-]{20,}
        | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*
      )
    | hooks\.slack\.com/\w+/([\w/]{20,})";

/// A key that was cut off before its last line is still most of a key.
const PRIVATE_KEY: &str = r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|\z)";

/// The password in a URL, and the parameters that sign one.
const IN_URL: &str = r#"://[^\s/:@"']*:([^\s/"']+)@|[?&](?i:token|sig|signature|x-amz-signature)=([^\s&"'\\]+)"#;

/// A secret's name, then its value: quoted as in JSON, after `=`, or as a command's option.
const ASSIGNED: &str = r#"(?ix)
      (?: passw(?:or)?d | passphrase | secret | (?:api|access|secret)[_-]?key
        | (?:access|auth|refresh|api|session)[_-]?token )
      (?: \\*["']? \ ?[:=]\ ? (?: \\*"([^"\\\n]+) | '([^'\n]+) ) | =([^\s&"'\\,;=]+) )
    | --(?:password|token|api-key)\ ([^\s"'\\-][^\s"'\\]*)"#;

/// These words also start sentences, so what follows must not look like a word.
const ANNOUNCED: &str =
    r#"(?i)(?:bearer|basic) ([a-z0-9_.~+/=-]{16,})|(?:password|secret|api[_ -]?key|token): ?([^\s"'\\,;]{6,})"#;

const EMAIL: &str = r"[\w.%+-]+(?:@|%40)(?:[\w-]+\.)+[A-Za-z]{2,}";

/// In one piece or in the groups that are printed on cards. Unbroken runs of over 16 digits are ids and times.
const CARD: &str = r"[2-6][0-9]{3}(?:[0-9]{10,12}|(?:[ -][0-9]{4}){3}|[ -][0-9]{6}[ -][0-9]{4,5})";

/// With a country code, or punctuated as in North America. Bare digits are likelier an id.
const PHONE: &str = r"\+[1-9](?:[ ()-]{0,2}[0-9]){9,14}|(?:\([2-9][0-9]{2}\) ?|[2-9][0-9]{2}[-.])[0-9]{3}[-.][0-9]{4}";

const SSN: &str = r"[0-8][0-9]{2}-[0-9]{2}-[0-9]{4}";
const IBAN: &str = r"[A-Z]{2}[0-9]{2}(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [0-9]{1,3})?)";

/// Whether a match, at this place in this text, is what it looks like.
type Check = fn(&str, Range<usize>) -> bool;

static SHAPES: LazyLock<[(Sort, Regex, Check); 10]> = LazyLock::new(|| {
    let shapes: [(Sort, &str, Check); 10] = [
        (Sort::Secret, TOKENS, |text, at| is_not_a_word(&text[at])),
        (Sort::Secret, PRIVATE_KEY, |_, _| true),
        (Sort::Secret, IN_URL, |_, _| true),
        (Sort::Secret, ASSIGNED, |_, _| true),
        (Sort::Secret, ANNOUNCED, |text, at| is_not_a_word(&text[at])),
        (Sort::Email, EMAIL, is_email),
        (Sort::Card, CARD, |text, at| stands_alone(text, &at) && is_card(&text[at])),
        (Sort::Phone, PHONE, is_whole_number),
        (Sort::Ssn, SSN, is_whole_number),
        (Sort::Iban, IBAN, |text, at| stands_alone(text, &at) && is_iban(&text[at])),
    ];
    shapes.map(|(sort, source, check)| (sort, Regex::new(source).expect("a built-in pattern is valid"), check))
});

pub(super) fn find(text: &str) -> Vec<Span> {
    /// No shape is a lone word shorter than this, and nearly every key of an object is.
    const SHORTEST_TOKEN: usize = 22;
    let mut spans = Vec::new();
    if text.len() < SHORTEST_TOKEN && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') {
        return spans;
    }
    // Most text has none, and asking for captures allocates.
    for (sort, shape, check) in SHAPES.iter().filter(|(_, shape, _)| shape.is_match(text)) {
        let mut from = 0;
        while let Some(found) = shape.captures_at(text, from) {
            let whole = found.get_match();
            let at = found.iter().skip(1).flatten().next().unwrap_or(whole).range();
            let holds = check(text, at.clone());
            // The number before a card's may have been taken for its first group.
            from = if !holds && *sort == Sort::Card { whole.start() + 1 } else { whole.end() };
            spans.extend(holds.then_some((at, *sort)));
        }
    }
    spans
}

/// Whether this is more than a piece of a longer word, or of a decimal fraction.
pub(super) fn stands_alone(text: &str, at: &Range<usize>) -> bool {
    let (before, after) = (&text.as_bytes()[..at.start], &text.as_bytes()[at.end..]);
    let starts = match before {
        // An escaped line break, or an escape in a URL.
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] => true,
        [.., b'0'..=b'9', b'.'] => false,
        _ => !before.last().is_some_and(u8::is_ascii_alphanumeric),
    };
    starts && !matches!(after, [b'.', b'0'..=b'9', ..]) && !after.first().is_some_and(u8::is_ascii_alphanumeric)
}

/// Not the middle or the end of something like `PO-415-555-0132`.
fn is_whole_number(text: &str, at: Range<usize>) -> bool {
    let follows_a_hyphen = text[..at.start].ends_with('-') && !text[at.clone()].starts_with('+');
    stands_alone(text, &at) && !follows_a_hyphen && !text[at.end..].starts_with('-')
}

fn is_not_a_word(text: &str) -> bool {
    text.bytes().skip(1).any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
}

/// Not a repository's address, an image such as `logo@2x.png`, or the password and host of a URL.
fn is_email(text: &str, at: Range<usize>) -> bool {
    let is_user = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let is_in_url =
        text[..at.start].strip_suffix(':').is_some_and(|user| user.trim_end_matches(is_user).ends_with("://"));
    let address = &text[at];
    !(is_in_url || address.starts_with("git@") || address.contains("@2x.") || address.contains("@3x."))
}

/// It starts as some network's numbers of its length do, and passes the Luhn check.
fn is_card(text: &str) -> bool {
    let digits: Vec<u32> = text.chars().filter_map(|c| c.to_digit(10)).collect();
    let is_issued = matches!(
        (digits.len(), digits.as_slice()),
        (16, [2, 2..=7, ..] | [3, 5, ..] | [4, ..] | [5, 0..=8, ..] | [6, ..])
            | (15, [3, 4 | 7, ..])
            | (14, [3, 0 | 6 | 8, ..])
    );
    let weigh = |(place, digit): (usize, &u32)| if place % 2 == 0 { *digit } else { digit * 2 % 10 + digit * 2 / 10 };
    is_issued && digits.iter().rev().enumerate().map(weigh).sum::<u32>() % 10 == 0
}

/// ISO 13616: with its first four characters moved to its end, and letters as 10 to 35, it leaves 1 when divided by 97.
fn is_iban(text: &str) -> bool {
    let values = text.chars().skip(4).chain(text.chars().take(4)).filter_map(|c| c.to_digit(36));
    values.fold(0, |rest, value| (rest * if value < 10 { 10 } else { 100 } + value) % 97) == 1
}
