//! The report as HTML with no scripts and no outside assets: a file of its own, or part of the service's pages.
//!
//! Templates escape all that they print, and only the style sheet, and what `with_code` has escaped, is marked as safe.

mod finding_view;
mod picture;
mod view;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use sha2::{Digest, Sha256};

pub(crate) use self::view::{ReportView, Shown, SpanLink};
use super::markup::entities;
use super::{KeptCalls, Report};
use crate::analysis::detect::count;

const STYLE: &str = include_str!("style.css");

const TEMPLATES: [(&str, &str); 4] = [
    ("document.html", include_str!("document.html")),
    ("picture.html", include_str!("picture.html")),
    ("report.html", include_str!("report.html")),
    ("standalone.html", include_str!("standalone.html")),
];

/// Allows our one style sheet, by its hash, and the icon that is written into the page.
pub(crate) static CONTENT_POLICY: LazyLock<String> = LazyLock::new(|| {
    let style = BASE64_STANDARD.encode(Sha256::digest(STYLE));
    format!("default-src 'none'; style-src 'sha256-{style}'; img-src data:; base-uri 'none'; form-action 'self'")
});

/// One self-contained file. `inputs` are the names of what was read.
pub(crate) fn standalone(report: &Report, calls: &KeptCalls, inputs: &[String]) -> Result<String, minijinja::Error> {
    let view = ReportView::new(report, calls, Shown::File, &|_| None);
    let context =
        json!({ "report": view, "policy": *CONTENT_POLICY, "inputs": inputs, "date": report.analysis_timestamp });
    templates(&[]).get_template("standalone.html")?.render(Serde(context))
}

/// The report's templates, and `more` that build on them.
pub(crate) fn templates(more: &'static [(&str, &str)]) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_loader(|wanted| {
        Ok(TEMPLATES.iter().chain(more.iter()).find(|(name, _)| *name == wanted).map(|(_, text)| (*text).to_owned()))
    });
    environment.add_global("style", Value::from_safe_string(STYLE.to_owned()));
    environment.add_filter("of", |number: usize, noun: &str| count(number, noun));
    environment.add_filter("utc", |time: &str| {
        time.parse::<DateTime<Utc>>().map_or(String::new(), |time| time.format("%Y-%m-%d %H:%M:%S UTC").to_string())
    });
    environment.add_filter("sentence", |text: &str| {
        String::from_iter(text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)))
    });
    environment.add_filter("code", with_code);
    environment.add_filter("query_value", |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string());
    environment
}

/// Our own sentences put a name between backticks.
fn with_code(text: &str) -> Value {
    let parts = Vec::from_iter(text.split('`').map(|part| entities(part).replace('"', "&quot;")));
    let part = |(place, part): (usize, &String)| match place % 2 {
        0 => part.clone(),
        _ if place + 1 == parts.len() => format!("`{part}"),
        _ => format!("<code>{part}</code>"),
    };
    Value::from_safe_string(parts.iter().enumerate().map(part).collect())
}
