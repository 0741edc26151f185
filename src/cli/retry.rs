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

    /// The service's configuration file. Only its `database` is read
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let requeued = stored::with_store(&args.config, async |store| {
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
