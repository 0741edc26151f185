//! Probes. They are open to all, and say nothing about any trace.

use actix_web::web::Data;
use tokio::time::timeout;

use super::metrics::LONGEST_WAIT_FOR_DATABASE;
use super::{Problem, State};

pub async fn alive() -> &'static str {
    "ok\n"
}

pub async fn ready(state: Data<State>) -> Result<&'static str, Problem> {
    timeout(LONGEST_WAIT_FOR_DATABASE, state.store.ping()).await.map_err(|_| Problem::Unavailable)??;
    Ok("ok\n")
}
