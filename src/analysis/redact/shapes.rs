//! Values that are private by their shape, wherever they stand.

use std::ops::Range;
use std::sync::LazyLock;

use redact_secret::{BuiltInRegistry, DefaultPolicy};
use regex::Regex;

use super::{Category, Span, assignments, numbers};

/// Prefixes that say "key" whoever issued it. The rule set knows each issuer's exact form, and so passes over a key
/// that is cut, or of a form that is newer than it is.
const KEY_PREFIXES: &str = r"(?x-u) (?: \b | \\[nrt] | _ ) (
      (?: sk- | [sr]k_(?:live|test)_ | whsec_ | gh[pousr]_ | github_pat_ | glpat- | xox[a-z]- | AKIA | ASIA | AIza | eyJ )
      [\w-]{16,} (?: \.[\w-]{8,} ){0,2} )";

/// A key that was cut off before its last line is still most of a key.
const PRIVATE_KEY: &str = r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|\z)";

/// A URL's `key` may as well name a record, so its value must look made by a machine.
const KEY_IN_QUERY: &str = r"[?&](?i:key|appid|code)=([\w.~%+-]{16,})";

/// URLs that let anybody post who has them.
const WEBHOOK_PATH: &str = r"(?x)
    (?: hooks\.slack(?:-gov)?\.com/(?:services|workflows|triggers) | discord(?:app)?\.com/api/webhooks
      | hooks\.zapier\.com/hooks/catch | webhook\.office\.com/webhookb2 ) / ([\w@/-]+)";

const SHORTEST_CREDENTIAL: usize = 20;

const EMAIL: &str = r"[\w.%+-]+(?:@|%40)(?:[\w-]+\.)+[A-Za-z]{2,}";

/// Whether a match, at this place in this text, is what it looks like.
type Check = fn(&str, Range<usize>) -> bool;

static SHAPES: LazyLock<[(Category, Regex, Check); 5]> = LazyLock::new(|| {
    let shapes: [(Category, &str, Check); 5] = [
        (Category::Secret, KEY_PREFIXES, |text, at| is_key(&text[at])),
        (Category::Secret, KEY_IN_QUERY, |text, at| is_generated(&text[at])),
        (Category::Secret, WEBHOOK_PATH, |_, _| true),
        (Category::Secret, PRIVATE_KEY, |_, _| true),
        (Category::Email, EMAIL, is_email),
    ];
    shapes.map(|(category, source, check)| (category, Regex::new(source).expect("a built-in pattern is valid"), check))
});

pub(super) fn find(text: &str) -> Vec<Span> {
    if is_plain_id(text) {
        return Vec::new();
    }
    let mut spans = [credentials(text), assignments::find(text), numbers::find(text)].concat();
    // Most text has none, and asking for captures allocates.
    for (category, shape, check) in SHAPES.iter().filter(|(_, shape, _)| shape.is_match(text)) {
        for found in shape.captures_iter(text) {
            let at = found.get(1).unwrap_or(found.get_match()).range();
            spans.extend(check(text, at.clone()).then_some((at, *category)));
        }
    }
    spans
}

/// Nearly every key of an object and every id of a trace or a session is a short word or hexadecimal. No shape is.
fn is_plain_id(text: &str) -> bool {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        let (word, trace_id) = (r"[a-z][a-z_]{0,15}", r"[0-9a-f]{32}");
        let uuid = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
        Regex::new(&format!(r"\A(?:{word}|{trace_id}|{uuid})\z")).expect("a built-in pattern is valid")
    });
    PLAIN.is_match(text)
}

/// The keys and tokens of about a hundred issuers, by a maintained rule set.
fn credentials(text: &str) -> Vec<Span> {
    static RULES: LazyLock<BuiltInRegistry> =
        LazyLock::new(|| BuiltInRegistry::with_built_in().expect("the built-in rules are valid"));
    // No issuer's key is shorter, and the scan costs more than all other shapes together.
    if text.split(|c: char| c.is_whitespace() || c == '"').all(|word| word.len() < SHORTEST_CREDENTIAL) {
        return Vec::new();
    }
    match RULES.scan(text, &DefaultPolicy) {
        Ok(found) => found.iter().map(|it| (it.range().start()..it.range().end(), Category::Secret)).collect(),
        // Past the scanner's limits of 64 MiB and 50,000 secrets, all of the text is hidden.
        Err(_) => vec![(0..text.len(), Category::Secret)],
    }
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

/// A record's name may start as a key does, and goes on in words and numbers: `ASIA-PACIFIC-01`, `sk-shirt-blue-2024`.
fn is_key(text: &str) -> bool {
    if ["sk-", "ASIA", "AKIA"].iter().any(|prefix| text.starts_with(prefix)) {
        return is_generated(text);
    }
    text.bytes().skip(1).any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
}

/// Whether some part of it is no word and no number.
fn is_generated(text: &str) -> bool {
    const LONGER_THAN_A_WORD: usize = 16;
    text.split(['-', '_', '.']).any(|piece| {
        let has = |class: fn(&u8) -> bool| piece.as_bytes().iter().any(class);
        let (digit, upper, lower) = (has(u8::is_ascii_digit), has(u8::is_ascii_uppercase), has(u8::is_ascii_lowercase));
        digit && upper && lower || piece.len() >= LONGER_THAN_A_WORD && (digit || upper)
    })
}

/// Not a repository's address, an image such as `logo@2x.png`, or the password and host of a URL.
fn is_email(text: &str, at: Range<usize>) -> bool {
    let is_user = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let is_in_url =
        text[..at.start].strip_suffix(':').is_some_and(|user| user.trim_end_matches(is_user).ends_with("://"));
    let address = &text[at];
    !(is_in_url || address.starts_with("git@") || address.contains("@2x.") || address.contains("@3x."))
}
