//! A tool's name as a verb and its nouns, in any style: `getUser`, `user_get`, `k8s.pod.get`, `mcp__crm__get_user`.

use super::verb::Verb;
use super::vocabulary::WORDS;
use crate::analysis::meaning::words::{Words, singular, stems, words};

/// Words past this many are not read.
const MAX_WORDS: usize = 24;

#[derive(Debug, Default)]
pub(super) struct ToolName {
    /// The MCP server, or empty.
    pub(super) server: String,
    pub(super) verb: Option<Verb>,
    pub(super) verb_word: String,
    /// In the singular, owners first: `add_note_to_order` has order, note.
    pub(super) nouns: Vec<String>,
    /// How many of the nouns stood before the verb.
    pub(super) leading: usize,
    pub(super) is_plural: bool,
    /// As in `change_level_by`.
    pub(super) ends_in_by: bool,
}

impl ToolName {
    pub(super) fn parse(name: &str) -> Self {
        let (server, own) = name.rsplit_once("__").unwrap_or(("", name));
        let (server, own) = if words(own).len() > 1 || server.starts_with("mcp") { (server, own) } else { ("", name) };
        let server = words(server).into_iter().filter(|word| word != "mcp").collect::<Vec<_>>().join("_");
        let mut all = join_phrasal_verbs(words(own));
        all.truncate(MAX_WORDS);
        let last_segment = own.rsplit(['.', '/', ':']).next().map_or(0, |segment| words(segment).len());
        let found = find_verb(&all, all.len().saturating_sub(last_segment)).or_else(|| find_verb(&all, 0));

        let mut parsed = Self { server, ends_in_by: all.last().is_some_and(|last| last == "by"), ..Self::default() };
        let (mut before, mut after) = (&all[..0], &all[..]);
        if let Some((place, verb)) = found {
            (parsed.verb, parsed.verb_word) = (Some(verb), singular(&all[place]));
            (before, after) = (&all[..place], &all[place + 1..]);
        }
        // `get_or_create_user` creates.
        if let [link, second, rest @ ..] = after
            && Words("or and").has(link)
            && let Some((verb, _)) = Verb::of(second).filter(|(verb, _)| verb.mutates())
        {
            let is_upsert = link == "or" && (verb == Verb::Create || parsed.verb == Some(Verb::Create));
            (parsed.verb, after) = (Some(if is_upsert { Verb::Put } else { verb }), rest);
        }
        let after = after.split(|word| WORDS.conditions.has(word)).next().unwrap_or_default();
        let owners_first = after.split(|word| WORDS.prepositions.has(word)).rev().flatten();
        let is_noun = |word: &&String| !WORDS.fillers.has(word);
        let nouns: Vec<&String> = before.iter().chain(owners_first).filter(is_noun).collect();
        parsed.leading = before.iter().filter(is_noun).count();
        parsed.is_plural = nouns.last().is_some_and(|last| singular(last) != **last);
        parsed.nouns = nouns.into_iter().map(|noun| singular(noun)).collect();
        parsed
    }

    /// Takes the verb from the start of a description, such as "Returns the open orders", or from an action.
    pub(super) fn borrow_verb(&mut self, text: &str) -> bool {
        let start = &text[..text.floor_char_boundary(200)];
        let Some(word) = stems(start).into_iter().find(|word| !WORDS.openers.has(word)) else { return false };
        let verb = if Words("return provide give").has(&word) {
            Some(Verb::Read)
        } else {
            Verb::of(&word).map(|(verb, _)| verb)
        };
        if verb.is_some() {
            (self.verb, self.verb_word) = (verb, word);
        }
        verb.is_some()
    }

    /// The verb and the nouns.
    pub(super) fn words(&self) -> Vec<String> {
        self.nouns.iter().chain([&self.verb_word]).cloned().collect()
    }
}

fn join_phrasal_verbs(mut words: Vec<String>) -> Vec<String> {
    let is_phrasal =
        |pair: &[String]| Words("up in out back down off").has(&pair[1]) && Verb::of(&pair.concat()).is_some();
    if let Some(place) = words.windows(2).position(is_phrasal) {
        let particle = words.remove(place + 1);
        words[place].push_str(&particle);
    }
    words
}

/// The place and meaning of the verb among the words from `start` on.
fn find_verb(words: &[String], start: usize) -> Option<(usize, Verb)> {
    let meaning = |(place, word): (usize, &String)| {
        let (verb, is_sure) = match word.as_str() {
            // `pod_log` shows one, and `log_visit` writes one.
            "log" | "logs" if place > start || word == "logs" => (Verb::List, false),
            // `sales_report` is a thing, and `report_sale` a deed.
            "report" | "quote" | "rate" | "review" if place > start => return None,
            // Of plurals, only such as `details` and `stats` stand for a verb.
            _ => Verb::of(word)
                .or_else(|| Verb::of(&singular(word)).filter(|(verb, is_sure)| verb.observes() && !is_sure))?,
        };
        Some((place, verb, is_sure))
    };
    let verbs: Vec<(usize, Verb, bool)> = words.iter().enumerate().skip(start).filter_map(meaning).collect();
    let (first, last) = (verbs.first()?, verbs.last()?);
    // In `order_status` the first word is the noun, and in `change_status` it is the verb.
    let is_noun_first = WORDS.thing_verbs.has(&words[first.0]) && last.0 + 1 == words.len();
    // In `share_mailing_list` a later word only looks like a verb.
    let is_verb_first = first.0 == start && words.len() > start + 2 && !is_noun_first && first.1.mutates();
    let sure = verbs.iter().filter(|(place, _, is_sure)| *is_sure && (!is_verb_first || *place <= start + 1));
    let sure = sure.min_by_key(|(_, verb, _)| *verb == Verb::Manage);
    let (place, verb, _) = sure.unwrap_or(if is_noun_first { last } else { first });
    Some((*place, *verb))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verb_is_found_in_any_style() {
        for (name, verb, nouns) in [
            ("getUser", Verb::Read, "user"),
            ("user_get", Verb::Read, "user"),
            ("k8s.pod.get", Verb::Read, "k8s pod"),
            ("mcp__crm__get_user", Verb::Read, "user"),
            ("search.index.delete", Verb::Delete, "search index"),
            ("order_status", Verb::Read, "order"),
            ("change_status", Verb::Set, "status"),
            ("schedule_update", Verb::Set, "schedule"),
            ("mark_as_read", Verb::Set, ""),
            ("AddNoteToOrder", Verb::Add, "order note"),
            ("look-up-customer-by-email", Verb::Read, "customer"),
            ("get_or_create_label", Verb::Put, "label"),
            ("bulk_update_rows_if_unchanged", Verb::Set, "row"),
        ] {
            let parsed = ToolName::parse(name);
            assert_eq!((parsed.verb, parsed.nouns.join(" ")), (Some(verb), nouns.to_owned()), "{name}");
        }
    }
}
