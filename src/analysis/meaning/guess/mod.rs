//! Guesses what tools do from their names, arguments, results, descriptions and annotations.
//!
//! It runs once for a set of tools, never once a call. A false alarm costs more than a miss, so a tool in doubt
//! gets a resource of its own, no value, or no rule at all.

mod argument;
mod name;
mod place;
mod rule;
mod tool;
mod value;
mod verb;

use std::collections::{BTreeMap, BTreeSet};

use self::argument::{Argument, Role};
use self::name::ToolName;
use self::place::{Place, places};
use self::rule::Guess;
use self::tool::Tool;
use self::value::field_like;
use self::verb::Verb;
use super::proposal::{Proposal, Source};
use super::signature::Signature;
use super::words::{Words, plural, words};

/// Each tool is compared with every other. Those past this many stay unknown.
pub(super) const MAX_TOOLS: usize = 2000;

/// A proposal for each tool whose effect can be told.
pub(super) fn proposals<'s>(signatures: &[(&'s str, &'s Signature)]) -> Vec<(&'s str, Proposal)> {
    // Tools that were only offered make room for those that were called.
    let (called, offered): (Vec<_>, Vec<_>) = signatures.iter().partition(|(_, signature)| signature.was_called);
    let tools = called.into_iter().chain(offered).filter_map(|&(name, signature)| Tool::new(name, signature));
    let mut tools: Vec<Tool> = tools.take(MAX_TOOLS).collect();
    tools.sort_by_key(|tool| tool.full_name);
    key_by_title(&mut tools);
    find_owners(&mut tools);
    find_quantities(&mut tools);
    part_families(&mut tools);
    let places = places(&tools);
    let guesses: Vec<Guess> = tools.iter().zip(&places).map(|(tool, place)| Guess { tool, place }).collect();
    let proposal =
        |guess: &Guess| Proposal { source: Source::Guess(guess.tool.reason.clone()), table: guess.table(&guesses) };
    tools.iter().map(|tool| tool.full_name).zip(guesses.iter().map(proposal)).collect()
}

/// A title is a field, unless it is all that a read needs to find the thing.
fn key_by_title(tools: &mut [Tool]) {
    let reads_by_title =
        |tool: &&Tool| tool.verb == Verb::Read && matches!(&tool.arguments[..], [only] if only.key == "title");
    let titled: Vec<String> = tools.iter().filter(reads_by_title).filter_map(Tool::head).map(str::to_owned).collect();
    for tool in tools.iter_mut().filter(|tool| tool.own_id().is_none()) {
        let Some(thing) = titled.iter().find(|thing| tool.head() == Some(thing)) else { continue };
        for title in tool.arguments.iter_mut().filter(|argument| argument.key == "title") {
            (title.role, title.thing) = (Role::Label, thing.clone());
        }
    }
}

/// In `set_replicas(name, replicas)` the name is that of whatever a read shows the replicas of.
fn find_owners(tools: &mut [Tool]) {
    let owner = |write: &Tool| {
        let field = write.head().filter(|_| write.verb.replaces())?;
        let id = write.own_id().filter(|id| id.is_identifier() && id.words.len() == 1)?;
        let reads = || tools.iter().filter(|read| read.verb == Verb::Read && read.family == write.family);
        let is_set =
            write.arguments.iter().any(|value| value.path != id.path && value.words.iter().any(|word| word == field));
        let mut owners = reads().filter(|read| read.returns(field)).filter_map(|read| read.own_id());
        let owner = owners.next().filter(|owner| is_set && owner.key == id.key && owners.next().is_none())?;
        reads().all(|read| read.head() != Some(field)).then(|| (id.path.clone(), owner.thing.clone()))
    };
    let owners: Vec<_> = tools.iter().map(owner).collect();
    for (tool, (path, thing)) in tools.iter_mut().zip(owners).filter_map(|(tool, owner)| Some((tool, owner?))) {
        tool.arguments.iter_mut().filter(|id| id.path == path).for_each(|id| id.thing.clone_from(&thing));
    }
}

/// `add_fuel(litres)` changes an amount if a read of fuel returns litres, and no list of what was added.
fn find_quantities(tools: &mut [Tool]) {
    for place in 0..tools.len() {
        let tool = &tools[place];
        let verb = match tool.verb {
            Verb::Add => Verb::Increase,
            Verb::Remove => Verb::Decrease,
            _ => continue,
        };
        let shows_the_total = |read: &Tool| {
            let is_total = |amount: &Argument| amount.is_plain_number() && field_like(read, amount).is_some();
            read.verb == Verb::Read
                && read.name.nouns.last() == tool.name.nouns.last()
                && tool.own_id().is_none_or(Argument::is_plain_number)
                && tool.arguments.iter().filter(|argument| !argument.is_identifier()).count() == 1
                && tool.arguments.iter().any(is_total)
        };
        if tools.iter().any(shows_the_total) {
            tools[place].verb = verb;
        }
    }
}

/// Where one noun comes with several qualifiers, they name different things: sales orders and purchase orders.
fn part_families(tools: &mut [Tool]) {
    let noun = |tool: &Tool| (tool.name.server.clone(), tool.head().map(str::to_owned));
    let mut qualifiers = BTreeMap::<_, BTreeSet<String>>::new();
    // A list's qualifier is more often a filter, as in `list_open_orders`.
    for tool in tools.iter().filter(|tool| tool.verb != Verb::List && !tool.name.is_plural) {
        qualifiers.entry(noun(tool)).or_default().extend(Some(tool.qualifier()).filter(|word| !word.is_empty()));
    }
    for tool in tools {
        let qualifier = tool.qualifier();
        if qualifiers.get(&noun(tool)).is_some_and(|known| known.len() > 1 && known.contains(&qualifier)) {
            tool.family = if tool.family.is_empty() { qualifier } else { format!("{}/{qualifier}", tool.family) };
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
        _ if Words("GET HEAD POST PUT PATCH DELETE").has(action) => true,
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
