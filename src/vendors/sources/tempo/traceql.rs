//! Searches in TraceQL.

use std::collections::BTreeSet;

use crate::analysis::trace::search_keys::{self, ORIGIN, TOOL_MARKS, TOOL_SPAN_NAMES};
use crate::vendors::sources::search::{any_of, quoted};
use crate::vendors::sources::{Search, Target};

pub(super) fn matching(search: &Search) -> String {
    let marks = TOOL_MARKS.map(|(key, value)| format!("span.{key} = {}", quoted(value)));
    let names = TOOL_SPAN_NAMES.map(|name| format!("name = {}", quoted(name)));
    let is_tool_call = any_of(marks.into_iter().chain(names), "||");
    match &search.target {
        Target::Sessions(ids) => all([any_fits(search_keys::sessions(), &one_of(ids))]),
        Target::Values(values) => {
            all([is_tool_call, any_fits(search_keys::arguments(), &format!("(?s).*({}).*", one_of(values)))])
        }
        Target::ToolCalls | Target::OtherServices => all(of_services(search).into_iter().chain([is_tool_call])),
    }
}

/// Has Tempo list all that is read of each matching span.
pub(super) fn with_tool_calls(query: &str) -> String {
    let own = BTreeSet::from_iter(search_keys::of_tool_spans()).into_iter().map(|key| format!("span.{key}"));
    let attributes = Vec::from_iter(ORIGIN.map(|key| format!("resource.{key}")).into_iter().chain(own));
    format!("{query} | select(name, status, statusMessage, span:parentID, {})", attributes.join(","))
}

/// Tempo lists the attributes that a query compares, so this gives each trace's session, and its user beside that.
pub(super) fn with_any_session(search: &Search) -> String {
    let query = all(of_services(search).into_iter().chain([any_fits(search_keys::sessions(), ".+")]));
    let users = Vec::from_iter(search_keys::users().map(|key| format!("span.{key}")));
    format!("{query} | select({})", users.join(","))
}

fn of_services(search: &Search) -> Vec<String> {
    let compare =
        |sign| search.services.iter().map(move |name| format!("resource.service.name {sign} {}", quoted(name)));
    if search.target == Target::OtherServices || search.services.is_empty() {
        return compare("!=").collect();
    }
    vec![any_of(compare("="), "||")]
}

fn all(conditions: impl IntoIterator<Item = String>) -> String {
    format!("{{ {} }}", Vec::from_iter(conditions).join(" && "))
}

fn any_fits(keys: impl Iterator<Item = &'static str>, pattern: &str) -> String {
    any_of(keys.map(|key| format!("span.{key} =~ {}", quoted(pattern))), "||")
}

/// A hyphen needs no escape, and ids have so many that a proxy would refuse the URL.
fn one_of(texts: &[String]) -> String {
    let escaped = |text: &String| Vec::from_iter(text.split('-').map(regex::escape)).join("-");
    Vec::from_iter(texts.iter().map(escaped)).join("|")
}
