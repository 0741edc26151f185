//! OpenTelemetry's ids, which exporters write as hex, as base64 and as integers.

use base64::Engine;

use crate::analysis::trace::Name;
use crate::analysis::trace::json::Raw;

pub(super) fn trace(id: Raw) -> Option<Name> {
    in_hex(id, 32)
}

pub(super) fn span(id: Raw) -> Option<Name> {
    in_hex(id, 16)
}

/// A root's parent may be written as zeros.
pub(super) fn parent(id: Raw) -> Option<Name> {
    span(id).filter(|id| id.bytes().any(|digit| digit != b'0'))
}

fn in_hex(id: Raw, digits: usize) -> Option<Name> {
    if let Ok(integer) = id.get().parse::<u128>() {
        return Some(format!("{integer:0digits$x}").into());
    }
    let text = id.text().filter(|text| !text.is_empty())?;
    // Base64 is told by its length and padding, since a hex id is valid base64 too.
    if matches!(text.len(), 12 | 24)
        && text.ends_with('=')
        && let Ok(bytes) = base64::engine::general_purpose::STANDARD.decode(&*text)
    {
        return Some(hex::encode(bytes).into());
    }
    let bare = text.strip_prefix("0x").unwrap_or(&text);
    let is_upper_hex =
        bare.bytes().fold(false, |any, b| any | b.is_ascii_uppercase()) && bare.bytes().all(|b| b.is_ascii_hexdigit());
    Some(if is_upper_hex { bare.to_ascii_lowercase().into() } else { bare.into() })
}
