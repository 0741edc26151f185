//! A spreadsheet's rows as a record whose fields are cells.

use serde_json::{Map, Value};

/// A larger range is taken as one value.
const MAX_CELLS: usize = 10_000;

/// The cells that `rows` fill from the start of `range`, such as `Budget!B2:C3`; `None` if that is no range.
pub(super) fn cells(range: &str, rows: &Value) -> Option<Map<String, Value>> {
    let (sheet, range) = range
        .rsplit_once('!')
        .map_or((String::new(), range), |(sheet, range)| (format!("{}!", sheet.trim_matches('\'')), range));
    let start = range.split(':').next()?.replace('$', "").to_ascii_uppercase();
    let (letters, digits) = start.split_at(start.find(|c: char| !c.is_ascii_uppercase()).unwrap_or(start.len()));
    let first_row: usize = if digits.is_empty() { 1 } else { digits.parse::<u32>().ok()? as usize };
    let first_column =
        (1..=3).contains(&letters.len()).then(|| letters.bytes().fold(0, |n, b| 26 * n + usize::from(b - b'A') + 1))?;

    let mut cells = Map::new();
    for (row, values) in (first_row..).zip(members(rows)) {
        for (column, value) in (first_column..).zip(members(values)) {
            cells.insert(format!("{sheet}{}{row}", column_name(column)), value.clone());
            if cells.len() > MAX_CELLS {
                return None;
            }
        }
    }
    Some(cells)
}

fn members(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// `A` for 1, and `AA` for 27.
fn column_name(column: usize) -> String {
    if column == 0 {
        String::new()
    } else {
        column_name((column - 1) / 26) + &char::from(b'A' + ((column - 1) % 26) as u8).to_string()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rows_fill_their_range_from_its_start() {
        let named = |range, rows| cells(range, &rows).map(Value::Object);
        assert_eq!(named("$z$9:AA10", json!([[1, 2], [3]])), Some(json!({"Z9": 1, "AA9": 2, "Z10": 3})));
        assert_eq!(named("'My sheet'!B:B", json!(7)), Some(json!({"My sheet!B1": 7})));
        assert_eq!(named("totals", json!([[1]])), None);
    }
}
