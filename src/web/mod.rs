//! Routes and access control, and the [`Service`] that serves them while the workers run.

mod access;
mod body;
mod health;
mod investigations;
mod page;
mod problem;
mod service;
mod webhook;

use std::collections::BTreeMap;

use actix_web::middleware::DefaultHeaders;
use actix_web::web::{self, ServiceConfig};

use self::problem::Problem;
pub use self::service::Service;
use crate::clock::Clock;
use crate::config::Access;
use crate::store::Store;
use crate::webhooks;

/// What every handler can see.
struct State {
    store: Store,
    clock: Clock,
    webhooks: BTreeMap<String, webhooks::Settings>,
    access: Option<Access>,
    sink_names: Vec<String>,
}

fn routes(app: &mut ServiceConfig) {
    app.service(web::resource("/webhooks/{name}").post(webhook::receive))
        .service(web::resource("/v1/investigations").get(investigations::list).post(investigations::start))
        .service(web::resource("/v1/investigations/{id}").get(investigations::show))
        .service(web::resource("/investigations/{id}").get(page::investigation))
        .service(web::resource("/healthz").get(health::alive).head(health::alive))
        .service(web::resource("/readyz").get(health::ready).head(health::ready))
        .default_service(web::to(async || Err::<String, _>(Problem::NotFound("there is no such route"))));
}

/// Replies hold trace text, which no browser may cache or take for a page.
fn safety_headers() -> DefaultHeaders {
    DefaultHeaders::new()
        .add(("cache-control", "no-store"))
        .add(("content-security-policy", "default-src 'none'; frame-ancestors 'none'"))
        .add(("x-content-type-options", "nosniff"))
}
