//! Card, phone, bank and identity numbers. Each test is strict, since ids, amounts and times must pass untouched.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use rlibphonenumber::phonenumber_matcher::{Leniency, PHONE_MATCHER_FACTORY};
use rlibphonenumber::{PHONE_NUMBER_UTIL, Region};

use super::shapes::stands_alone;
use super::{Category, Span};

/// In one piece or in the groups that are printed on cards. Unbroken runs of over 16 digits are ids and times.
const CARD: &str = r"[2-6][0-9]{3}(?:[0-9]{10,12}|(?:[ -][0-9]{4}){3}|[ -][0-9]{6}[ -][0-9]{4,5})";

const SSN: &str = r"[0-8][0-9]{2}-[0-9]{2}-[0-9]{4}";
const IBAN: &str = r"[A-Z]{2}[0-9]{2}(?:[ -]?[A-Z0-9]){11,30}";
const SHORTEST_IBAN: usize = 15;

/// In lower case, one id in a hundred passes the checksum, so the country and its length must be right too.
const LOWER_CASE_IBAN: &str = r"(?-u:\b)[A-Za-z][a-z][0-9]{2}(?:[ -]?[A-Za-z0-9]){11,30}";
const IBAN_LENGTHS: &str = "ad24 ae23 al28 at20 az28 ba20 be16 bg22 bh22 br29 by28 ch21 cr22 cy28 cz24 de22 dk18 do28 \
                            ee20 eg29 es24 fi18 fo18 fr27 gb22 ge22 gi23 gl18 gr27 gt28 hr21 hu28 ie22 il23 iq23 is26 \
                            it27 jo30 kw30 kz20 lb28 li21 lt20 lu20 lv21 mc27 md24 me22 mk19 mt31 mu30 nl18 no15 pk24 \
                            pl28 ps29 pt25 qa29 ro24 rs22 sa24 se24 si19 sk24 sm27 tn24 tr26 ua29 va22 xk20";

/// With a country code, or in North America's groups. Bare digits are likelier an id.
const PHONE: &str = r"(?x)
      \+[1-9] (?: [\ .()-]{0,2} [0-9] ){7,15}
    | (?: 1[\ .-]? )? (?: \([2-9][0-9]{2}\)\ ? | [2-9][0-9]{2}[\ .-] ) [0-9]{3}[\ .-][0-9]{4}";

/// Elsewhere a number is dialled with a 0, and only its grouping tells it from an id.
const NATIONAL_PHONE: &str = r"\(?0[1-9][0-9]{0,3}\)?(?: [0-9]{2,8}){1,4}";
const NATIONAL_REGIONS: [Region; 6] = [Region::GB, Region::DE, Region::FR, Region::NL, Region::IN, Region::AU];

/// As in an SSN. An IBAN has letters too, but never so many.
const FEWEST_DIGITS: usize = 9;

type IsValid = fn(&str) -> bool;

static NUMBERS: LazyLock<[(Category, Regex, IsValid); 6]> = LazyLock::new(|| {
    let numbers: [(Category, &str, IsValid); 6] = [
        (Category::Card, CARD, is_card),
        (Category::Ssn, SSN, |_| true),
        (Category::Iban, IBAN, is_iban),
        (Category::Iban, LOWER_CASE_IBAN, |text| is_iban(text) && has_its_countrys_length(text)),
        (Category::Phone, PHONE, is_phone),
        (Category::Phone, NATIONAL_PHONE, is_national_phone),
    ];
    numbers.map(|(category, source, is_valid)| {
        (category, Regex::new(source).expect("a built-in pattern is valid"), is_valid)
    })
});

pub(super) fn find(text: &str) -> Vec<Span> {
    let mut spans = Vec::new();
    if text.bytes().filter(u8::is_ascii_digit).nth(FEWEST_DIGITS - 1).is_none() {
        return spans;
    }
    for (category, candidates, is_valid) in &*NUMBERS {
        let mut from = 0;
        while let Some(candidate) = candidates.find_at(text, from) {
            let found = longest_valid(text, candidate.range(), *category, *is_valid);
            // A number before this one may have been taken for its first group.
            from = found.as_ref().map_or(candidate.start() + 1, |at| at.end);
            spans.extend(found.map(|at| (at, *category)));
        }
    }
    spans
}

/// A candidate may have run on into the next word, as an IBAN does into its BIC.
fn longest_valid(text: &str, candidate: Range<usize>, category: Category, is_valid: IsValid) -> Option<Range<usize>> {
    let Range { start, end } = candidate;
    let spaces = text[start..end].rmatch_indices(' ').map(|(offset, _)| start + offset);
    let mut prefixes = std::iter::once(end).chain(spaces).map(|end| start..end);
    let has_checksum = matches!(category, Category::Card | Category::Iban);
    prefixes.find(|at| {
        stands_alone(text, at) && (has_checksum || !is_part_of_a_code(text, at)) && is_valid(&text[at.clone()])
    })
}

/// As in `PO-415-555-0132`.
fn is_part_of_a_code(text: &str, at: &Range<usize>) -> bool {
    let follows_a_hyphen = text[..at.start].ends_with('-') && !text[at.start..].starts_with('+');
    follows_a_hyphen || text[at.end..].starts_with('-')
}

fn is_phone(text: &str) -> bool {
    let is_amount = text.split(' ').next().is_some_and(|word| word.contains('.') && word.parse::<f64>().is_ok());
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    let is_possible = |number| PHONE_NUMBER_UTIL.is_possible_number(&number);
    digits >= 10 && !is_amount && PHONE_NUMBER_UTIL.parse(text, Some(Region::US)).is_ok_and(is_possible)
}

fn is_national_phone(text: &str) -> bool {
    let matcher = PHONE_MATCHER_FACTORY.matcher_builder(text).leniency(Leniency::ExactGrouping);
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    digits >= 10 && matcher.regions(NATIONAL_REGIONS).build().any(|found| found.end() - found.start == text.len())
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
    let values: Vec<u32> = text.chars().skip(4).chain(text.chars().take(4)).filter_map(|c| c.to_digit(36)).collect();
    let remainder = values.iter().fold(0, |rest, &value| (rest * if value < 10 { 10 } else { 100 } + value) % 97);
    values.len() >= SHORTEST_IBAN && remainder == 1
}

fn has_its_countrys_length(iban: &str) -> bool {
    let length = iban.bytes().filter(u8::is_ascii_alphanumeric).count();
    let entry = format!("{}{length}", iban[..2].to_ascii_lowercase());
    IBAN_LENGTHS.split(' ').any(|known| known == entry)
}
