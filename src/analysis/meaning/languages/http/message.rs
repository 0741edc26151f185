//! A request and its response, out of the many shapes that tools give them.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::route::form;
use crate::analysis::meaning::guess::is_version;
use crate::analysis::meaning::outcome::reports_failure;
use crate::analysis::meaning::record::parse;
use crate::analysis::meaning::view::members;
use crate::analysis::meaning::words::{Words, squashed, stems};
use crate::analysis::meaning::{Failure, Op, Outcome};

pub(in crate::analysis::meaning::languages) const METHODS: [&str; 7] =
    ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

#[derive(Default)]
pub(in crate::analysis::meaning::languages) struct Request {
    pub(in crate::analysis::meaning::languages) method: &'static str,
    pub(in crate::analysis::meaning::languages) url: String,
    pub(super) query: Map<String, Value>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Value,
}

#[derive(Default)]
pub(in crate::analysis::meaning::languages) struct Response {
    pub(super) status: Option<u64>,
    etag: Option<String>,
    pub(super) body: Value,
}

/// The method of a tool whose name says nothing but that it makes requests, as `requests_put` does.
pub(in crate::analysis::meaning::languages) fn method_in_name(tool: &str) -> Option<&'static str> {
    const GENERIC: Words = Words("http request rest api url web call json fetch curl client send make tool endpoint");
    let words = stems(tool.rsplit("__").next().unwrap_or(tool));
    let method = words.iter().find_map(|word| method(word));
    let says_only_that = words.iter().all(|word| GENERIC.has(word) || self::method(word).is_some());
    let says_that = Words("http request rest api url fetch curl").has_any(&words);
    (says_that && (says_only_that || method.is_some() && Words("http rest api").has_any(&words)))
        .then(|| method.unwrap_or("GET"))
}

fn method(word: &str) -> Option<&'static str> {
    METHODS.into_iter().find(|method| method.eq_ignore_ascii_case(word))
}

impl Request {
    pub(super) fn of(tool: &str, arguments: &Value) -> Option<Self> {
        let only = arguments.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
        let inner = only.unwrap_or(arguments).as_str().and_then(parse);
        let mut request = Self { method: method_in_name(tool).unwrap_or("GET"), ..Self::default() };
        let path = match inner.as_ref().unwrap_or(arguments) {
            Value::Object(fields) => request.add_fields(fields),
            line => request.set_line(line.as_str()?),
        };
        request.url = format!("{}{path}", request.url.trim_end_matches('/'));
        Some(request).filter(|request| !request.url.is_empty())
    }

    /// Returns the path, if one is given apart from the URL.
    fn add_fields<'v>(&mut self, fields: &'v Map<String, Value>) -> &'v str {
        let mut path = "";
        for (name, value) in fields {
            match (squashed(name).as_str(), value) {
                ("body" | "json" | "data" | "payload" | "content" | "jsonbody" | "requestbody" | "form", _) => {
                    self.set_body(value)
                }
                ("params" | "query" | "queryparams" | "parameters", Value::Object(query)) => {
                    self.query.extend(query.clone())
                }
                (name, _) if name.starts_with("header") => self.add_headers(value),
                (_, Value::String(text)) if method(text).is_some() => self.set_method(text),
                (_, Value::String(text)) if text.starts_with("http") && text.contains("://") => {
                    self.url.clone_from(text)
                }
                (_, Value::String(text)) if text.split_once(' ').is_some_and(|(first, _)| METHODS.contains(&first)) => {
                    path = self.set_line(text)
                }
                ("url" | "uri" | "endpoint" | "path", Value::String(text)) => path = text,
                (_, Value::String(text)) if text.starts_with('/') => path = text,
                ("etag", Value::String(text)) => self.headers.push(("if-match".to_owned(), text.clone())),
                (_, Value::String(text)) => self.headers.push((name.clone(), text.clone())),
                // The options of `fetch`.
                (_, Value::Object(options))
                    if options.get("method").and_then(Value::as_str).and_then(method).is_some() =>
                {
                    self.add_fields(options);
                }
                (_, Value::Object(_)) if self.body.is_null() => self.set_body(value),
                _ => {}
            }
        }
        path
    }

    /// Takes the method from `PUT /orders/7`, and returns the rest.
    fn set_line<'v>(&mut self, line: &'v str) -> &'v str {
        let Some((name, rest)) = line.split_once(' ').filter(|(name, _)| METHODS.contains(name)) else { return line };
        self.set_method(name);
        rest.split_whitespace().next().unwrap_or_default()
    }

    pub(in crate::analysis::meaning::languages) fn set_method(&mut self, name: &str) {
        self.method = method(name).unwrap_or(self.method);
    }

    pub(in crate::analysis::meaning::languages) fn set_body(&mut self, body: &Value) {
        let is_form = |text: &&str| text.contains('=') && !text.contains(char::is_whitespace);
        let parsed =
            body.as_str().and_then(|text| parse(text).or_else(|| Some(form(Some(text).filter(is_form)?).into())));
        self.body = parsed.unwrap_or_else(|| body.clone());
    }

    /// From an object, a line, or a list of either.
    pub(in crate::analysis::meaning::languages) fn add_headers(&mut self, headers: &Value) {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        for header in headers.as_array().map_or(std::slice::from_ref(headers), Vec::as_slice) {
            let line = header
                .as_str()
                .and_then(|line| line.split_once(':'))
                .or(header["name"].as_str().zip(header["value"].as_str()));
            self.headers.extend(line.map(|(name, value)| (name.to_owned(), value.trim().to_owned())));
            self.headers
                .extend(header.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), text(value))));
        }
    }

    pub(super) fn header(&self, wanted: &str) -> Option<Value> {
        let (_, value) = self.headers.iter().find(|(name, _)| squashed(name) == squashed(wanted))?;
        Some(unquoted(value).into())
    }
}

fn unquoted(etag: &str) -> &str {
    etag.trim().trim_start_matches("W/").trim_matches('"')
}

impl Response {
    pub(in crate::analysis::meaning::languages) fn of(result: &Value) -> Self {
        static STATUS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?im-u)^(?:HTTP(?:/[0-9.]+)?:? |status(?:[ _]code)?: ?)([1-5][0-9]{2})\b|^([1-5][0-9]{2})(?: [a-z ]+)?$").expect("the pattern is valid")
        });
        static ETAG: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?im-u)^etag: ([ -~]+)").expect("the pattern is valid"));
        if let Some(text) = result.as_str() {
            if let Some(envelope) = parse(text).filter(|parsed| parsed["status"].is_u64() && !parsed["body"].is_null())
            {
                return Self::of(&envelope);
            }
            let status = STATUS.captures(text).and_then(|found| found.get(1).or(found.get(2))?.as_str().parse().ok());
            let body = parse(text).or_else(|| parse(&text[text.find(['{', '['])?..]));
            let etag = ETAG.captures(text).map(|found| found[1].to_owned());
            return Self { status, etag, body: body.unwrap_or_else(|| result.clone()) };
        }
        let status = members(result, &["status", "status_code", "statusCode"])
            .find_map(Value::as_u64)
            .filter(|code| (100..600).contains(code));
        let body = members(result, &["body", "data", "json", "text", "content", "response"])
            .next()
            .filter(|_| status.is_some());
        let body =
            body.map_or_else(|| result.clone(), |body| body.as_str().and_then(parse).unwrap_or_else(|| body.clone()));
        let mut headers = result["headers"].as_object().into_iter().chain(result.as_object()).flatten();
        let etag = headers.find(|(name, _)| name.eq_ignore_ascii_case("etag")).and_then(|(_, etag)| etag.as_str());
        Self { status, etag: etag.map(str::to_owned), body }
    }

    pub(super) fn version(&self) -> Option<Value> {
        let in_body =
            || self.body.as_object()?.iter().find(|(name, _)| is_version(name)).map(|(_, version)| version.clone());
        self.etag.as_deref().map(|etag| unquoted(etag).into()).or_else(in_body)
    }

    /// `of_call` is what the call as a whole said.
    pub(super) fn outcome(&self, of_call: Outcome, op: Op) -> Outcome {
        match self.status {
            None => of_call,
            Some(..400) if op.mutates() && reports_failure(&self.body, &Value::Null) => Outcome::Failed(Failure::Other),
            Some(..400) => Outcome::Ok,
            Some(404 | 410) => Outcome::Failed(Failure::NotFound),
            Some(409) if op == Op::Create => Outcome::Failed(Failure::AlreadyExists),
            Some(409 | 412) if of_call != Outcome::Failed(Failure::AlreadyExists) => Outcome::Refused,
            Some(408 | 502..=504) => Outcome::Unknown,
            Some(_) if of_call == Outcome::Ok => Outcome::Failed(Failure::Other),
            Some(_) => of_call,
        }
    }
}
