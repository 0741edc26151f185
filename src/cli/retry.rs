//! `racemark retry`: queues failed work again.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::builder::NonEmptyStringValueParser;

use super::stored;
use crate::service::store::Requeued;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A delivery, or an investigation with its deliveries [default: all that has failed]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,

    /// First hand the unsent messages of a sink to the name that it has now
    #[arg(long, value_name = "OLD=NEW", value_parser = old_and_new)]
    renamed: Option<(String, String)>,

    /// The service's configuration file. Only its `database` is read [default: the one that `serve` reads]
    #[arg(long, value_name = "FILE", default_value_os_t = super::local::usual_config(), hide_default_value = true)]
    config: PathBuf,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let requeued = stored::with_store(&args.config, async |store| {
        if let Some((old, new)) = &args.renamed {
            store.rename_sink(old, new).await?;
        }
        Ok(store.requeue(args.id.as_deref(), "racemark retry").await?)
    })?;
    for Requeued { id, investigation_id, sink } in &requeued {
        match sink {
            Some(sink) => writeln!(stdout(), "queued delivery {id} to {sink}, of investigation {investigation_id}")?,
            None => writeln!(stdout(), "queued investigation {id}")?,
        }
    }
    match (requeued.is_empty(), args.id) {
        (true, Some(id)) => bail!("nothing with the id {id} has failed, or else [retention] has erased it"),
        (true, None) => anstream::eprintln!("There is no failed work to queue."),
        (false, _) => anstream::eprintln!("A running service takes this up within 10 seconds."),
    }
    Ok(ExitCode::SUCCESS)
}

fn old_and_new(text: &str) -> Result<(String, String), &'static str> {
    let names = text.split_once('=').filter(|(old, new)| !old.is_empty() && !new.is_empty());
    names.map(|(old, new)| (old.to_owned(), new.to_owned())).ok_or("expected two sinks' names, as in notes=timeline")
}
