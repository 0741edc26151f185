//! Vendors on loopback. They hold recorded traces, filter and page them, and refuse what the real ones refuse.
//!
//! ```ignore
//! let tempo = Double::start(Tempo::holding(recorded::SKU42_GENAI)).await;
//! let config = format!("[sources.traces]\n{}", tempo.settings());
//! tempo.fail_next(Answer::text(429, "slow down").header("retry-after", "30"));
//! ```

pub(crate) mod datadog;
pub(crate) mod datadog_apm;
pub(crate) mod langsmith;
pub(crate) mod models;
pub(crate) mod otlp;
pub(crate) mod phoenix;
mod query;
pub(crate) mod reader;
pub(crate) mod recorded;
pub(crate) mod tempo;
pub(crate) mod wire;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::Value;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

pub(crate) use crate::support::header;

/// The credential that every double asks for.
pub(crate) const TOKEN: &str = "double-s3cret-token";

/// How a vendor behaves.
pub(crate) trait Vendor: Send + 'static {
    /// The keys of a configuration table that reaches it at `url`.
    fn settings(&self, url: &str) -> String;
    fn answer(&mut self, request: &Request) -> Answer;
}

/// A vendor's reply.
#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
    media_type: &'static str,
    headers: Vec<(&'static str, String)>,
    delay: Duration,
}

impl Answer {
    pub(crate) fn text(status: u16, body: &str) -> Self {
        Self { status, body: body.into(), media_type: "text/plain", headers: Vec::new(), delay: Duration::ZERO }
    }

    pub(crate) fn json(status: u16, body: Value) -> Self {
        Self { media_type: "application/json", ..Self::text(status, &body.to_string()) }
    }

    /// No reply while any test lasts.
    pub(crate) fn hang() -> Self {
        Self { delay: Duration::from_secs(3600), ..Self::text(504, "") }
    }

    pub(crate) fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    fn template(&self) -> ResponseTemplate {
        let template = ResponseTemplate::new(self.status).set_body_raw(self.body.clone(), self.media_type);
        template.set_delay(self.delay).append_headers(self.headers.clone())
    }
}

type Rule = Box<dyn Fn(&Request) -> Option<Answer> + Send>;

/// A running vendor, with faults to order and a record of all that passed.
pub(crate) struct Double<V> {
    server: MockServer,
    vendor: Arc<Mutex<V>>,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    next: VecDeque<Answer>,
    rule: Option<Rule>,
    exchanges: Vec<(Request, Answer)>,
}

impl<V: Vendor> Double<V> {
    pub(crate) async fn start(vendor: V) -> Self {
        // Not from wiremock's pool, where a port passes from one test to the next.
        let server = MockServer::builder().start().await;
        let double = Self { server, vendor: Arc::new(Mutex::new(vendor)), script: Arc::default() };
        let (vendor, script) = (double.vendor.clone(), double.script.clone());
        let respond = move |request: &Request| {
            let mut script = lock(&script);
            let fault = script.next.pop_front().or_else(|| script.rule.as_ref()?(request));
            let answer = fault.unwrap_or_else(|| lock(&vendor).answer(request));
            script.exchanges.push((request.clone(), answer.clone()));
            answer.template()
        };
        Mock::given(wiremock::matchers::any()).respond_with(respond).mount(&double.server).await;
        double
    }

    pub(crate) fn url(&self) -> String {
        self.server.uri()
    }

    /// The keys of a configuration table that reaches this double.
    pub(crate) fn settings(&self) -> String {
        self.vendor().settings(&self.url())
    }

    /// The vendor's state, to change while it runs.
    pub(crate) fn vendor(&self) -> MutexGuard<'_, V> {
        lock(&self.vendor)
    }

    /// Gives this answer to one request, after any ordered before it.
    pub(crate) fn fail_next(&self, answer: Answer) {
        lock(&self.script).next.push_back(answer);
    }

    /// Gives this answer to every request that `applies` to, until [`Self::recover`].
    pub(crate) fn fail_when(&self, applies: impl Fn(&Request) -> bool + Send + 'static, answer: Answer) {
        lock(&self.script).rule = Some(Box::new(move |request| applies(request).then(|| answer.clone())));
    }

    pub(crate) fn recover(&self) {
        lock(&self.script).rule = None;
    }

    pub(crate) fn exchanges(&self) -> Vec<(Request, Answer)> {
        lock(&self.script).exchanges.clone()
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.exchanges().into_iter().map(|(request, _)| request).collect()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("the double has not panicked")
}

pub(crate) fn parameter(request: &Request, name: &str) -> Option<String> {
    request.url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The page at `cursor`, and the next one's cursor.
fn page<T: Clone>(all: &[T], cursor: Option<&str>, size: usize) -> (Vec<T>, Option<String>) {
    let start = cursor.and_then(|cursor| cursor.strip_prefix("after-")?.parse().ok()).unwrap_or(0);
    let next = (start + size < all.len()).then(|| format!("after-{}", start + size));
    (all.iter().skip(start).take(size).cloned().collect(), next)
}
