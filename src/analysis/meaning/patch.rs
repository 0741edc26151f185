//! An edit in place: the text that it takes out, and the text that it puts in.

use serde_json::Value;

use super::words::{Words, words};

/// The texts of one call's edits. Both lists are empty where they are unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Patch {
    pub(crate) old: Vec<String>,
    pub(crate) new: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Old,
    /// The old text, but only beside a new one: `search` alone is a query.
    Sought,
    New,
    Diff,
}

impl Patch {
    /// The patch that arguments such as `old_text` and `new_text` describe, alone or in a list of edits.
    pub(super) fn implied_by(args: &Value) -> Option<Self> {
        let nested = args.as_object()?.values().filter_map(Value::as_array).flatten();
        let mut patch = None::<Self>;
        for edit in std::iter::once(args).chain(nested).filter_map(Value::as_object) {
            let text =
                |wanted| edit.iter().find(|(key, value)| value.is_string() && side(key) == Some(wanted))?.1.as_str();
            if let Some(old) = text(Side::Old).or_else(|| text(Side::New).and(text(Side::Sought))) {
                let patch = patch.get_or_insert_default();
                patch.old.push(old.to_owned());
                patch.new.extend(text(Side::New).map(str::to_owned));
            } else if text(Side::Diff).is_some() {
                patch.get_or_insert_default();
            }
        }
        patch
    }

    /// Whether `content` holds all the new text; `None` if that text is unknown.
    ///
    /// Lines are looked for one by one and without their spaces, since tools number and indent what they show.
    pub(crate) fn is_shown_by(&self, content: &str) -> Option<bool> {
        let mut lines =
            self.lasting_text().flat_map(str::lines).map(without_spaces).filter(|line| !line.is_empty()).peekable();
        lines.peek()?;
        let content = without_spaces(content);
        Some(lines.all(|line| content.contains(&line)))
    }

    /// What it makes of `content`; `None` if its texts are unknown, or are not there word for word.
    pub(crate) fn applied_to(&self, content: &str) -> Option<String> {
        let edits = (!self.old.is_empty() && self.old.len() == self.new.len()).then(|| self.old.iter().zip(&self.new));
        edits?.try_fold(content.to_owned(), |text, (old, new)| text.contains(old).then(|| text.replacen(old, new, 1)))
    }

    /// Whether it edits text that `earlier` put in.
    pub(crate) fn builds_on(&self, earlier: &Self) -> bool {
        let needs = |old: &String| earlier.new.iter().any(|new| touches(old, new)) && !earlier.old.contains(old);
        self.old.iter().any(needs)
    }

    /// Whether it could have removed text that `other` put in.
    pub(crate) fn could_undo(&self, other: &Self) -> bool {
        self.old.is_empty() && self.new.is_empty()
            || self.old.iter().any(|old| other.new.iter().any(|new| touches(old, new)))
    }

    /// The new texts that no later edit of the same call changes again.
    fn lasting_text(&self) -> impl Iterator<Item = &str> {
        /// Comparing every edit with every other is for the few that a call really has.
        const MAX_EDITS: usize = 64;
        let lasts = |(place, new): &(usize, &String)| !self.old.iter().skip(place + 1).any(|old| touches(old, new));
        self.new.iter().enumerate().take(MAX_EDITS).filter(lasts).map(|(_, new)| new.as_str())
    }
}

fn touches(old: &str, new: &str) -> bool {
    let shares_a_line = |a: &str, b: &str| a.lines().map(str::trim).any(|line| !line.is_empty() && b.contains(line));
    shares_a_line(old, new) || shares_a_line(new, old)
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

/// Whether arguments of these names make a call an edit in place.
pub(super) fn describe_an_edit<'n>(names: impl IntoIterator<Item = &'n str>) -> bool {
    let sides: Vec<Side> = names.into_iter().filter_map(side).collect();
    let has = |side| sides.contains(&side);
    has(Side::Old) || has(Side::Diff) || has(Side::Sought) && has(Side::New)
}

fn side(key: &str) -> Option<Side> {
    const TEXTS: Words = Words("text string str content code source block snippet line lines passage fragment with");
    const OPENINGS: [&str; 12] =
        ["old", "original", "find", "search", "before", "match", "target", "new", "replace", "after", "diff", "patch"];
    // Every argument of every update comes here, and few are worth splitting into words.
    let start = key.trim_start_matches(|c: char| !c.is_alphanumeric());
    let starts_with = |word: &str| start.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    if !OPENINGS.into_iter().any(starts_with) {
        return None;
    }
    let words = words(key);
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let (first, rest) = words.split_first()?;
    let is_text = rest.iter().all(|word| TEXTS.has(word));
    match *first {
        "old" | "original" if is_text => Some(Side::Old),
        "find" | "search" if is_text && !rest.is_empty() || words == ["find"] => Some(Side::Old),
        "search" | "before" | "match" if is_text => Some(Side::Sought),
        "target" if is_text && !rest.is_empty() => Some(Side::Sought),
        "new" | "replace" | "replacement" | "after" if is_text => Some(Side::New),
        "diff" | "patch" if is_text => Some(Side::Diff),
        _ => None,
    }
}
