//! Tries everything that a configuration names, posts nothing, and says what to fix.

mod check;
mod files;
mod model;
mod sample;
mod services;
mod source;
pub mod text;

use std::sync::Arc;

use futures_util::future::join_all;

pub use self::check::{Check, Grade};
use self::source::SourceProbe;
use crate::service::config::Config;
use crate::telemetry::clock::Clock;
use crate::vendors::http::Client;
use crate::vendors::sinks::{self, Sink};
use crate::vendors::sources::Source;

/// How far the checks may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// To files, and no further.
    Offline,
    Online,
}

/// Every check, in the order in which an incident meets what it is about.
pub async fn examine(config: &Config, reach: Reach, clock: Clock) -> Vec<Check> {
    let mut checks = Vec::from_iter(config.warnings().into_iter().map(|doubt| Check::warning("configuration", doubt)));
    checks.extend(files::check(config, reach, &clock).await);
    checks.extend(config.webhooks.keys().map(|name| webhook(config, name)));
    match Client::with_settings(clock.clone(), &config.http) {
        Err(failure) => checks.push(Check::failed("http", failure.message)),
        Ok(client) => {
            let (traces, model, sinks) = tokio::join!(
                traces(config, &client, reach, &clock),
                model::check(config, &client, reach, &clock),
                join_all(config.sinks.iter().map(|(name, it)| sink(it.connect(name, &client, &config.folder), reach))),
            );
            checks.extend(traces.into_iter().chain(model).chain(sinks.into_iter().flatten()));
        }
    }
    checks
}

fn webhook(config: &Config, name: &str) -> Check {
    let url = config.public_url.as_ref().and_then(|url| url.join(&["webhooks", name]));
    let url = url.map_or_else(|| format!("http://{}/webhooks/{name}", config.listen), String::from);
    Check::untried(format!("webhooks.{name}"), format!("only its sender can try it: have it post to {url}"))
}

async fn traces(config: &Config, client: &Client, reach: Reach, clock: &Clock) -> Vec<Check> {
    if reach == Reach::Offline {
        return config.sources.keys().map(|name| Check::offline(format!("sources.{name}"))).collect();
    }
    let built_in = match config.open_traces(clock.clone()).await {
        Ok(built_in) => built_in,
        Err(error) => return vec![Check::failed("sources", format!("racemark's store cannot be opened: {error}"))],
    };
    let visits = config.sources.iter().map(|(name, settings)| {
        let source = Source::new(settings, client);
        built_in.iter().for_each(|traces| source.supply(Arc::new(traces.clone())));
        SourceProbe::run(name, source, clock.now())
    });
    let (mut checks, mut answered) = (Vec::new(), Vec::new());
    for probe in join_all(visits).await {
        match probe {
            Ok(probe) => {
                checks.extend(probe.checks());
                answered.push(probe);
            }
            Err(check) => checks.push(check),
        }
    }
    checks.extend(services::check(config, &answered).await);
    checks
}

async fn sink(sink: Sink, reach: Reach) -> Vec<Check> {
    let subject = format!("sinks.{}", sink.name);
    if reach == Reach::Offline {
        return vec![Check::offline(subject)];
    }
    match sink.check().await {
        sinks::Check::Passed => vec![Check::passed(subject, "is ready; nothing was posted")],
        sinks::Check::PassedExcept(untried) => vec![
            Check::passed(&subject, "accepts the credentials; nothing was posted"),
            Check::untried(subject, format!("not tried: {untried}")),
        ],
        sinks::Check::Untried(why) => vec![Check::untried(subject, why)],
        sinks::Check::Failed { failure, fix } => vec![Check::failed(subject, failure.message).fix(fix)],
    }
}
