//! A parser for what is almost JSON: a Python repr, and either one cut short.

use serde_json::{Map, Number, Value};

/// The same as `serde_json` allows.
pub(in crate::analysis::trace) const MAX_DEPTH: usize = 128;

/// The value in `text`, and whether the text ended inside it.
///
/// A string or number that was cut is dropped: half an id would name another resource. The exception is a string
/// that holds an encoded structure, whose own leading keys can be saved in turn.
pub(super) fn parse(text: &str) -> Option<(Value, bool)> {
    let mut parser = Parser { rest: text, cut: false };
    let value = parser.value(0).ok()??;
    parser.rest.trim().is_empty().then_some((value, parser.cut))
}

struct Malformed;

/// `None` where the text ended before anything worth keeping.
type Parsed<T> = Result<Option<T>, Malformed>;

struct Parser<'a> {
    rest: &'a str,
    cut: bool,
}

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Parsed<Value> {
        if depth >= MAX_DEPTH {
            return Err(Malformed);
        }
        match self.peek() {
            None => Ok(None),
            Some('{') => self.object(depth).map(Some),
            Some('[') => self.list(']', depth).map(Some),
            Some('(') => self.list(')', depth).map(Some),
            Some('"' | '\'') => {
                let text = self.string();
                Ok((!self.cut || text.starts_with(['{', '['])).then_some(Value::String(text)))
            }
            Some(_) => self.word(),
        }
    }

    fn object(&mut self, depth: usize) -> Result<Value, Malformed> {
        let mut object = Map::new();
        self.items('}', |parser| {
            let Some(key) = parser.value(depth + 1)? else { return Ok(()) };
            if !parser.eat(':') {
                return if parser.cut { Ok(()) } else { Err(Malformed) };
            }
            if let Some(value) = parser.value(depth + 1)? {
                object.insert(key.as_str().map_or_else(|| key.to_string(), str::to_owned), value);
            }
            Ok(())
        })?;
        Ok(object.into())
    }

    fn list(&mut self, close: char, depth: usize) -> Result<Value, Malformed> {
        let mut list = Vec::new();
        self.items(close, |parser| parser.value(depth + 1).map(|item| list.extend(item)))?;
        Ok(list.into())
    }

    fn items(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.take();
        while !self.eat(close) && !self.cut {
            item(self)?;
            if !self.eat(',') && self.peek().is_some_and(|next| next != close) {
                return Err(Malformed);
            }
        }
        Ok(())
    }

    fn string(&mut self) -> String {
        let quote = self.take();
        let mut text = String::new();
        while let Some(character) = self.take().filter(|&character| Some(character) != quote) {
            text.extend(if character == '\\' { self.escape() } else { Some(character) });
        }
        text
    }

    fn escape(&mut self) -> Option<char> {
        let code = match self.take()? {
            'n' => return Some('\n'),
            'r' => return Some('\r'),
            't' => return Some('\t'),
            'b' => 8,
            'f' => 12,
            'x' => self.hex(2)?,
            'U' => self.hex(8)?,
            'u' => match self.hex(4)? {
                high @ 0xD800..0xDC00 if self.rest.starts_with("\\u") => {
                    self.rest = &self.rest[2..];
                    0x10000 + ((high - 0xD800) << 10) + (self.hex(4)? & 0x3FF)
                }
                code => code,
            },
            other => return Some(other),
        };
        Some(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    fn hex(&mut self, digits: usize) -> Option<u32> {
        let (digits, rest) = self.rest.split_at_checked(digits)?;
        let code = u32::from_str_radix(digits, 16).ok()?;
        self.rest = rest;
        Some(code)
    }

    /// A number, a constant, or a Python object such as `datetime.date(2026, 3, 2)`, which is kept as text.
    fn word(&mut self) -> Parsed<Value> {
        let start = self.rest;
        let mut depth = 0_usize;
        loop {
            match self.rest.chars().next() {
                None => {
                    self.cut = true;
                    let could_be_constant =
                        ["true", "false", "null", "True", "False", "None"].iter().any(|c| c.starts_with(start));
                    let is_number = start.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
                    let is_cut_mark = start.contains("...") || start.contains('…');
                    let is_cut = could_be_constant || is_number || is_cut_mark || depth > 0;
                    return if is_cut { Ok(None) } else { Err(Malformed) };
                }
                Some('"' | '\'') => drop(self.string()),
                Some(',' | ':' | ')' | ']' | '}') if depth == 0 => break,
                Some(character) => {
                    self.take();
                    depth += usize::from(matches!(character, '(' | '[' | '{' | '<'));
                    depth = depth.saturating_sub(usize::from(matches!(character, ')' | ']' | '}' | '>')));
                }
            }
        }
        match start[..start.len() - self.rest.len()].trim() {
            "true" | "True" => Ok(Some(true.into())),
            "false" | "False" => Ok(Some(false.into())),
            "null" | "None" | "NaN" | "nan" => Ok(Some(Value::Null)),
            object if object.ends_with([')', '>', '\'']) => Ok(Some(object.into())),
            digits => number(digits).map(Some).ok_or(Malformed),
        }
    }

    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        self.cut |= self.rest.is_empty();
        self.rest.chars().next()
    }

    fn eat(&mut self, expected: char) -> bool {
        self.peek() == Some(expected) && self.take().is_some()
    }

    fn take(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let next = characters.next();
        self.rest = characters.as_str();
        self.cut |= next.is_none();
        next
    }
}

/// A number that neither 64 bits nor a float can hold stays text.
fn number(text: &str) -> Option<Value> {
    let is_integer = !text.contains(['.', 'e', 'E']);
    match text.parse::<Number>() {
        Ok(number) if !(is_integer && number.is_f64()) => Some(number.into()),
        _ => text.parse::<f64>().is_ok().then(|| text.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_a_python_repr() {
        let repr =
            r#"{'id': 'it\'s', "q": "a'b\n", 'ok': True, 'no': None, 'at': datetime.date(2026, 3, 2), 1: (2, -3.5)}"#;
        let expected = json!({"id": "it's", "q": "a'b\n", "ok": true, "no": null, "at": "datetime.date(2026, 3, 2)", "1": [2, -3.5]});
        assert_eq!(parse(repr), Some((expected, false)));
    }

    #[test]
    fn a_cut_at_any_place_keeps_only_whole_values() {
        let whole = json!({"sku": "SKU-42 \u{1F600}", "count": 1250, "gift": true, "tags": ["a", "bc"]});
        let text = whole.to_string();
        for (end, _) in text.char_indices().skip(1) {
            let (value, cut) = parse(&text[..end]).unwrap();
            assert!(cut);
            for (key, kept) in value.as_object().unwrap() {
                let is_prefix = kept.as_array().is_some_and(|kept| whole[key].as_array().unwrap().starts_with(kept));
                assert!(*kept == whole[key] || is_prefix, "{key} = {kept} from {}", &text[..end]);
            }
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert_eq!(parse(&"[".repeat(100_000)), None);
    }
}
