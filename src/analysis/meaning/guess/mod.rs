//! Guesses what tools do from their names, arguments, results, descriptions and annotations.
//!
//! It guesses once for a set of tools, never once a call. A false alarm costs more than a miss, so a tool in doubt
//! gets a resource of its own, no value, or no rule at all.

mod argument;
mod name;
mod place;
mod rule;
mod tool;
mod value;
mod verb;
mod vocabulary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

pub(super) use self::argument::is_version;
use self::argument::{Role, role};
use self::name::ToolName;
use self::place::{Place, places};
use self::rule::Guess;
use self::tool::Tool;
use self::verb::Verb;
use self::vocabulary::WORDS;
use super::Certainty;
use super::cache::Cache;
use super::proposal::Proposal;
use super::signature::{Shape, Signature};
use super::words::{Words, plural, stems, words};

/// Each tool is compared with every other. Those past this many stay unknown.
pub(super) const MAX_TOOLS: usize = 2000;

/// A proposal for each tool whose effect can be told.
pub(super) fn proposals<'s>(signatures: &[(&'s str, &'s Signature)]) -> Vec<(&'s str, Proposal)> {
    // Tools that were only offered make room for those that were called.
    let (called, offered): (Vec<_>, Vec<_>) = signatures.iter().partition(|(_, signature)| signature.was_called);
    let tools = called.into_iter().chain(offered).filter_map(|&(name, signature)| Tool::new(name, signature));
    let mut tools: Vec<Tool> = tools.take(MAX_TOOLS).collect();
    tools.sort_by_key(|tool| tool.full_name);
    part_systems(&mut tools);
    let places = places(&tools);
    let guesses: Vec<Guess> = tools.iter().zip(&places).map(|(tool, place)| Guess { tool, place }).collect();
    let proposal = |guess: &Guess| Proposal {
        certainty: Certainty::Guessed,
        because: format!("guessed from {}", guess.tool.reason),
        table: guess.table(&guesses),
    };
    tools.iter().map(|tool| tool.full_name).zip(guesses.iter().map(proposal)).collect()
}

/// The pattern of what a tool changes, as far as the tool alone says it. No other call can alter this.
pub(super) fn own_pattern(name: &str, signature: &Signature) -> String {
    let Some(tool) = Tool::new(name, signature).filter(|tool| tool.verb.mutates()) else { return name.to_owned() };
    let tools = [tool];
    let mut place = places(&tools).remove(0);
    // Optional arguments come and go with the calls that are at hand.
    place.members.clear();
    if tools[0].verb == Verb::Transfer && WORDS.accounts.has(&place.kind) {
        place.part = Some("balance".to_owned());
    }
    place.template_with(|_| Some("*".to_owned()))
}

/// Where one noun comes with several qualifiers, they name different things: sales orders and purchase orders.
fn part_systems(tools: &mut [Tool]) {
    let noun = |tool: &Tool| (tool.name.server.clone(), tool.head().map(str::to_owned));
    let mut qualifiers = BTreeMap::<_, BTreeSet<String>>::new();
    // A list's qualifier is more often a filter, as in `list_open_orders`.
    for tool in tools.iter().filter(|tool| tool.verb != Verb::List && !tool.name.is_plural) {
        qualifiers.entry(noun(tool)).or_default().extend(Some(tool.qualifier()).filter(|word| !word.is_empty()));
    }
    for tool in tools {
        let qualifier = tool.qualifier();
        if qualifiers.get(&noun(tool)).is_some_and(|known| known.len() > 1 && known.contains(&qualifier)) {
            tool.family.system = qualifier;
        }
    }
}

/// The name under which things of this kind are made, where nothing says whose they are.
fn collection_of(place: &Place) -> String {
    Place { kind: plural(&place.kind), ..place.clone() }.root()
}

/// Whether `action` says what this tool does, as in `manage_user(action)`, and is not something that it writes.
pub(super) fn is_picked_by(name: &str, action: &str) -> bool {
    let Some(verb) = verb_of(action) else { return false };
    match ToolName::parse(name).verb {
        _ if Words("GET HEAD POST PUT PATCH DELETE").has(action) => false,
        None | Some(Verb::Manage | Verb::Adjust) => true,
        Some(Verb::Set) => verb.shifts() || Words("set replace add remove append").has(action),
        Some(_) => false,
    }
}

pub(super) fn is_verb(action: &str) -> bool {
    verb_of(action).is_some()
}

fn verb_of(action: &str) -> Option<Verb> {
    Some(Verb::of(words(action).first()?)?.0)
}

/// Whether a tool's name says that it only keeps a text, passes it on or thinks about it.
pub(super) fn only_handles_text(name: &str) -> bool {
    let name = ToolName::parse(name);
    matches!(name.verb, Some(Verb::Send | Verb::Inert | Verb::Append)) || Words("save explain").has(&name.verb_word)
}

/// The rules ask this of the same few names for every call.
fn role_of(name: &str) -> Role {
    static ROLES: LazyLock<Cache<Role>> = LazyLock::new(Cache::default);
    ROLES.get_or_make(name, || role(name, &stems(name), &Shape::default()))
}

pub(super) fn is_identifier(name: &str) -> bool {
    role_of(name) == Role::Id
}

/// It says how to answer, and not what about.
pub(super) fn is_option(name: &str) -> bool {
    matches!(role_of(name), Role::Option | Role::Range | Role::Query)
}

pub(super) fn is_content(name: &str) -> bool {
    WORDS.contents.has_last(&stems(name))
}

pub(crate) fn is_remark(name: &str) -> bool {
    role_of(name) == Role::Remark
}

pub(crate) fn is_amount(name: &str) -> bool {
    role_of(name) == Role::Plain && WORDS.amounts.has_any(&stems(name))
}

/// It names something that only one can have at a time.
pub(crate) fn is_for_one(name: &str) -> bool {
    WORDS.for_one.has_any(&stems(name))
}

/// It says who an act is for, or by.
pub(crate) fn is_person(name: &str) -> bool {
    let words = stems(name);
    WORDS.people.has_any(&words) || WORDS.contacts.has_any(&words) || words.last().is_some_and(|last| last == "by")
}
