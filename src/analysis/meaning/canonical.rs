//! A value read or written, in a form that can be compared: `"95"` equals `95`.

use std::fmt;

use rust_decimal::{Decimal, RoundingStrategy};
use serde_json::{Number, Value};

use crate::analysis::trace::{Name, parse_text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum CanonicalValue {
    Null,
    Number(Decimal),
    Text(Name),
    /// A flag, a list or an object, as JSON with sorted keys.
    Json(Name),
}

impl CanonicalValue {
    pub(crate) fn number(&self) -> Option<Decimal> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => parse_decimal(text),
            _ => None,
        }
    }

    /// As JSON. A text that holds a list or an object gives that.
    pub(crate) fn to_json(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Number(number) => number.normalize().to_string().parse().map_or(Value::Null, Value::Number),
            Self::Json(json) => serde_json::from_str(json).unwrap_or_default(),
            Self::Text(text) if text.contains('\n') => text.as_str().into(),
            Self::Text(text) => {
                parse_text(text).filter(|(_, cut)| !cut).map_or_else(|| text.as_str().into(), |it| it.0)
            }
        }
    }
}

impl From<&Value> for CanonicalValue {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Number(number) => {
                decimal(number).map_or_else(|| Self::Json(number.to_string().into()), Self::Number)
            }
            Value::String(text) => match text.as_str() {
                "true" | "True" => Self::from(&Value::Bool(true)),
                "false" | "False" => Self::from(&Value::Bool(false)),
                // The release 1.10 is not 1.1, though the price is. `number` still reads it as one.
                _ if text.ends_with('0') && text.len() <= 20 && text.contains('.') => Self::Text(text.as_str().into()),
                _ => parse_decimal(text).map_or_else(|| Self::Text(text.as_str().into()), Self::Number),
            },
            structure => {
                let mut sorted = structure.clone();
                sorted.sort_all_objects();
                Self::Json(sorted.to_string().into())
            }
        }
    }
}

impl fmt::Display for CanonicalValue {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => formatter.write_str("null"),
            Self::Number(number) => number.normalize().fmt(formatter),
            Self::Text(text) | Self::Json(text) => formatter.write_str(text),
        }
    }
}

/// To nine decimal places, so that sums of money come out exactly. `None` for a number too large or too fine for that.
fn decimal(number: &Number) -> Option<Decimal> {
    if let Some(integer) = number.as_i128() {
        return Decimal::try_from_i128_with_scale(integer, 0).ok();
    }
    // The shortest digits that give this float are the ones that were written.
    let float = number.as_f64().filter(|float| float.abs() < 1e15 && (*float == 0.0 || float.abs() >= 1e-6))?;
    let written: Decimal = float.to_string().parse().ok()?;
    Some(written.round_dp_with_strategy(9, RoundingStrategy::MidpointAwayFromZero).normalize())
}

/// Only plain decimals: `007` and `12e3` are more likely names than numbers.
fn parse_decimal(text: &str) -> Option<Decimal> {
    if !text.is_ascii() {
        return parse_decimal(&text.chars().map(narrowed).collect::<Option<String>>()?);
    }
    let is_plain = text.len() <= 20 && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    decimal(&is_plain.then(|| text.parse().ok())??)
}

/// A number's character in ASCII, as East Asian keyboards and word processors do not type it.
fn narrowed(character: char) -> Option<char> {
    match character {
        '０'..='９' => char::from_digit(u32::from(character) - u32::from('０'), 10),
        '－' | '−' | '-' => Some('-'),
        '．' | '.' => Some('.'),
        _ => character.is_ascii_digit().then_some(character),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn canonical(value: Value) -> CanonicalValue {
        CanonicalValue::from(&value)
    }

    #[test]
    fn spellings_of_one_value_are_equal() {
        assert_eq!(canonical(json!("95")), canonical(json!(95.0)));
        assert_eq!(
            ["－９５．５", "−95.5", "-９５.５"].map(|text| canonical(json!(text))),
            [-95.5; 3].map(|it| canonical(json!(it)))
        );
        assert_eq!(canonical(json!("９５個")).to_string(), "９５個");
        assert_eq!(canonical(json!("True")), canonical(json!(true)));
        assert_eq!(canonical(json!({"a": 1, "b": 2})), canonical(json!({"b": 2, "a": 1})));
        assert_ne!(canonical(json!("1.10")), canonical(json!("1.1")));
        assert_eq!(canonical(json!("1.10")).number(), canonical(json!(1.1)).number());
        assert_ne!(canonical(json!("007")), canonical(json!(7)));
        assert_ne!(canonical(json!(9_007_199_254_740_993_u64)), canonical(json!(9_007_199_254_740_992_u64)));
    }

    #[test]
    fn sums_are_exact() {
        let number = |value| canonical(value).number().unwrap();
        assert_eq!(number(json!(0.1)) + number(json!(0.2)), number(json!(0.1 + 0.2)));
        assert_eq!((number(json!(123_456_789.01)) - number(json!(123_456_789.26))).to_string(), "-0.25");
        assert_eq!(number(json!(100)).to_string(), "100");
        assert_eq!(CanonicalValue::Number(number(json!(0.5)) + number(json!(0.5))).to_string(), "1");
    }
}
