//! Compressed files, and files that are no text at all.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::MultiGzDecoder;

const GZIP: &[u8] = b"\x1F\x8B";

/// Traces shrink about tenfold, and deflate can reach a thousandfold only on filler.
const MAX_RATIO: u64 = 500;
const ALWAYS_ALLOWED_BYTES: u64 = 64 << 20;

const UNSUPPORTED: [(&[u8], &str); 7] = [
    (b"PK\x03\x04", "a zip archive or a spreadsheet; unpack it and name the JSON files in it"),
    (b"\x28\xB5\x2F\xFD", "compressed with zstd; unpack it first"),
    (b"\xFD7zXZ\0", "compressed with xz; unpack it first"),
    (b"BZh9", "compressed with bzip2; unpack it first"),
    (b"PAR1", "a Parquet file; export the spans as JSON"),
    (b"SQLite format 3", "a SQLite database; export the spans as JSON"),
    (GZIP, "compressed twice; unpack it first"),
];

/// The bytes, unpacked if they are gzip.
pub(super) fn unpack(bytes: &[u8], limit: u64) -> Result<Cow<'_, [u8]>, String> {
    let bytes = if bytes.starts_with(GZIP) { Cow::Owned(gunzip(bytes, limit)?) } else { Cow::Borrowed(bytes) };
    if bytes.get(257..263) == Some(b"ustar\0") || bytes.get(257..265) == Some(b"ustar  \0") {
        return Err("it is a tar archive; unpack it and name the files in it".to_owned());
    }
    match UNSUPPORTED.iter().find(|(magic, _)| bytes.starts_with(magic)) {
        Some((_, what)) => Err(format!("it is {what}")),
        None => Ok(bytes),
    }
}

fn gunzip(packed: &[u8], limit: u64) -> Result<Vec<u8>, String> {
    let limit = (packed.len() as u64).saturating_mul(MAX_RATIO).max(ALWAYS_ALLOWED_BYTES).min(limit);
    let mut bytes = Vec::new();
    MultiGzDecoder::new(packed)
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| format!("its gzip data is damaged or cut short ({error}); export it again"))?;
    if bytes.len() as u64 > limit {
        let mebibytes = limit >> 20;
        return Err(format!(
            "it unpacks to over {mebibytes} MiB, the limit for its size; unpack and split it yourself"
        ));
    }
    Ok(bytes)
}
