//! Names that say a value is private, in any spelling: `apiKey`, `api_key` and `X-Api-Key` are one.

use std::sync::LazyLock;

use regex::Regex;

use super::Category;
use crate::analysis::meaning::words;

/// Every private name has one of these in it. Most names have none, and need not be split into words.
pub(super) const STEMS: &str = "pass|pw|jwt|bearer|secret|token|key|auth|cookie|credential|pin|otp|cv[vc]|code|card|phone|mobile\
                                |msisdn|iban|bank|ssn|social|national|tax|licen[cs]e|birth\
                                |street|address|(?:first|last|full|given|family|middle|maiden|sur|customer|patient|holder)[_-]?name";

/// Patterns for the end of a name in snake case, each of which starts at a word unless it starts with `.*`.
const ENDINGS: [(Category, &str); 7] = [
    (
        Category::Secret,
        ".*(pass_?word|passwd|pass_?phrase|passcode|secret|authorization|cookie|credential|token)s?
         | pwd? | pass | (require|store|key)pass | jwt | bearer | cvv | cvc | security_?code
         | ^(pin|otp|auth) | (basic|proxy|http)_?auth | (pin|otp)_code
         | .*(api|access|secret|private|signing|encryption|master|subscription)_?keys?
         | (app|application|auth|admin|client|consumer|deploy|hmac|jwt|licen[cs]e|ssh|webhook)_?keys?",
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
    (
        Category::Contact,
        "(first|last|full|given|family|middle|maiden|sur|customer|patient|(card|account)_?holder)_?name
         | (street|postal|home|billing|shipping|mailing|delivery)_?address | address_?line | street",
    ),
];

/// What may follow those endings and leave the meaning as it is: `password_confirmation`, `secret_b64`, `cvv2`.
const SUFFIXES: &str =
    "(_?[0-9]|_?(confirm|confirmation|again|repeat|new|old|value|string|hash|raw|plain|b64|base64|hex|base|header))*";

/// Tokens that mark a place or count words, and passes that are tickets or rounds. They open nothing.
const PUBLIC_NAMES: &str = "(^|_)(page|next|prev|previous|start|continuation|pagination|paging|cursor|sync|resume|delta\
                            |idempotency|request|version|change|concurrency|fencing|lock|lease|task\
                            |max|min|num|per|total|input|output|prompt|completion|cached|reasoning|stop|eos|bos)\
                            _?tokens?$|^tokens$\
                            |(^|_)(boarding|day|season|bus|rail|ski|parking|guest|visitor|first|second|last|tests?)_pass$";

/// Keys that find a record.
const LOOKUP_KEYS: &str = "(^|_)(PRIMARY|FOREIGN|SORT|PARTITION|HASH|RANGE|ROW|CACHE|REDIS|OBJECT|S3|FILE|IDEMPOTENCY\
                           |PUBLIC|PROJECT|ISSUE|LOCK|DEDUP)_KEY$";

/// Records whose keys are ids. Some have a secret one too, as a shop's order does, and that is longer.
const RECORD_KEYS: &str =
    "(^|_)(ORDER|CUSTOMER|USER|ITEM|PRODUCT|RECORD|INVOICE|TICKET|DOCUMENT|ENTITY|GROUP|SHARD|JOB)_KEY$";

/// No key that a machine made is shorter.
pub(super) const SHORTEST_KEY: usize = 16;

/// The last words of the fields that say whose a credential is, or of what sort.
const DESCRIPTIVE: &str = "id ids user username login name email account tenant org role roles scope scopes type kind \
                           method scheme provider region domain host path expires expiry at in count total";

/// Whether a text, or any JSON that is encoded in it, could have a private name. It is quicker than parsing.
pub(super) fn may_be_in(text: &str) -> bool {
    // An ASCII letter can be written as an escape, though no encoder does so. A quoted dash may start an option.
    static STEM: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r#"(?i-u){STEMS}|\\u00[4-7]|["']-[a-z-]"#)));
    STEM.is_match(text)
}

pub(super) fn category_of(name: &str) -> Option<Category> {
    static IS_PUBLIC: LazyLock<Regex> = LazyLock::new(|| pattern(PUBLIC_NAMES));
    static PRIVATE: LazyLock<[(Category, Regex); 7]> =
        LazyLock::new(|| ENDINGS.map(|(category, ending)| (category, pattern(&format!("(^|_)({ending}){SUFFIXES}$")))));

    if !may_be_in(name) {
        return None;
    }
    let name = words(name).join("_");
    let (category, _) = PRIVATE.iter().find(|(_, ending)| ending.is_match(&name))?;
    (!IS_PUBLIC.is_match(&name)).then_some(*category)
}

/// As in `STRIPE_KEY`. Such a name is a secret's in the environment, and may be a column's elsewhere.
pub(super) fn is_key_variable(name: &str) -> bool {
    static IS_LOOKUP: LazyLock<Regex> = LazyLock::new(|| pattern(LOOKUP_KEYS));
    name.ends_with("_KEY") && !IS_LOOKUP.is_match(name)
}

/// Whether a field inside a credential, such as `account_id` in `auth`, only describes it.
pub(super) fn is_descriptive(name: &str) -> bool {
    let words = words(name);
    let opens_something = words.iter().any(|word| word.starts_with("sess") || word == "secret");
    !opens_something && words.last().is_some_and(|last| DESCRIPTIVE.split(' ').any(|word| word == last))
}

/// Whether this text, under a name of that sort, is what the name suggests.
pub(super) fn fits(name: &str, category: Category, text: &str) -> bool {
    if category == Category::Secret {
        let is_working_directory = name.eq_ignore_ascii_case("pwd") && text.starts_with('/');
        return !is_working_directory && !is_count(name, text) && !is_a_records_key(name, text);
    }
    if category == Category::Contact {
        // A repository's `full_name` is `owner/name`.
        return text.contains(char::is_alphabetic) && (text.contains(' ') || !text.contains('/'));
    }
    // A `phone` may be a product, and a `mobile` a setting.
    text.bytes().filter(u8::is_ascii_digit).count() >= 4
}

/// As in `ORDER_KEY=1042`.
fn is_a_records_key(name: &str, text: &str) -> bool {
    static IS_RECORD: LazyLock<Regex> = LazyLock::new(|| pattern(RECORD_KEYS));
    text.len() < SHORTEST_KEY && IS_RECORD.is_match(name)
}

/// As in `remaining_tokens: 150000` and `pass=12`.
fn is_count(name: &str, text: &str) -> bool {
    const SHORTEST_NUMERIC_SECRET: usize = 4;
    if !text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte)) {
        return false;
    }
    let name = name.to_ascii_lowercase();
    let ends_with = |nouns: &[&str]| nouns.iter().any(|noun| name.ends_with(noun));
    ends_with(&["tokens", "cookies"])
        || text.len() < SHORTEST_NUMERIC_SECRET
            && ends_with(&["token", "cookie", "pass", "keys", "secrets", "credentials"])
}

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?x){source}")).expect("a built-in pattern is valid")
}
