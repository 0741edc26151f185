//! The values in a call's statements, under the names that the statements give them. Redaction goes by those.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::Value;

use super::{LanguageCounts, Languages};
use crate::analysis::meaning::view::CallView;
use crate::analysis::meaning::{Outcome, leaves};
use crate::analysis::trace::ToolCall;

/// One object for what each statement was given, and one for what it read or wrote, of the texts that are `wanted`.
pub(crate) fn stated_values(call: &ToolCall, wanted: impl Fn(&str) -> bool) -> Vec<Value> {
    static LANGUAGES: LazyLock<Languages> = LazyLock::new(|| Languages::new(&BTreeMap::new()));
    let view = CallView::new(call);
    let mut reader = LANGUAGES.reader(&view, 0, Outcome::Ok);
    for argument in leaves(&view.args) {
        let mut counts = LanguageCounts::default();
        argument.as_str().filter(|text| wanted(text)).into_iter().for_each(|text| counts.count(text));
        if counts.sql > 0 {
            reader.sql_argument(argument);
        } else if counts.shell > 0 || argument.as_str().is_some_and(|text| text.contains("sql ") && wanted(text)) {
            reader.shell(argument);
        }
    }
    let mut values = Vec::new();
    for access in &reader.accesses {
        values.extend(access.is_statement().then(|| access.arguments().into_owned()));
        let value = access.value.iter().map(|value| value.to_json());
        values
            .extend(value.map(|value| access.field().map_or(value.clone(), |name| Value::from_iter([(name, value)]))));
    }
    values
}
