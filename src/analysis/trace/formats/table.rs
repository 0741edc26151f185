//! Tables, such as CSV and TSV. Each row becomes a record whose keys are the header's cells.

use std::sync::LazyLock;

use csv::{ReaderBuilder, StringRecord, Trim};
use regex::Regex;
use serde_json::Value;

use super::fields::Field;
use super::layout::is_filler;
use crate::analysis::trace::json::Raw;
use crate::analysis::trace::text::excerpt;

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];

/// How many lines of titles and notes may stand above the header.
const MAX_TITLE_LINES: usize = 50;
/// Each row repeats the header as its keys.
const MAX_HEADER_BYTES: usize = 64 << 10;

pub(super) struct Table<'a> {
    header: StringRecord,
    separator: u8,
    /// The text below the header.
    body: &'a str,
}

pub(super) enum Row {
    /// As a JSON object.
    Record(String),
    /// A title or a remark.
    OneCell(String),
    /// With the reason.
    Unreadable(String),
}

impl<'a> Table<'a> {
    /// The table under the first line that names the columns of calls, spans, changes or log lines.
    pub(super) fn find(text: &'a str) -> Option<Self> {
        let top = &text[..text.floor_char_boundary(2 * MAX_HEADER_BYTES)];
        let lines = top.split_inclusive(['\n', '\r']).take_while(|line| !line.contains('{'));
        let mut offset = 0;
        for line in lines.take(2 * MAX_TITLE_LINES) {
            offset += line.len();
            for separator in SEPARATORS.into_iter().filter(|_| line.len() <= MAX_HEADER_BYTES) {
                if let Some(header) = records(line, separator).flatten().next().filter(is_header) {
                    return Some(Self { header, separator, body: &text[offset..] });
                }
            }
        }
        None
    }

    /// Each row that holds anything, with the text from its start on.
    pub(super) fn rows(&self) -> impl Iterator<Item = (&'a str, Row)> {
        records(self.body, self.separator).filter_map(|cells| {
            let cells = match cells {
                Ok(cells) => cells,
                Err(error) => return Some((self.body, Row::Unreadable(error.to_string()))),
            };
            let offset = cells.position().map_or(0, |position| position.byte() as usize);
            Some((self.body.get(offset..).unwrap_or(self.body).trim_start(), self.row(&cells)?))
        })
    }

    fn row(&self, cells: &StringRecord) -> Option<Row> {
        let mut filled = cells.iter().filter(|cell| !cell.chars().all(|c| is_filler(c) || c == '-' || c == ':'));
        let first = filled.next()?;
        // Joined files repeat their header.
        if cells.iter().map(|cell| cell.trim_start_matches(is_filler)).eq(&self.header) {
            return None;
        }
        if filled.next().is_none() && !first.contains('{') {
            return Some(Row::OneCell(first.to_owned()));
        }
        let is_short = self.header.iter().skip(cells.len()).any(|name| !name.is_empty());
        let is_long = cells.iter().skip(self.header.len()).any(|cell| !cell.is_empty());
        if is_short || is_long {
            let (found, expected) = (cells.len(), self.header.len());
            return Some(Row::Unreadable(format!(
                "the row has {found} cells and the header {expected}; check its quotes, and that it is not cut short"
            )));
        }
        if let Some((name, cell)) =
            self.header.iter().zip(cells).find(|(name, cell)| is_formatted_number(cell) && holds_data(name))
        {
            let (name, cell) = (excerpt(name, 40), excerpt(cell, 40));
            return Some(Row::Unreadable(format!(
                "\"{name}\" is {cell}, whose separators are ambiguous; write it like 1234.5, or use JSON if it is text"
            )));
        }
        let fields: Vec<String> = self.header.iter().zip(cells).filter_map(|(name, cell)| field(name, cell)).collect();
        Some(Row::Record(format!("{{{}}}", fields.join(","))))
    }
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    builder.from_reader(text.as_bytes()).into_records()
}

fn is_header(cells: &StringRecord) -> bool {
    let fields: Vec<Field> = cells.iter().filter_map(Field::named).collect();
    let has = |field| fields.contains(&field);
    let has_subject = has(Field::Tool) || has(Field::Name) || has(Field::Resource) || has(Field::Message);
    let has_detail = has(Field::Args) || has(Field::Start) || has(Field::Time);
    has_subject && has_detail || (has(Field::Tool) || has(Field::Resource)) && fields.len() > 1
}

/// Whether a column's cells are compared with what calls read and wrote.
fn holds_data(name: &str) -> bool {
    matches!(Field::named(name), Some(Field::Value | Field::Result)) || Field::of_part(name).is_some()
}

/// As a spreadsheet shows one: `1,234.5`, `1 234,5` or `1.2345E+03`. Taken for text, it would differ from its own value.
fn is_formatted_number(cell: &str) -> bool {
    static FORMATTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"^-?(?:[0-9]{1,3}(?:[,\s'][0-9]{3})+(?:[.,][0-9]+)?|[0-9][0-9.]*,[0-9]+|[0-9][.,][0-9]+E[+-][0-9]+)$",
        )
        .expect("the pattern is valid")
    });
    FORMATTED.is_match(cell)
}

/// A cell as a JSON field. An empty one is left out, except that an empty end says that the call never ended.
fn field(name: &str, cell: &str) -> Option<String> {
    let key = Value::from(name);
    if matches!(cell, "" | "null" | "NULL" | "\\N") {
        return (Field::named(name) == Some(Field::End)).then(|| format!("{key}:null"));
    }
    // Numbers stay text, so that an id keeps its digits.
    Some(match cell {
        "true" | "True" | "TRUE" => format!("{key}:true"),
        "false" | "False" | "FALSE" => format!("{key}:false"),
        _ if cell.starts_with(['{', '[']) && Raw::new(cell).is_some() => format!("{key}:{cell}"),
        _ => format!("{key}:{}", Value::from(cell)),
    })
}
