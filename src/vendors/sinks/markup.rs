//! Notes in the markup of the places that show them.

use crate::analysis::report::Note;
use crate::analysis::report::markup::escape_markdown as escape;
pub(super) use crate::analysis::report::markup::{defuse, entities};
use crate::vendors::marker::marker;

/// The calls, in columns that only a fixed-width font keeps straight.
pub(super) fn code_block(rows: &[String]) -> Option<String> {
    (!rows.is_empty()).then(|| format!("```\n{}\n```", rows.join("\n").replace('`', "'")))
}

/// The whole note, starting with its marker.
pub(super) fn markdown(key: &str, note: &Note) -> String {
    format!("{} **{}**\n\n{}", marker(key), escape(&note.headline), markdown_body(note))
}

/// All but the headline.
pub(super) fn markdown_body(note: &Note) -> String {
    let after_calls = note.fix.iter().chain(&note.explanation).chain(&note.other_findings).chain([&note.coverage]);
    let link = note.links().map(|(label, link)| format!("[{label}]({})", link.replace('(', "%28").replace(')', "%29")));
    let paragraphs = (note.lead.as_deref().map(escape).into_iter())
        .chain(code_block(&note.calls))
        .chain(after_calls.map(|text| escape(text)))
        .chain(link);
    paragraphs.filter(|paragraph| !paragraph.is_empty()).collect::<Vec<_>>().join("\n\n")
}
