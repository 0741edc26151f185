//! JSON for standard output, which may be a terminal.

use std::io::{self, Write};

use crate::analysis::trace::text::is_control;

/// Writes JSON and a line feed. JSON itself escapes only the controls below a space, and a terminal obeys others too.
pub(super) fn write_json(out: &mut impl Write, json: &str) -> io::Result<()> {
    let mut written = 0;
    for (at, control) in json.char_indices().filter(|&(_, character)| character > '~' && is_control(character)) {
        write!(out, "{}\\u{:04x}", &json[written..at], u32::from(control))?;
        written = at + control.len_utf8();
    }
    writeln!(out, "{}", &json[written..])
}
