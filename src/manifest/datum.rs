//! A value read or written, in a form that can be compared: `"95"` equals `95`.

use std::fmt;
use std::ops::{Add, Neg, Sub};

use serde_json::{Number, Value};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Datum {
    Null,
    Number(Decimal),
    Text(Box<str>),
    /// A flag, a list or an object, as JSON with sorted keys.
    Json(Box<str>),
}

impl Datum {
    pub(crate) fn number(&self) -> Option<Decimal> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }
}

impl From<&Value> for Datum {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Number(number) => {
                Decimal::new(number).map_or_else(|| Self::Json(number.to_string().into()), Self::Number)
            }
            Value::String(text) => match text.as_str() {
                "true" | "True" => Self::from(&Value::Bool(true)),
                "false" | "False" => Self::from(&Value::Bool(false)),
                _ => Decimal::parse(text).map_or_else(|| Self::Text(text.as_str().into()), Self::Number),
            },
            structure => {
                let mut sorted = structure.clone();
                sorted.sort_all_objects();
                Self::Json(sorted.to_string().into())
            }
        }
    }
}

impl fmt::Display for Datum {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => formatter.write_str("null"),
            Self::Number(number) => number.fmt(formatter),
            Self::Text(text) | Self::Json(text) => formatter.write_str(text),
        }
    }
}

/// A number in billionths, so that sums of money come out exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Decimal(i128);

impl Decimal {
    pub(crate) const ZERO: Self = Self(0);
    const ONE: i128 = 1_000_000_000;

    /// `None` for a number too large or too fine to hold.
    fn new(number: &Number) -> Option<Self> {
        if let Some(integer) = number.as_i128() {
            return Some(Self(integer * Self::ONE));
        }
        // The shortest digits that give this float are the ones that were written.
        let float = number.as_f64().filter(|float| float.abs() < 1e15 && (*float == 0.0 || float.abs() >= 1e-6))?;
        let digits = float.abs().to_string();
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        let tenths_of_billionths: i128 = format!("{whole}{fraction:0<10.10}").parse().ok()?;
        Some(Self((tenths_of_billionths + 5) / 10 * if float < 0.0 { -1 } else { 1 }))
    }

    /// Only plain decimals: `007` and `12e3` are more likely names than numbers.
    fn parse(text: &str) -> Option<Self> {
        let is_plain = text.len() <= 20 && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
        Self::new(&is_plain.then(|| text.parse().ok())??)
    }

    /// With its sign, as in `+3` or `-3`.
    pub(crate) fn signed(self) -> String {
        format!("{}{self}", if self.0 < 0 { "" } else { "+" })
    }
}

impl Add for Decimal {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Neg for Decimal {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.saturating_neg())
    }
}

impl Sub for Decimal {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::iter::Sum for Decimal {
    fn sum<I: Iterator<Item = Self>>(numbers: I) -> Self {
        numbers.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let digits = format!("{}.{:09}", (self.0 / Self::ONE).abs(), (self.0 % Self::ONE).abs());
        write!(formatter, "{sign}{}", digits.trim_end_matches('0').trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn datum(value: Value) -> Datum {
        Datum::from(&value)
    }

    #[test]
    fn spellings_of_one_value_are_equal() {
        assert_eq!(datum(json!("95")), datum(json!(95.0)));
        assert_eq!(datum(json!("True")), datum(json!(true)));
        assert_eq!(datum(json!({"a": 1, "b": 2})), datum(json!({"b": 2, "a": 1})));
        assert_ne!(datum(json!("007")), datum(json!(7)));
        assert_ne!(datum(json!(9_007_199_254_740_993_u64)), datum(json!(9_007_199_254_740_992_u64)));
    }

    #[test]
    fn sums_are_exact() {
        let number = |value| datum(value).number().unwrap();
        assert_eq!(number(json!(0.1)) + number(json!(0.2)), number(json!(0.1 + 0.2)));
        assert_eq!((number(json!(123_456_789.01)) - number(json!(123_456_789.26))).to_string(), "-0.25");
        assert_eq!(number(json!(100)).to_string(), "100");
        assert_eq!(Decimal::ZERO.to_string(), "0");
    }
}
