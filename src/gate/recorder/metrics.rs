//! The gate's `/metrics`: what it did, and the service's sequencing metrics for the calls that passed.

use std::io;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use actix_web::web::{self, Data};
use actix_web::{App, HttpResponse, HttpServer};
use chrono::Utc;
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use strum::VariantArray;

use super::FinishedCall;
use crate::analysis::detect::{Fact, Facts};
use crate::gate::refusal::Reason;
use crate::gate::unchecked::Unchecked;
use crate::gate::{Mode, lock};
use crate::telemetry::{self, Sequencing};

pub(super) struct Metrics {
    mode: Mode,
    calls: Counter,
    held: Counter,
    refusals: Family<[(&'static str, &'static str); 2], Counter>,
    unchecked: Family<[(&'static str, &'static str); 1], Counter>,
    sequencing: Mutex<Sequencing>,
}

impl Metrics {
    pub fn serve(listener: TcpListener, mode: Mode) -> io::Result<Arc<Self>> {
        let (calls, held, refusals, unchecked, sequencing) = Default::default();
        let metrics = Data::new(Self { mode, calls, held, refusals, unchecked, sequencing });
        Reason::VARIANTS.iter().for_each(|&reason| metrics.count_refusals(reason, 0));
        Unchecked::VARIANTS.iter().for_each(|&why| metrics.count_unchecked(why, 0));
        let shared = metrics.clone();
        let show = async |metrics: Data<Self>| HttpResponse::Ok().content_type(CONTENT_TYPE).body(metrics.exposition());
        let server =
            HttpServer::new(move || App::new().app_data(shared.clone()).route("/metrics", web::get().to(show)));
        tokio::spawn(server.workers(1).disable_signals().listen(listener)?.run());
        Ok(metrics.into_inner())
    }

    pub fn count(&self, FinishedCall { call, actions }: &FinishedCall) {
        self.calls.inc();
        self.held.inc_by(actions.held.into());
        let reason = actions.refusal.as_ref().map(|refusal| refusal.reason);
        reason.into_iter().for_each(|reason| self.count_refusals(reason, 1));
        actions.unchecked.into_iter().for_each(|why| self.count_unchecked(why, 1));

        let mut facts = actions.facts.unwrap_or_default();
        facts.add_if(Fact::Rejected, self.mode == Mode::Enforce && reason == Some(Reason::VersionMismatch));
        if facts != Facts::default() {
            lock(&self.sequencing).count(call.record.origin.service.as_deref(), facts, Utc::now());
        }
    }

    fn count_refusals(&self, reason: Reason, count: u64) {
        let mode = if self.mode == Mode::Enforce { "enforce" } else { "observe" };
        self.refusals.get_or_create(&[("mode", mode), ("reason", reason.name())]).inc_by(count);
    }

    fn count_unchecked(&self, why: Unchecked, count: u64) {
        self.unchecked.get_or_create(&[("reason", why.name())]).inc_by(count);
    }

    fn exposition(&self) -> String {
        let mut registry = telemetry::registry();
        registry.register("gate_calls", "Tool calls that reached the gate", self.calls.clone());
        registry.register("gate_held_calls", "Calls that conflicted with an earlier one", self.held.clone());
        registry.register("gate_refusals", "Calls that were refused, or would have been", self.refusals.clone());
        registry.register("gate_unchecked_calls", "Calls that passed without the whole check", self.unchecked.clone());
        lock(&self.sequencing).register(&mut registry, Utc::now());
        telemetry::exposition(&registry)
    }
}
