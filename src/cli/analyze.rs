//! `racemark analyze`: the report for trace files.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use chrono::Utc;

use super::output::{write_csv, write_json};
use super::{input, user_key, with_model};
use crate::analysis::analyze;
use crate::analysis::report::{KeptCalls, Options, Report, RiskLevel, Severity, html, ocsf, text};
use crate::analysis::trace::Recording;
use crate::service::config::Config;

const SEVERITY_MET: u8 = 1;
const INCONCLUSIVE: u8 = 3;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Trace files in any supported format, or folders of them, read as one history; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What the tools do to which resources
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Changes made outside any agent, as JSON Lines or CSV
    #[arg(long, value_name = "FILE")]
    changes: Vec<PathBuf>,
    /// How much proof a finding needs [default: medium]
    #[arg(long, value_enum, ignore_case = true)]
    risk_level: Option<RiskLevel>,
    /// How to print the report
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Text)]
    format: Format,
    /// Exit 1 if a finding is this severe or worse, or else 3 if something could not be checked
    #[arg(long, value_enum, ignore_case = true, value_name = "SEVERITY")]
    fail_on: Option<Severity>,
    /// A service's configuration: the report is redacted, its model reads and explains, and its manifest and risk level are the defaults
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print secrets and card, bank and identity numbers as the traces have them
    #[arg(long, conflicts_with = "config")]
    no_redact: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For a person
    Text,
    /// The whole report
    Json,
    /// One OCSF Detection Finding a line
    Ocsf,
    /// One self-contained page, with a picture of each finding
    Html,
    /// A row for each damaged record, with the value to restore
    Csv,
    /// A brief on each cause, for the tool's owner or a coding agent
    Markdown,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.as_deref().map(Config::load).transpose()?;
    let manifest = args.manifest.as_deref().or(config.as_ref().and_then(|config| config.manifest.as_deref()));
    let manifest = manifest.map(input::manifest).transpose()?.unwrap_or_default();
    let mut recording = input::recording(&args.files, Recording::read)?;
    recording.merge(input::recording(&args.changes, Recording::read_changes)?);
    let history = recording.into_history();

    // Failing on LOW findings means nothing if they are held back.
    let implied = (args.fail_on == Some(Severity::Low)).then_some(RiskLevel::Low);
    let risk_level = args.risk_level.or(implied).or(config.as_ref().map(|config| config.risk_level));
    let options = Options::new(Utc::now()).risk_level(risk_level.unwrap_or_default());
    let (report, calls) = match (&config, args.format) {
        (Some(config), _) => with_model::report(config, &history, &manifest, options)?,
        // A page holds whole arguments and results, and it and a brief are made to be passed on.
        (None, Format::Html | Format::Markdown) => {
            let redactor = (!args.no_redact).then(user_key::redactor);
            let report = analyze(&history, &manifest, &options.redactor(redactor.clone()));
            let excerpt = redactor.map(|redactor| redactor.excerpt(&history, report.cited_calls()));
            let calls = KeptCalls::of(&report, excerpt.as_ref().unwrap_or(&history));
            (report, calls)
        }
        (None, _) => {
            let redactor = (!args.no_redact).then(|| user_key::redactor().keeping_contacts());
            (analyze(&history, &manifest, &options.redactor(redactor)), KeptCalls::default())
        }
    };

    let printed = print(&report, &calls, &args);
    // The process is about to end, and freeing each call would only delay that.
    std::mem::forget(history);
    match printed {
        // A reader that stops early must not turn a failing check into a passing one.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(exit_code(&report, args.fail_on)),
    }
}

fn print(report: &Report, calls: &KeptCalls, args: &Args) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match args.format {
        Format::Text => text::write(&mut anstream::stdout(), report)?,
        Format::Json => write_json(&mut out, &serde_json::to_string_pretty(report)?)?,
        Format::Html => {
            // Without their folders, which may name a person.
            let name = |path: &PathBuf| match path.file_name().unwrap_or(path.as_os_str()).to_string_lossy() {
                name if name == "-" => "standard input".to_owned(),
                name => name.into_owned(),
            };
            let page = html::standalone(report, calls, &Vec::from_iter(args.files.iter().map(name)))
                .map_err(io::Error::other)?;
            writeln!(out, "{page}")?;
        }
        Format::Csv => write_csv(&mut out, report)?,
        Format::Markdown => write!(out, "{}", report.briefs())?,
        Format::Ocsf => {
            let trace = report.trace_id.as_deref().unwrap_or_default();
            for finding in &report.findings {
                write_json(&mut out, &ocsf::event(report, finding, &finding.finding_id, trace, None).to_string())?;
            }
            // No lines would otherwise pass for a clean result.
            if report.findings.is_empty() {
                anstream::eprintln!("{}", report.explanation);
            }
        }
    }
    out.flush()
}

fn exit_code(report: &Report, fail_on: Option<Severity>) -> ExitCode {
    match fail_on {
        Some(floor) if report.worst_severity() >= Some(floor) => ExitCode::from(SEVERITY_MET),
        Some(_) if report.coverage.gaps.iter().any(|gap| gap.inconclusive) => ExitCode::from(INCONCLUSIVE),
        _ => ExitCode::SUCCESS,
    }
}
