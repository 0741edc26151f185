//! Probes. They are open to all, and say nothing about any trace.

use actix_web::web::Data;

use super::{Problem, State};

pub async fn alive() -> &'static str {
    "ok\n"
}

pub async fn ready(state: Data<State>) -> Result<&'static str, Problem> {
    state.store.ping().await?;
    Ok("ok\n")
}
