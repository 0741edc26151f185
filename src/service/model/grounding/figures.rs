//! The numbers that evidence bears out: those in it, and the sum or difference of two of them.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::pattern;

/// A word, which may be an id with digits in it, or else a number with what is attached to it and its unit of time.
static WORD_OR_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"[a-z_][a-z0-9_-]*",
        r"|(?<number>[0-9]+(?:,[0-9]{3}\b)*(?:\.[0-9]+)?)",
        r"(?:[ -]?(?<unit>ms|millisecond|s|sec|second|min|minute|h|hour)s?\b|(?<suffix>[a-z0-9_]*))",
    ))
});

static DIGITS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b[0-9]+\b"));

/// A figure in words, which no sum can be checked against.
static MAGNITUDE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(dozen|hundred|thousand|million|billion)s?\b"));

/// Any account of a race may count to two, and its remedy may name the HTTP statuses of a conflict.
const ALWAYS_ALLOWED: [f64; 6] = [0.0, 1.0, 2.0, 409.0, 412.0, 428.0];

const SECONDS_A_DAY: f64 = 86_400.0;

/// All texts are in lower case. Signs are ignored, since prose says "fell by 5" of -5.
#[derive(Default)]
pub(super) struct Figures {
    /// Values, which may be added and subtracted.
    amounts: Vec<f64>,
    /// Lengths of lists, and parts of ids and dates, which may only be repeated.
    labels: Vec<f64>,
    magnitudes: Vec<String>,
}

impl Figures {
    /// Learns the values in a text that has no dates or times left in it.
    pub fn learn_amounts(&mut self, text: &str) {
        self.amounts.extend(numbers(text).map(|(value, _)| value));
        self.magnitudes.extend(MAGNITUDE.captures_iter(text).map(|word| word[1].to_owned()));
    }

    /// Learns the 42 of `SKU-42`, and the day and year of a date.
    pub fn learn_labels(&mut self, text: &str) {
        self.labels.extend(DIGITS.find_iter(text).filter_map(|digits| digits.as_str().parse::<f64>().ok()));
    }

    pub fn learn_count(&mut self, count: usize) {
        self.labels.push(count as f64);
    }

    /// The figures in `prose` that have no grounds. A duration may also be the time between two of `seconds_of_day`.
    pub fn unfounded(&self, prose: &str, seconds_of_day: &[f64]) -> Vec<String> {
        let mut amounts = self.amounts.clone();
        amounts.sort_by(f64::total_cmp);
        amounts.dedup();

        let mut unfounded = Vec::new();
        for (value, number) in numbers(prose) {
            let is_label = ALWAYS_ALLOWED.contains(&value) || self.labels.contains(&value);
            let is_duration = number.name("unit").is_some_and(|unit| is_gap(value, unit.as_str(), seconds_of_day));
            if !is_label && !is_duration && !follows_from(&amounts, value) {
                unfounded.push(number[0].to_owned());
            }
        }
        let magnitudes = MAGNITUDE.captures_iter(prose).map(|word| word[1].to_owned());
        unfounded.extend(magnitudes.filter(|word| !self.magnitudes.contains(word)));
        unfounded
    }
}

fn numbers(text: &str) -> impl Iterator<Item = (f64, Captures<'_>)> {
    WORD_OR_NUMBER.captures_iter(text).filter_map(|found| {
        let value: f64 = found.name("number")?.as_str().replace(',', "").parse().ok()?;
        let scale = match found.name("suffix").map_or("", |suffix| suffix.as_str()) {
            "k" => 1e3,
            "m" => 1e6,
            // The rest of an id such as `04f79921`.
            suffix if suffix.contains(|c: char| c.is_ascii_digit()) => return None,
            _ => 1.0,
        };
        Some((value * scale, found))
    })
}

/// Whether `value` is one of the `sorted` amounts, or the sum or difference of two.
fn follows_from(sorted: &[f64], value: f64) -> bool {
    // Decimals are not exact in binary, and the error grows with the number.
    let has = |wanted: f64| {
        let tolerance = 1e-9 + 4.0 * f64::EPSILON * wanted.abs().max(value);
        let place = sorted.partition_point(|amount| *amount < wanted - tolerance);
        sorted.get(place).is_some_and(|amount| *amount <= wanted + tolerance)
    };
    // Beside a huge number, such as an id made of digits, any small one is within the error.
    let is_exact_enough = |amount: &&f64| **amount < 1e12;
    has(value) || sorted.iter().filter(is_exact_enough).any(|amount| has(value - amount) || has(value + amount))
}

/// Whether two of the times are this far apart, give or take one `unit`.
fn is_gap(value: f64, unit: &str, seconds_of_day: &[f64]) -> bool {
    let unit = match unit {
        "ms" | "millisecond" => 0.001,
        "min" | "minute" => 60.0,
        "h" | "hour" => 3600.0,
        _ => 1.0,
    };
    let is_near = |from: &f64, to: &f64| ((to - from).rem_euclid(SECONDS_A_DAY) / unit - value).abs() < 1.0;
    seconds_of_day.iter().any(|from| seconds_of_day.iter().any(|to| is_near(from, to)))
}
