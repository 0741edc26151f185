//! `racemark summarize`: which sessions went wrong and in what ways, from files or from a service's traces.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use chrono::{DateTime, Utc};
use tokio::runtime::Runtime;

use super::output::write_json;
use super::{input, stored, user_key};
use crate::analysis::analyze;
use crate::analysis::anomaly::{Flag, Summary};
use crate::analysis::redact::Redactor;
use crate::analysis::report::Options;
use crate::analysis::trace::Recording;
use crate::analysis::trace::text::{self, one_line};
use crate::service::config::{Config, SummarySettings};
use crate::service::jobs::{Models, Pipeline, SummaryInput, SummaryRequest, WrittenSummary};
use crate::telemetry::clock::Clock;
use crate::vendors::http::Client;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Trace files in any supported format; - is standard input
    #[arg(value_name = "FILE", required_unless_present = "service", conflicts_with_all = ["service", "from", "to"])]
    files: Vec<PathBuf>,
    /// In place of files, a service whose traces are fetched
    #[arg(long, value_name = "NAME", requires = "config")]
    service: Option<String>,
    /// The period's start, as in 2026-03-02T10:00:00Z, or a time ago, as in 7d [default: a day before its end]
    #[arg(long, value_name = "TIME", value_parser = input::time)]
    from: Option<DateTime<Utc>>,
    /// The period's end [default: now]
    #[arg(long, value_name = "TIME", value_parser = input::time)]
    to: Option<DateTime<Utc>>,
    /// Flag a session or a trace yourself. It may be given several times
    #[arg(long, value_name = "ID[=REASON]")]
    flag: Vec<String>,
    /// An earlier summary as JSON, whose clusters are followed. Give several from the oldest on
    #[arg(long, value_name = "FILE")]
    previous: Vec<PathBuf>,
    /// What the tools do to which resources
    #[arg(long, value_name = "FILE", conflicts_with = "service")]
    manifest: Option<PathBuf>,
    /// A service's configuration, for its models, policy, sources and redaction
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to print the summary
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Markdown)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For a person
    Markdown,
    /// The whole summary
    Json,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.as_deref().map(Config::load).transpose()?;
    let WrittenSummary { summary, attempts, .. } = Runtime::new()?.block_on(async {
        // A summary quotes errors and is made to be passed on, so it is redacted even with no configuration.
        let redactor = match &config {
            Some(config) => stored::redactor(config).await?,
            None => Some(user_key::redactor()),
        };
        match config.as_ref().zip(args.service.as_deref()) {
            Some((config, service)) => args.of_service(service, config, redactor).await,
            None => args.of_files(config.as_ref(), redactor).await,
        }
    })?;
    for error in attempts.last().into_iter().flat_map(|attempt| &attempt.errors) {
        anstream::eprintln!("warning: the model's last answer was not used: {}", one_line(error, 300));
    }
    match args.format {
        Format::Markdown => write!(stdout(), "{}", summary.markdown())?,
        Format::Json => write_json(&mut stdout(), &serde_json::to_string_pretty(&summary)?)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    async fn of_files(&self, config: Option<&Config>, redactor: Option<Redactor>) -> anyhow::Result<WrittenSummary> {
        let manifest = self.manifest.as_deref().or(config.and_then(|config| config.manifest.as_deref()));
        let manifest = manifest.map(input::manifest).transpose()?.unwrap_or_default();
        let history = input::recording(&self.files, Recording::read)?.into_history();
        let options = Options::new(Utc::now()).risk_level(config.map(|config| config.risk_level).unwrap_or_default());
        let report = analyze(&history, &manifest, &options.redactor(redactor.clone()));
        let history = redactor.as_ref().map(|redactor| redactor.whole(&history)).unwrap_or(history);

        let (mut models, defaults) = (Models::default(), SummarySettings::default());
        if let Some(config) = config {
            models = Models::new(config, &Client::with_settings(Clock::system(), &config.http)?)?;
            redactor.iter().for_each(|redactor| models.redact_with(redactor));
        }
        let (flags, earlier) = (self.flags(redactor.as_ref()), self.earlier()?);
        let summary_input =
            SummaryInput { history, manifest: manifest.into(), report, flags, earlier, tokens_today: 0 };
        Ok(summary_input.summarize(config.map_or(&defaults, |config| &config.summaries), &models).await)
    }

    async fn of_service(
        &self,
        service: &str,
        config: &Config,
        redactor: Option<Redactor>,
    ) -> anyhow::Result<WrittenSummary> {
        let flagged = self.flags(redactor.as_ref());
        let mut request = SummaryRequest { service: service.into(), from: self.from, to: self.to, flagged };
        request.complete(Utc::now()).map_err(|fault| anyhow!(fault))?;
        let mut earlier = self.earlier()?;
        if earlier.is_empty() && config.database.exists() {
            earlier =
                stored::with_database(&config.database, async |store| Ok(store.earlier_summaries(service).await?))
                    .await?;
        }
        let traces = config.open_traces(Clock::system()).await?;
        let pipeline = Pipeline::new(config, Clock::system())?.reading(traces.as_ref()).redacting(redactor.as_ref());
        pipeline.summarize_now(request, &earlier).await.context("there is no [sources.NAME] to look in")
    }

    fn flags(&self, redactor: Option<&Redactor>) -> Vec<Flag> {
        let redacted = |text: &str| redactor.map_or(text.into(), |redactor| redactor.text(text).into_owned());
        let flag = |text: &String| match text.split_once('=') {
            Some((id, reason)) => Flag { id: redacted(id), reason: Some(redacted(reason)) },
            None => Flag { id: redacted(text), reason: None },
        };
        self.flag.iter().map(flag).collect()
    }

    fn earlier(&self) -> anyhow::Result<Vec<Summary>> {
        let read = |path| anyhow::Ok(serde_json::from_str(&text::decode(&input::read(path)?)?)?);
        let fix = |path: &PathBuf| format!("{} is not a summary; make one with --format json", path.display());
        self.previous.iter().map(|path| read(path).with_context(|| fix(path))).collect()
    }
}
