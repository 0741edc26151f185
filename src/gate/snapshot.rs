//! What an agent saw of a resource, and how that differs from what is there now.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

use super::call::ReadRequest;
use crate::analysis::meaning::{Access, CanonicalValue, Effect, leaves};
use crate::analysis::trace::text::one_line;

const MAX_CHANGED_LINES: usize = 40;
const MAX_LINE_CHARS: usize = 200;
const LONGEST_DIFF: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Snapshot {
    pub read: Arc<ReadRequest>,
    pub is_partial: bool,
    pub state: State,
    pub version: Option<Value>,
}

/// A resource as text that can be compared line by line. `None` if it does not exist.
#[derive(Clone, PartialEq)]
pub(super) struct State(Option<Arc<str>>);

impl Snapshot {
    /// `None` unless the access is a read that showed how things stand.
    pub fn of(access: &Access, read: &Arc<ReadRequest>) -> Option<Self> {
        (access.is_read() && access.saw_state()).then(|| Self {
            read: read.clone(),
            is_partial: access.effect == Effect::Read { partial: true },
            state: State::shown_by(access),
            version: access.version_as_given(),
        })
    }

    pub fn bytes(&self) -> usize {
        self.state.0.as_deref().map_or(0, str::len)
            + self.read.arguments.as_ref().map_or(0, |arguments| arguments.get().len())
            + self.version.as_ref().map_or(0, |version| version.to_string().len())
    }
}

impl State {
    /// A `value` that was only guessed may be one field of several, so then the whole result counts.
    fn shown_by(read: &Access) -> Self {
        Self(match &read.value {
            Some(CanonicalValue::Null) => None,
            Some(CanonicalValue::Json(json)) if !read.rule.is_inferred() => {
                Some(serde_json::from_str(json).map_or_else(|_| (**json).into(), |value| text(&value)))
            }
            Some(value) if !read.rule.is_inferred() => Some(value.to_string().into()),
            _ => Some(text(&read.result())),
        })
    }

    pub fn exists(&self) -> bool {
        self.0.is_some()
    }

    /// What the agent's own edit makes of it, if that can be told. A wrong guess costs the agent only a read.
    pub fn after(&self, effect: &Effect) -> Option<Self> {
        let text = self.0.as_deref()?;
        let edited = match effect {
            Effect::Patch(patch) => patch.applied_to(text)?,
            Effect::Delta(amount) => (CanonicalValue::from(&Value::from(text)).number()? + (*amount)?).to_string(),
            _ => return None,
        };
        Some(Self(Some(edited.into())))
    }

    /// Whether it differs from `now` only in lines that also differ between two reads in a row, such as a request id.
    pub fn is_same_but_for_noise(&self, now: &Self, again: &Self) -> bool {
        let [Some(seen), Some(now), Some(again)] = [self, now, again].map(|state| state.0.as_deref()) else {
            return false;
        };
        let [seen, now, again] = [seen, now, again].map(|text| text.lines().collect::<Vec<_>>());
        // A value that is changing quickly looks like noise too, so noise must say what it is.
        let is_noise = |[seen, now, again]: [&str; 3]| {
            let key = |line: &str| line.split_once("\": ").map(|(key, _)| key.to_lowercase());
            now != again && key(seen) == key(now) && key(now).is_some_and(|key| names_the_request(&key))
        };
        let mut lines = seen.iter().zip(&now).zip(&again).map(|((seen, now), again)| [*seen, *now, *again]);
        seen.len() == now.len() && now.len() == again.len() && lines.all(|line| line[0] == line[1] || is_noise(line))
    }

    /// What has changed, for the agent to read.
    pub fn change_to(&self, now: &Self) -> String {
        let is_short = |text: &str| !text.is_empty() && one_line(text, MAX_LINE_CHARS) == text;
        match (self.0.as_deref(), now.0.as_deref()) {
            (None, _) => "It did not exist, and now it does.".to_owned(),
            (_, None) => "It no longer exists.".to_owned(),
            (Some(seen), Some(now)) if is_short(seen) && is_short(now) => format!("It was {seen}, and is now {now}."),
            (Some(seen), Some(now)) => {
                let diff = TextDiff::configure().timeout(LONGEST_DIFF).diff_lines(seen, now);
                let diff = diff.unified_diff().context_radius(1).missing_newline_hint(false).to_string();
                let mut lines = diff.lines().map(|line| &line[..line.floor_char_boundary(MAX_LINE_CHARS)]);
                let shown = lines.by_ref().take(MAX_CHANGED_LINES).collect::<Vec<_>>().join("\n");
                format!("What changed:\n{shown}{}", if lines.next().is_some() { "\n(and more)" } else { "" })
            }
        }
    }
}

/// Whether a read made just after a replace lacks the plain value that was written.
pub(super) fn contradicts(read: &Access, write: &Access) -> bool {
    let is_comparable =
        read.effect == Effect::Read { partial: false } && matches!(write.effect, Effect::Replace { .. });
    let Some(written @ (CanonicalValue::Number(_) | CanonicalValue::Text(_))) =
        write.value.as_ref().filter(|_| is_comparable)
    else {
        return false;
    };
    if read.value.is_some() && read.field() == write.field() {
        return read.value.as_ref() != Some(written);
    }
    // The text of a file may have been taken for the JSON that it holds.
    let result = read.result();
    let mut shown = leaves(read.call.result.value()).chain(leaves(&result));
    !shown.any(|leaf| CanonicalValue::from(leaf) == *written)
}

fn names_the_request(key: &str) -> bool {
    ["request", "trace", "time", "_at", "now", "as_of", "asof", "elapsed", "duration", "latency", "took", "fetched"]
        .iter()
        .any(|word| key.contains(word))
}

/// A result that only wraps a text, as a file's does, is that text.
fn text(value: &Value) -> Arc<str> {
    let sole_field = value.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
    if let Some(text) = sole_field.unwrap_or(value).as_str() {
        return text.into();
    }
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    format!("{sorted:#}").into()
}
