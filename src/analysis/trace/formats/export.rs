//! One request of an OTLP exporter. Unlike a file it says its encoding, and it is either whole or refused.

use super::{ReadError, otlp, protobuf};
use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::{Recording, json, text};

/// What gRPC allows a whole request by default.
const MAX_SPAN_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OtlpEncoding {
    Protobuf,
    Json,
}

impl Recording {
    /// A span that cannot be read is left out, and is one of the recording's problems. Past `max_spans` of both
    /// together it may stop.
    pub(crate) fn read_export(bytes: &[u8], encoding: OtlpEncoding, max_spans: usize) -> Result<Self, ReadError> {
        let mut collector = Collector::default();
        match encoding {
            OtlpEncoding::Protobuf => protobuf::read_request(
                bytes,
                protobuf::Limits { spans: max_spans, message_bytes: MAX_SPAN_BYTES },
                &mut collector,
            ),
            OtlpEncoding::Json => {
                otlp::read_request(&json::without_lone_surrogates(text::decode_lossy(bytes).0), &mut collector)
            }
        }
        .map_err(ReadError::new)?;
        collector.recording.problems.extend(collector.skipped.into_iter().map(|(_, problem)| problem));
        Ok(collector.recording)
    }
}
