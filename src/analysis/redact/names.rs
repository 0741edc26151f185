//! Names that say a value is private, in any spelling: `apiKey`, `api_key` and `X-Api-Key` are one.

use std::sync::LazyLock;

use regex::Regex;

use super::Category;
use crate::analysis::meaning::words;

/// Every private name has one of these in it. Most names have none, and need not be split into words.
pub(super) const STEMS: &str = "pass|pwd|secret|token|key|auth|cookie|credential|pin|otp|cv[vc]|code|card|phone|mobile\
                                |msisdn|iban|bank|ssn|social|national|tax|licen[cs]e|birth";

/// Patterns for the end of a name in snake case, each of which starts at a word unless it starts with `.*`.
const ENDINGS: [(Category, &str); 6] = [
    (
        Category::Secret,
        ".*(pass_?word|passwd|pass_?phrase|passcode|secret|authorization|cookie|credential|token)s?
         | pwd | db_pass | cvv | cvc | security_?code | ^(pin|otp|auth) | (pin|otp)_code
         | .*(api|access|secret|private|signing|encryption|master|subscription)_?keys?",
    ),
    (Category::Card, ".*card_?(number|num|no)s? | credit_?card"),
    (Category::Phone, "(.*phone|mobile)(_?(number|num|no))?s? | msisdn"),
    (Category::Iban, ".*ibans?"),
    (Category::Ssn, ".*ssns? | social_?security_?(number|no)"),
    (
        Category::Personal,
        "(passport|bank_?account|drivers?_?licen[cs]e|national_?insurance)(_?(number|no))?
         | (national|tax)_?id(_?number)? | date_?of_?birth | birth_?date",
    ),
];

/// What may follow those endings and leave the meaning as it is: `password_confirmation`, `secret_b64`, `cvv2`.
const SUFFIXES: &str =
    "(_?[0-9]|_?(confirm|confirmation|again|repeat|new|old|value|string|hash|raw|plain|b64|base64|hex))*";

/// Tokens that mark a place or count words, and open nothing.
const PUBLIC_TOKENS: &str = "(^|_)(page|next|prev|previous|start|continuation|pagination|paging|cursor|sync|resume|delta\
                             |idempotency|client|request|version|change|concurrency|fencing|lock|lease|task\
                             |max|min|num|per|total|input|output|prompt|completion|cached|reasoning|stop|eos|bos)\
                             _?tokens?$|^tokens$";

/// Whether a text, or any JSON that is encoded in it, could have a private name. It is quicker than parsing.
pub(super) fn may_be_in(text: &str) -> bool {
    // An ASCII letter can be written as an escape, though no encoder does so.
    static STEM: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"(?i-u){STEMS}|\\u00[4-7]")));
    STEM.is_match(text)
}

pub(super) fn category_of(name: &str) -> Option<Category> {
    static IS_PUBLIC: LazyLock<Regex> = LazyLock::new(|| pattern(PUBLIC_TOKENS));
    static PRIVATE: LazyLock<[(Category, Regex); 6]> =
        LazyLock::new(|| ENDINGS.map(|(category, ending)| (category, pattern(&format!("(^|_)({ending}){SUFFIXES}$")))));

    if !may_be_in(name) {
        return None;
    }
    let name = words(name).join("_");
    let (category, _) = PRIVATE.iter().find(|(_, ending)| ending.is_match(&name))?;
    (!IS_PUBLIC.is_match(&name)).then_some(*category)
}

/// Whether this text, under a name of that sort, is what the name suggests.
pub(super) fn fits(name: &str, category: Category, text: &str) -> bool {
    if category == Category::Secret {
        let is_working_directory = name.eq_ignore_ascii_case("pwd") && text.starts_with('/');
        return !is_working_directory;
    }
    // A `phone` may be a product, and a `mobile` a setting.
    text.bytes().filter(u8::is_ascii_digit).count() >= 4
}

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?x){source}")).expect("a built-in pattern is valid")
}
