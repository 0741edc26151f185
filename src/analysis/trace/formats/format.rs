//! What a JSON format provides.

use super::record::Record;
use crate::analysis::trace::conventions::Collector;

/// One kind of record.
pub(super) struct Format {
    pub(super) recognises: fn(&Record) -> bool,
    pub(super) read: Read,
}

pub(super) enum Read {
    /// The error says why the record is skipped.
    Each(fn(&Record, &mut Collector) -> Result<(), String>),
    /// The records of one list, or of the file's lines, make sense only together.
    Together(fn(Vec<Record>, &mut Collector)),
}

/// Reads records one by one, so that a bad one does not cost the rest.
pub(super) fn read_each<'a>(
    records: impl IntoIterator<Item = Record<'a>>,
    collector: &mut Collector,
    mut read: impl FnMut(&Record<'a>, &mut Collector) -> Result<(), String>,
) {
    for record in records {
        if let Err(reason) = read(&record, collector) {
            collector.skip_at(record.source, reason);
        }
    }
}
