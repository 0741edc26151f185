//! Gzip.

use std::borrow::Cow;
use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;

const GZIP: &[u8] = b"\x1F\x8B";

/// Traces shrink about tenfold, and deflate can reach a thousandfold only on filler.
const MAX_RATIO: u64 = 500;
const ALWAYS_ALLOWED_BYTES: u64 = 64 << 20;
const STEP_BYTES: u64 = 1 << 20;

/// The bytes, unpacked if they are gzip.
pub(super) fn unpack(packed: &[u8], limit: u64) -> Result<Cow<'_, [u8]>, String> {
    if !packed.starts_with(GZIP) {
        return Ok(packed.into());
    }
    let mut bytes = Vec::with_capacity(unpacked_size(packed, limit)? as usize);
    MultiGzDecoder::new(packed).read_to_end(&mut bytes).map_err(damaged)?;
    Ok(bytes.into())
}

/// Keeps nothing, so that a refusal takes no memory, and stops as soon as the part so far is out of proportion.
fn unpacked_size(packed: &[u8], limit: u64) -> Result<u64, String> {
    let mut decoder = MultiGzDecoder::new(packed);
    let mut size = 0;
    loop {
        match io::copy(&mut decoder.by_ref().take(STEP_BYTES), &mut io::sink()).map_err(damaged)? {
            0 => return Ok(size),
            unpacked => size += unpacked,
        }
        let consumed = (packed.len() - decoder.get_ref().len()) as u64;
        let allowed = consumed.saturating_mul(MAX_RATIO).max(ALWAYS_ALLOWED_BYTES).min(limit);
        if size > allowed {
            let mebibytes = allowed >> 20;
            return Err(format!(
                "it unpacks to over {mebibytes} MiB, the limit for its size; unpack and split it yourself"
            ));
        }
    }
}

fn damaged(error: io::Error) -> String {
    format!("its gzip data is damaged or cut short ({error}); export it again")
}
