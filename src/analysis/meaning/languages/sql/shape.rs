//! Parses each shape of statement once. A shape is the text with a numbered slot for each literal and parameter.

use std::fmt::Write;
use std::sync::Arc;

use serde_json::Value;
use sqlparser::dialect::{Dialect, GenericDialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::Plans;
use super::plan::Statement;

/// A longer text is not understood.
const MAX_BYTES: usize = 256 << 10;
/// Each operator can make the tree a level deeper, and a tree is dropped by recursion.
const MAX_OPERATORS: usize = 512;

/// What each slot holds, if that is known.
type Slots = Vec<Option<Value>>;

/// The values that a call binds to its statement.
#[derive(Clone, Copy)]
pub(super) struct Parameters<'a> {
    values: &'a Value,
    /// How many were taken by position.
    taken: usize,
}

impl<'a> Parameters<'a> {
    pub(super) fn new(values: &'a Value) -> Self {
        Self { values, taken: 0 }
    }

    /// The value of `?`, `$2`, `:name` or `@name`, given without its sign.
    fn get(&mut self, name: &str) -> Option<Value> {
        self.taken += 1;
        let position = name.trim_start_matches(['p', 'P']).parse().unwrap_or(self.taken);
        let is_it = |key: &str| key.trim_start_matches([':', '@', '$']) == name;
        let by_name = match self.values {
            Value::Object(values) => values.iter().find(|(key, _)| is_it(key)).map(|(_, value)| value),
            values => values.as_array()?.iter().find(|it| it["name"].as_str().is_some_and(is_it)),
        };
        let value = by_name.or_else(|| self.values.get(position.checked_sub(1)?))?;
        Some(value.get("value").unwrap_or(value).clone())
    }
}

/// The statements in `text` and what their slots hold, in the first dialect that can read it.
pub(super) fn parse(text: &str, parameters: Parameters, plans: &Plans) -> Option<(Arc<[Statement]>, Slots)> {
    let dialects: [&dyn Dialect; 5] =
        [&GenericDialect, &PostgreSqlDialect {}, &MySqlDialect {}, &MsSqlDialect {}, &SQLiteDialect {}];
    dialects.into_iter().enumerate().filter(|_| text.len() <= MAX_BYTES).find_map(|(number, dialect)| {
        let (tokens, values) = with_slots(Tokenizer::new(dialect, text).tokenize().ok()?, parameters);
        let shape = tokens.iter().fold(number.to_string(), |mut shape, token| {
            write!(shape, " {token}").expect("a string takes any text");
            shape
        });
        let statements = plans.get_or_make(&shape, || {
            let is_operator = |token: &&Token| {
                !matches!(
                    token,
                    Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma | Token::LParen | Token::RParen
                )
            };
            let parser = (tokens.iter().filter(is_operator).count() <= MAX_OPERATORS)
                .then(|| Parser::new(dialect).with_recursion_limit(16))?;
            Some(parser.with_tokens(tokens).parse_statements().ok()?.iter().map(Statement::of).collect())
        })?;
        Some((statements, values))
    })
}

/// Each slot keeps the sort of token that it stands for, since the grammar asks for one or the other.
fn with_slots(mut tokens: Vec<Token>, mut parameters: Parameters) -> (Vec<Token>, Slots) {
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let (mut shaped, mut values, mut rest) = (Vec::<Token>::with_capacity(tokens.len()), Vec::new(), &tokens[..]);
    while let [first, after @ ..] = rest {
        let (value, after) = match (first, after) {
            (Token::Number(digits, _), _) => {
                (Some(digits.parse().map_or_else(|_| digits.as_str().into(), Value::Number)), after)
            }
            (
                Token::SingleQuotedString(text)
                | Token::DoubleQuotedString(text)
                | Token::NationalStringLiteral(text)
                | Token::EscapedStringLiteral(text),
                _,
            ) => (Some(text.as_str().into()), after),
            // MySQL and SQLite take it for a text. Whoever quotes a column's name would have quoted the one before it too.
            (Token::Word(text), _)
                if text.quote_style == Some('"')
                    && after.first() != Some(&Token::Period)
                    && matches!(&shaped[..], [.., Token::Word(column), Token::Eq] if column.quote_style != Some('"') && column.value != text.value) =>
            {
                (Some(text.value.as_str().into()), after)
            }
            (Token::Placeholder(name), _) => (parameters.get(name.trim_start_matches(['?', '$', ':', '@'])), after),
            (Token::Question, _) => (parameters.get(""), after),
            (Token::Word(name), _) if name.value.starts_with('@') && !name.value.starts_with("@@") => {
                (parameters.get(&name.value[1..]), after)
            }
            (Token::Colon | Token::AtSign, [Token::Word(name), after @ ..]) => (parameters.get(&name.value), after),
            (Token::Mod, [Token::Word(format), after @ ..]) if format.value == "s" => (parameters.get(""), after),
            (Token::Mod, [Token::LParen, Token::Word(name), Token::RParen, Token::Word(_), after @ ..]) => {
                (parameters.get(&name.value), after)
            }
            _ => {
                shaped.push(first.clone());
                rest = after;
                continue;
            }
        };
        let slot = values.len().to_string();
        let is_text = value.as_ref().is_some_and(Value::is_string) && !matches!(first, Token::Number(..));
        shaped.push(if is_text { Token::SingleQuotedString(slot) } else { Token::Number(slot, false) });
        values.push(value);
        rest = after;
    }
    (shaped, values)
}
