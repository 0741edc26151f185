//! The rows that came back, and how many changed, from JSON, a repr or a table in text.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use crate::analysis::meaning::outcome::text_of;
use crate::analysis::meaning::record::parse;
use crate::analysis::meaning::view::members;
use crate::analysis::meaning::{CanonicalValue, leaves};
use crate::analysis::trace::Name;

/// Of a longer result, the first rows are kept.
const MAX_ROWS: usize = 200;

static COUNT: LazyLock<Regex> = LazyLock::new(|| {
    let labelled = r"(?:affected|changed|matched|updated|deleted)[ _]?(?:rows|count)|rows?[ _]?(?:affected|changed|matched|updated|deleted|count)|changes";
    let forms = [
        r"(?:^|\n|\x22)(?:UPDATE|DELETE|MERGE|INSERT [0-9]+) ([0-9]+)\b".to_owned(),
        format!(r"(?:{labelled})[\x22':= \[]{{1,5}}([0-9]+)"),
        r"\b([0-9]+|no) (?:row|record|result)".to_owned(),
    ];
    Regex::new(&format!("(?i-u){}", forms.join("|"))).expect("the pattern is valid")
});

/// Each as an object with names in lower case; `None` if the result does not say. `columns` are those that were selected.
pub(super) fn rows(result: &Value, columns: Option<&[Name]>) -> Option<Vec<Value>> {
    let (rows, header) = match result {
        Value::String(text) => {
            return parse(text).and_then(|parsed| rows(&parsed, columns)).or_else(|| table(text, columns));
        }
        Value::Array(rows) => (rows, None),
        Value::Object(fields) => {
            let is_header = |name: &str| ["columns", "fields", "column_names", "headers"].contains(&name);
            let inner = fields
                .iter()
                .find(|(name, value)| (value.is_array() || value.is_object()) && !is_header(name))
                .map(|(_, value)| value);
            match inner.or_else(|| members(result, &["result", "output", "stdout"]).next()) {
                Some(Value::Array(rows)) => {
                    (rows, fields.iter().find(|(name, _)| is_header(name)).and_then(|(_, header)| header.as_array()))
                }
                Some(inner) => return self::rows(inner, columns),
                None => return Some(vec![named(fields.iter().map(|(name, value)| (name.as_str(), value.clone())))]),
            }
        }
        Value::Number(_) | Value::Bool(_) => return Some(vec![named([(columns?.first()?.as_str(), result.clone())])]),
        Value::Null => return None,
    };
    let header =
        header.map(|header| Vec::from_iter(header.iter().filter_map(|name| name.get("name").unwrap_or(name).as_str())));
    let names = header.or_else(|| Some(columns?.iter().map(Name::as_str).collect()));
    let row = |row: &Value| match row {
        Value::Object(fields) => Some(named(fields.iter().map(|(name, value)| (name.as_str(), value.clone())))),
        cells => Some(named(
            names
                .as_ref()?
                .iter()
                .copied()
                .zip(cells.as_array().map_or(std::slice::from_ref(cells), Vec::as_slice).iter().cloned()),
        )),
    };
    rows.iter().take(MAX_ROWS).map(row).collect()
}

fn named<'n>(cells: impl IntoIterator<Item = (&'n str, Value)>) -> Value {
    cells.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect::<Map<_, _>>().into()
}

/// As psql, mysql, sqlite3 or Markdown print one.
fn table(text: &str, columns: Option<&[Name]>) -> Option<Vec<Value>> {
    let is_rule = |line: &str| line.chars().all(|c| "-+|=: ─┼┌┐└┘├┤┬┴".contains(c));
    let is_remark = |line: &str| !line.contains(['|', '\t']) && (COUNT.is_match(line) || line.starts_with("Empty set"));
    let lines = text.lines().map(str::trim).filter(|line| !is_rule(line) && !is_remark(line)).take(MAX_ROWS + 1);
    let separator = ['|', '│', '\t', ',']
        .into_iter()
        .find(|&it| text.contains(it) && (it != ',' || columns.is_none_or(|all| all.len() > 1)));
    let cells =
        |line| Vec::from_iter(str::trim_matches(line, ['|', '│']).split(separator.unwrap_or('\n')).map(str::trim));
    let mut lines: Vec<Vec<&str>> = lines.map(cells).collect();

    let is_header = |line: &Vec<&str>| {
        columns.is_none_or(|columns| {
            columns
                .iter()
                .zip(line)
                .any(|(name, cell)| name.eq_ignore_ascii_case(cell) || name.starts_with(&format!("{cell}(")))
        })
    };
    let has_rule = text.lines().any(|line| line.contains("--") && is_rule(line));
    let names: Vec<&str> = match lines.iter().position(is_header).or((has_rule && !lines.is_empty()).then_some(0)) {
        Some(place) if columns.is_some() || has_rule || lines.len() > 1 => lines.drain(..=place).next_back()?,
        _ if lines.is_empty() => Vec::new(),
        _ => columns?.iter().map(Name::as_str).collect(),
    };
    let cell = |text: &str| {
        if text.is_empty() || text == "NULL" { Value::Null } else { CanonicalValue::from(&Value::from(text)).to_json() }
    };
    let rows = lines.iter().filter(|line| line.len() == names.len());
    let rows: Vec<Value> = rows.map(|line| named(names.iter().copied().zip(line.iter().copied().map(cell)))).collect();
    (!rows.is_empty() || lines.is_empty()).then_some(rows)
}

/// What a count, a sum or an `EXISTS` came to.
pub(super) fn total(row: &Value) -> Option<CanonicalValue> {
    let total = match leaves(row).next()? {
        Value::Bool(flag) => u8::from(*flag).into(),
        Value::String(flag) if flag == "t" || flag == "f" => u8::from(flag == "t").into(),
        Value::Null => 0.into(),
        other => other.clone(),
    };
    CanonicalValue::from(&total).number().map(CanonicalValue::Number)
}

/// Whether a result says that its statement changed no row.
pub(super) fn changed_none(result: &Value, has_returning: bool) -> bool {
    changed_any(result, has_returning) == Some(false)
}

pub(super) fn changed_some(result: &Value, has_returning: bool) -> bool {
    changed_any(result, has_returning) == Some(true)
}

fn changed_any(result: &Value, has_returning: bool) -> Option<bool> {
    if has_returning && rows(result, Some(&[])).is_some_and(|rows| rows.is_empty()) {
        return Some(false);
    }
    let text = text_of(result).unwrap_or_default();
    let counts = COUNT.captures_iter(&text).filter_map(|found| found.iter().skip(1).flatten().next());
    let are_some = counts.map(|count| count.as_str() != "0" && !count.as_str().eq_ignore_ascii_case("no"));
    result.as_u64().map(|count| count > 0).or(are_some.max())
}

/// Whether its count may be of the rows that came back, which an update has none of.
pub(super) fn may_count_returned_rows(result: &Value) -> bool {
    let text = text_of(result).unwrap_or_default().to_lowercase();
    ["returned", "no result", "row_count"].iter().any(|words| text.contains(words))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rows_are_read_in_any_print() {
        let columns = ["sku".into(), "n".into()];
        for result in [
            json!([{"SKU": "A", "n": 4}]),
            json!({"rows": [["A", 4]], "columns": ["sku", "n"], "rowcount": 1}),
            json!("[('A', 4)]"),
            json!("A|4"),
            json!(" sku | n\n-----+---\n A   | 4\n(1 row)"),
            json!("+-----+---+\n| sku | n |\n+-----+---+\n| A   | 4 |\n+-----+---+\n1 row in set (0.00 sec)"),
            json!("Result:\n| sku | n |\n|---|---|\n| A | 4 |"),
            json!("sku,n\nA,4"),
        ] {
            assert_eq!(rows(&result, Some(&columns)), Some(vec![json!({"sku": "A", "n": 4})]), "{result}");
        }
        assert_eq!(rows(&json!(" sku | n\n-----+---\n(0 rows)"), Some(&columns)), Some(Vec::new()));
    }

    #[test]
    fn no_row_changed_is_told_in_any_words() {
        for none in [
            json!("UPDATE 0"),
            json!("INSERT 0 0"),
            json!([{"affected_rows": 0}]),
            json!({"rowsAffected": [0]}),
            json!("0 row(s) affected"),
        ] {
            assert!(changed_none(&none, false), "{none}");
        }
        for some in [
            json!("INSERT 0 1"),
            json!("0 rows affected. Rows matched: 1"),
            json!({"rows": [], "rowcount": 1}),
            json!("OK"),
        ] {
            assert!(!changed_none(&some, false), "{some}");
        }
    }
}
