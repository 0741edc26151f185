//! A vendor's error body, boiled down to one line and its codes.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::Secret;

const MAX_LINE_CHARS: usize = 300;
const MAX_PARTS: usize = 8;

/// Where vendors put sentences, and the objects and lists that hold more of them.
const PROSE_KEYS: [&str; 8] = ["message", "title", "detail", "reason", "text", "error", "errors", "details"];
const CODE_KEYS: [&str; 3] = ["type", "code", "error_code"];

static URL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)https?://\S+").expect("the pattern is valid"));

/// What a vendor said was wrong.
#[derive(Debug, Default)]
pub(super) struct ErrorBody {
    sentences: Vec<String>,
    pub codes: Vec<String>,
}

impl ErrorBody {
    pub fn read(body: &[u8]) -> Self {
        let mut error_body = Self::default();
        match serde_json::from_slice(body) {
            Ok(json) => error_body.collect(&json),
            Err(_) if body.trim_ascii_start().starts_with(b"<") => error_body.sentences.push("a web page".into()),
            Err(_) => error_body.sentences.push(String::from_utf8_lossy(body).into_owned()),
        }
        error_body
    }

    pub fn text(&self) -> String {
        self.sentences.join("; ")
    }

    fn collect(&mut self, json: &Value) {
        match json {
            Value::String(sentence) => push_new(&mut self.sentences, sentence.clone()),
            Value::Array(items) => items.iter().take(MAX_PARTS).for_each(|item| self.collect(item)),
            Value::Object(fields) => {
                for code in CODE_KEYS.iter().filter_map(|key| fields.get(*key)) {
                    match code {
                        Value::String(code) => push_new(&mut self.codes, code.clone()),
                        Value::Number(code) => push_new(&mut self.codes, code.to_string()),
                        _ => {}
                    }
                }
                PROSE_KEYS.iter().filter_map(|key| fields.get(*key)).for_each(|part| self.collect(part));
            }
            _ => {}
        }
    }
}

fn push_new(parts: &mut Vec<String>, part: String) {
    if parts.len() < MAX_PARTS && !parts.contains(&part) {
        parts.push(part);
    }
}

/// `text` as one short line with no URL and none of `secrets`, which servers like to echo.
pub(super) fn safe_line(text: &str, secrets: &[Secret]) -> String {
    let text = secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret.expose().trim(), "[secret]"));
    let text = URL.replace_all(&text, "[url]");
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(MAX_LINE_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_vendors_shape() {
        for (body, text, codes) in [
            (r#"{"error":{"message":"Invalid","code":2001,"errors":["No From"]}}"#, "Invalid; No From", "2001"),
            (r#"{"errors":[{"title":"Bad","detail":"from is after to"}]}"#, "Bad; from is after to", ""),
            (r#"{"errors":["Forbidden"]}"#, "Forbidden", ""),
            (r#"{"error":{"type":"rate","message":"No","details":{"error_code":"spend"}}}"#, "No", "rate spend"),
            ("no org id", "no org id", ""),
            ("\n<html>…", "a web page", ""),
        ] {
            let error_body = ErrorBody::read(body.as_bytes());
            assert_eq!((error_body.text().as_str(), error_body.codes.join(" ").as_str()), (text, codes));
        }
    }

    #[test]
    fn a_line_is_short_and_gives_nothing_away() {
        let secrets = ["hunter2\n".parse().unwrap()];
        assert_eq!(safe_line("key hunter2\r\n\x1bat https://h/x?k=1", &secrets), "key [secret] at [url]");
        assert_eq!(safe_line(&"é".repeat(999), &[]).chars().count(), MAX_LINE_CHARS + 1);
    }
}
