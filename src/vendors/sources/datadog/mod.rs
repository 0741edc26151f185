//! What Datadog's two stores share: keys, ids, query syntax and pages.

pub(super) mod apm;
pub(super) mod llm;

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::paging::{Page, Span};
use super::search::{any_of, quoted};
use super::{Connection, LinkTemplate, Profile, Window};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Request, Secret};

const ACCESS: &str = "Check `api_key` and `application_key`, and that `url` is your site's API, such as \
    https://api.datadoghq.eu or https://api.us5.datadoghq.com: any other region refuses a valid key.";

fn profile(name: &'static str) -> Profile {
    Profile { traces_per_search: 1000, ..Profile::new(name, 60, Duration::from_secs(30), ACCESS) }
}

fn first_site() -> BaseUrl {
    BaseUrl::literal("https://api.datadoghq.com")
}

fn api(link: &Connection<'_>, url: &BaseUrl, api_key: &Secret, application_key: &Secret) -> Api {
    link.api(url)
        .auth(Auth::Header("dd-api-key", api_key.clone()))
        .auth(Auth::Header("dd-application-key", application_key.clone()))
}

/// A site with a name of its own, such as `us5`, has no `app.` before it.
fn in_app(api: &BaseUrl, page: &str) -> Option<LinkTemplate> {
    let site = api.host().strip_prefix("api.")?;
    Some(LinkTemplate::at(&format!("{}{site}", if site.matches('.').count() == 1 { "app." } else { "" }), page))
}

/// Tracers write an id as 32 hex digits, or in decimal if it fits 64 bits.
fn parse_trace_id(text: &str) -> Option<u128> {
    match text.len() {
        16 if text.contains(|c: char| c.is_ascii_alphabetic()) => u128::from_str_radix(text, 16).ok(),
        32 => u128::from_str_radix(text, 16).ok(),
        _ => text.parse().ok(),
    }
}

/// `text` for use between wildcards, where quotes cannot go.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        _ if c.is_alphanumeric() || c == '_' => c.to_string(),
        // The wildcard for one character, as no escape is documented for these.
        _ if c.is_whitespace() || c.is_control() => "?".to_owned(),
        _ => format!("\\{c}"),
    };
    text.chars().map(escape).collect()
}

/// The spans in which any of `fields` is any of `values`.
fn any_equal(fields: &[&str], values: &[String]) -> String {
    any_of(fields.iter().flat_map(|field| values.iter().map(move |value| format!("{field}:{}", quoted(value)))), "OR")
}

/// The body that asks for one page of a search.
fn page_request(kind: &str, mut filter: Value, window: Window, size: usize, cursor: Option<String>) -> Value {
    // Without these Datadog looks at the last 15 minutes, even for a trace id.
    [filter["from"], filter["to"]] = window.rfc3339().map(Value::from);
    let mut attributes = json!({"filter": filter, "page": {"limit": size}, "sort": "timestamp"});
    if let Some(cursor) = cursor {
        attributes["page"]["cursor"] = json!(cursor);
    }
    json!({"data": {"type": kind, "attributes": attributes}})
}

#[derive(Default, Deserialize)]
struct Events {
    data: Vec<Box<RawValue>>,
    /// The last page may have no `meta`, a null `page`, or no `after`.
    #[serde(default)]
    meta: Value,
}

impl Events {
    async fn get(request: Request<'_>) -> Result<Self, Failure> {
        match request.send().await {
            // This is how an organisation that has no spans yet is answered.
            Err(failure) if failure.message.contains("No valid indexes specified") => Ok(Self::default()),
            reply => reply?.json(),
        }
    }

    fn into_page(self, place: impl Fn(Box<RawValue>) -> Span) -> Page {
        let Self { data, meta } = self;
        Page {
            // An empty page is Datadog's last, even with a cursor.
            next: meta["page"]["after"].as_str().filter(|_| !data.is_empty()).map(String::from),
            spans: data.into_iter().map(place).collect(),
            partial: meta["status"] == "timeout" || meta["warnings"].as_array().is_some_and(|all| !all.is_empty()),
        }
    }
}

#[derive(Default, Deserialize)]
struct SpanEvent<Attributes> {
    attributes: Attributes,
}
