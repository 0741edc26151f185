//! Routes and access control, and the [`Service`] that serves them while the workers run.

mod access;
mod audit;
mod body;
mod causes;
mod changes;
mod health;
mod investigations;
mod links;
mod metrics;
mod openapi;
mod pages;
mod parameters;
mod prevention;
mod problem;
mod reviews;
mod service;
mod session;
mod summaries;
mod tools;
mod traces;
mod unread_body;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::Resource;
use actix_web::middleware::{DefaultHeaders, from_fn};
use actix_web::web::{self, ServiceConfig};
use url::Url;

use self::links::SpanLinks;
use self::prevention::Manifests;
use self::problem::Problem;
pub use self::service::Service;
use self::session::SessionSigner;
use crate::service::config::Access;
use crate::service::store::Store;
use crate::service::traces::Receiver;
use crate::telemetry::Metrics;
use crate::telemetry::clock::Clock;
use crate::vendors::webhooks;

/// What every handler can see.
struct State {
    store: Store,
    clock: Clock,
    webhooks: BTreeMap<String, webhooks::Settings>,
    access: Option<Access>,
    /// The names of each listed service's agents.
    agent_names: BTreeMap<String, Vec<String>>,
    sink_names: Vec<String>,
    metrics: Arc<Metrics>,
    signer: SessionSigner,
    public_url: Option<Url>,
    span_links: SpanLinks,
    manifests: Manifests,
    /// Set if the built-in trace store is one of the sources.
    receiver: Option<Arc<Receiver>>,
}

impl State {
    fn access(&self) -> Result<&Access, Problem> {
        self.access.as_ref().ok_or(Problem::NotFound("this route is off until the configuration has [access]"))
    }
}

/// Gives a path its handlers.
type Methods = fn(Resource) -> Resource;

/// A table, so that a test can hold `schemas/openapi.json` to it.
const ROUTES: &[(&str, Methods)] = &[
    ("/webhooks/{name}", |path| path.route(web::post().to(webhook::receive).wrap(from_fn(metrics::count_webhook)))),
    ("/v1/investigations", |path| path.get(investigations::list).post(investigations::start)),
    ("/v1/investigations/{id}", |path| path.get(investigations::show)),
    ("/v1/causes", |path| path.get(causes::list)),
    ("/v1/causes/{fingerprint}", |path| path.get(causes::show).post(causes::post)),
    ("/v1/traces", |path| path.post(traces::post)),
    ("/v1/changes", |path| path.post(changes::post)),
    ("/v1/summaries", |path| path.get(summaries::list).post(summaries::start)),
    ("/v1/summaries/{id}", |path| path.get(summaries::show)),
    ("/v1/reviews", |path| path.get(reviews::list).post(reviews::post)),
    ("/v1/tools", |path| path.get(tools::list)),
    ("/v1/audit", |path| path.get(audit::list)),
    ("/healthz", |path| path.get(health::alive).head(health::alive)),
    ("/readyz", |path| path.get(health::ready).head(health::ready)),
    ("/metrics", |path| path.get(metrics::show)),
    ("/openapi.json", |path| path.get(openapi::description)),
];

fn routes(app: &mut ServiceConfig) {
    for (path, methods) in ROUTES {
        app.service(methods(web::resource(*path)));
    }
    for (path, methods) in pages::ROUTES {
        app.service(methods(web::resource(*path)).wrap(from_fn(pages::explain_problems)));
    }
    app.default_service(web::to(pages::no_such_route));
}

/// Replies hold trace text, which no browser may cache, or take for a page unless it is one.
fn safety_headers() -> DefaultHeaders {
    DefaultHeaders::new()
        .add(("cache-control", "no-store"))
        .add(("content-security-policy", "default-src 'none'; frame-ancestors 'none'"))
        .add(("referrer-policy", "same-origin"))
        .add(("x-content-type-options", "nosniff"))
}
