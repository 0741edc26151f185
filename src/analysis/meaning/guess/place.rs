//! Which resource each tool touches.
//!
//! A read shows what it takes to identify a thing. So reads get their places first, and each write takes the place
//! of the read that it can be addressed like. Where that is in doubt the places differ, and the calls never meet.

use super::argument::{Argument, Role};
use super::tool::{Family, Tool};
use super::value::number_field;
use super::verb::{Verb, reverses};
use super::vocabulary::WORDS;
use crate::analysis::meaning::words::{Words, are_synonyms, plural};

/// A resource's name before its arguments are filled in: `{kind}/{keys...}/{part}/{members...}`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Place {
    pub(super) family: Family,
    pub(super) kind: String,
    /// The things that identify it, from the widest to the narrowest.
    pub(super) keys: Vec<String>,
    /// A part of that, such as `balance` or `comments`.
    pub(super) part: Option<String>,
    /// The things that pick one member of that.
    pub(super) members: Vec<String>,
}

impl Place {
    /// Whether it is `other`, or holds it.
    pub(super) fn holds(&self, other: &Self) -> bool {
        let is_same_part = self.part.is_none() || self.part == other.part;
        self == other || self.is_same_thing(other) && is_same_part && self.members.is_empty()
    }

    pub(super) fn is_same_thing(&self, other: &Self) -> bool {
        (&self.family, &self.kind, &self.keys) == (&other.family, &other.kind, &other.keys)
    }

    pub(super) fn all_keys(&self) -> Vec<String> {
        [&self.keys[..], &self.members].concat()
    }

    /// The start of the name of every thing of this kind.
    pub(super) fn root(&self) -> String {
        if self.family.server.is_empty() { self.kind.clone() } else { format!("{}/{}", self.family.server, self.kind) }
    }

    /// The manifest's template for it, with `tool`'s arguments.
    pub(super) fn template(&self, tool: &Tool) -> String {
        self.template_with(|thing| {
            let argument = tool.key(thing)?;
            let is_last = self.members.last().or(self.keys.last()).is_some_and(|last| last == thing);
            let may_be_absent = !argument.is_required && (!is_last || !argument.is_identifier());
            Some(format!("{{{}{}}}", argument.path, if may_be_absent { "?" } else { "" }))
        })
    }

    pub(super) fn template_with(&self, fill: impl Fn(&str) -> Option<String>) -> String {
        let filled = |things: &[String]| things.iter().filter_map(|thing| fill(thing)).collect::<Vec<_>>();
        [vec![self.root()], filled(&self.keys), self.part.iter().cloned().collect(), filled(&self.members)]
            .concat()
            .join("/")
    }
}

/// One place for each tool.
pub(super) fn places(tools: &[Tool]) -> Vec<Place> {
    let observers: Vec<(&Tool, Vec<String>)> =
        tools.iter().filter(|tool| tool.verb.observes()).map(|tool| (tool, keys_of_read(tool, tools))).collect();
    let reads: Vec<(&Tool, Place)> =
        observers.iter().map(|(tool, keys)| (*tool, place_of_read(tool, keys, &observers))).collect();
    let mut of_reads = reads.iter().map(|(_, place)| place.clone());
    let place = |tool: &Tool| match tool.verb {
        verb if verb.observes() => of_reads.next().unwrap_or_default(),
        verb if verb.makes() => place_of_new(tool, &reads),
        _ => place_of_change(tool, &reads),
    };
    let mut places: Vec<Place> = tools.iter().map(place).collect();
    join_creates(tools, &mut places);
    part_namesakes(tools, &mut places);

    places
}

/// A read's ids and scopes, and whatever else it is given that a write is given too.
fn keys_of_read(read: &Tool, tools: &[Tool]) -> Vec<String> {
    let is_sure = |key: &&Argument| !matches!(key.role, Role::Plain | Role::Unit) || read.is_named_for(key);
    let sure: Vec<&Argument> = read.keys().filter(is_sure).collect();
    let takes_them = |tool: &&Tool| tool.verb.mutates() && sure.iter().all(|key| tool.key(&key.thing).is_some());
    let writes: Vec<&Tool> = tools.iter().filter(takes_them).collect();
    let is_alone = sure.iter().all(|key| key.role == Role::Scope) && read.verb == Verb::Read;
    let is_shared = |key: &Argument| writes.iter().any(|write| write.key(&key.thing).is_some());
    let is_key = |key: &&Argument| is_sure(key) || is_shared(key) || is_alone && key.is_required;
    in_order(read, read.keys().filter(is_key))
}

/// Scopes first and the tool's own thing last, so that every tool that has these keys names them in one order.
fn in_order<'a>(tool: &Tool, keys: impl Iterator<Item = &'a Argument<'a>>) -> Vec<String> {
    let mut keys: Vec<&Argument> = keys.collect();
    let is_own = |key: &Argument| tool.own_id().is_some_and(|own| own.thing == key.thing);
    keys.sort_by_key(|key| {
        (key.role != Role::Scope, is_own(key), !WORDS.containers.has(key.noun()), key.is_coordinate(), &key.thing)
    });
    let mut things: Vec<String> = keys.into_iter().map(|key| key.thing.clone()).collect();
    things.dedup();
    things
}

/// The thing that `keys` identify, if they say what sort of thing it is.
fn owner<'k>(tool: &Tool, keys: &'k [String]) -> Option<&'k String> {
    let is_owner = |thing: &&String| {
        tool.key(thing).is_some_and(|key| key.role != Role::Scope && (!key.is_coordinate() || tool.is_named_for(key)))
    };
    let names_a_sort = |thing: &&String| {
        !WORDS.natural_keys.has(thing)
            && tool.key(thing).is_some_and(|key| key.is_identifier() || tool.is_named_for(key))
    };
    keys.iter().rfind(is_owner).or(keys.last()).filter(names_a_sort)
}

fn place(tool: &Tool, keys: &[String], facet: &[String], as_part: bool) -> Place {
    let mut place = Place { family: tool.family.clone(), keys: keys.to_vec(), ..Place::default() };
    match (owner(tool, keys), facet) {
        (Some(owner), [.., last]) if as_part => {
            place.kind.clone_from(owner);
            place.part = Some(if tool.name.is_plural || tool.verb.makes() { plural(last) } else { facet.join("_") });
        }
        (Some(owner), _) => place.kind.clone_from(owner),
        (None, [first, ..]) => place.kind.clone_from(first),
        (None, []) => place.kind = keys.last().map(String::as_str).or(tool.head()).unwrap_or("item").to_owned(),
    }
    place
}

/// A read of one field shares the place of a read of the whole, since a write may follow either.
fn place_of_read(read: &Tool, keys: &[String], reads: &[(&Tool, Vec<String>)]) -> Place {
    let facet = read.facet(keys);
    let is_whole = |other: &&Tool| {
        let shows_more =
            |own: &String| facet.first().is_some_and(|word| word != own && other.returns(word) && !read.returns(own));
        other.family == read.family && other.verb == Verb::Read && other.facet(keys).first().is_none_or(shows_more)
    };
    let mut alike = reads.iter().filter(|(_, own)| own == keys && !keys.is_empty()).map(|(other, _)| *other);
    match alike.find(is_whole).filter(|_| !read.name.is_plural && read.verb == Verb::Read) {
        Some(whole) => place(whole, keys, &whole.facet(keys), true),
        None => place(read, keys, &facet, true),
    }
}

/// Whether `write` has every key that `read` needs.
fn can_address(write: &Tool, read: &Tool, place: &Place) -> bool {
    let has = |thing: &String| write.key(thing).is_some() || read.key(thing).is_some_and(|key| !key.is_required);
    let has_any = place.keys.is_empty() || place.keys.iter().any(|thing| write.key(thing).is_some());
    write.family == read.family && has_any && place.keys.iter().all(has)
}

/// How well a read shows what a write changes. Earlier fields count for more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    has_own_id: bool,
    shares_a_noun: bool,
    keys: usize,
    shares_a_field: bool,
    shows_an_amount: bool,
    is_of_a_thing: bool,
}

fn fit(write: &Tool, read: &Tool, place: &Place) -> Option<Fit> {
    let is_of_everything = place.keys.is_empty() && write.keys().any(|key| key.role == Role::Id);
    if is_of_everything || !can_address(write, read, place) {
        return None;
    }
    let (facet, own_facet) = (read.facet(&place.keys), write.facet(&place.keys));
    let shares_the_facet = facet
        .iter()
        .any(|noun| write.name.nouns.iter().any(|own| are_synonyms(own, noun)) || *noun == write.name.verb_word);
    let names_the_owner = place.keys.iter().any(|key| write.name.nouns.contains(key));
    let fields = write.payload(&place.keys).into_iter().filter(|field| !field.is_identifier());
    let fit = Fit {
        has_own_id: write.own_id().is_none_or(|own| place.keys.contains(&own.thing) || !own.is_identifier()),
        shares_a_noun: shares_the_facet || names_the_owner,
        keys: place.keys.len(),
        shares_a_field: fields
            .flat_map(|field| &field.words)
            .chain(&own_facet)
            .any(|word| read.returns(word) || facet.contains(word)),
        shows_an_amount: write.verb.shifts() && number_field(read).is_some(),
        is_of_a_thing: !place.keys.last().and_then(|key| write.key(key)).is_some_and(Argument::is_person),
    };
    let sets_another_facet = matches!(write.verb, Verb::Set | Verb::Put) && !facet.is_empty() && !own_facet.is_empty();
    let is_about_it = match () {
        () if read.verb == Verb::List => shares_the_facet && !place.keys.is_empty(),
        () if shares_the_facet => true,
        () if place.keys.is_empty() => facet.is_empty() && write.head() == read.head(),
        () if read.name.is_plural && !facet.is_empty() => {
            write.verb.replaces() && matches!(&write.payload(&place.keys)[..], [only] if only.words == facet)
        }
        () if !fit.has_own_id => {
            names_the_owner || matches!(write.verb, Verb::Assign | Verb::Claim) && fit.is_of_a_thing
        }
        () => !sets_another_facet || fit.shares_a_field,
    };
    is_about_it.then_some(fit)
}

fn place_of_change(write: &Tool, reads: &[(&Tool, Place)]) -> Place {
    let fits = reads.iter().filter_map(|(read, place)| Some((fit(write, read, place)?, place)));
    let mut place =
        fits.rev().max_by_key(|(fit, _)| *fit).map_or_else(|| unread_place(write), |(_, place)| place.clone());
    place.members = members(write, &place);
    // Deleting a ticket's label does not delete the ticket.
    let facet = write.facet(&place.keys);
    let is_of_a_part = place.keys.contains(&place.kind) && !facet.contains(&place.kind) && place.part.is_none();
    if is_of_a_part && matches!(write.verb, Verb::Delete | Verb::Remove) {
        place.part = facet.last().map(|noun| plural(noun));
    }
    // A restart or a lock writes nothing that a read shows.
    if write.verb == Verb::Act && !write.name.verb_word.is_empty() {
        place.part = Some(write.name.verb_word.clone());
    }
    place
}

/// The place of a write that no read meets.
fn unread_place(write: &Tool) -> Place {
    let things = || write.keys().filter(|key| key.role <= Role::Plain);
    let first_id = things().filter(|key| key.role == Role::Id).min_by_key(|key| key.is_person());
    let subject = match write.verb {
        Verb::Assign => first_id.or(things().min_by_key(|key| (key.is_person(), write.is_named_for(key)))),
        Verb::Transfer => things().find(|key| key.side.is_some()),
        _ => write.own_id().filter(|own| own.role != Role::Plain || first_id.is_none()).or(first_id),
    };
    let needs_a_value = matches!(write.verb, Verb::Set | Verb::Put | Verb::Assign | Verb::Append);
    let has_to_spare = !needs_a_value || write.payload(&[]).len() > 1;
    let subject = subject.filter(|key| key.role != Role::Plain || has_to_spare);
    let subject = subject.or_else(|| things().filter(|key| key.is_required && has_to_spare).min_by_key(|key| key.role));
    let keys = keys_around(write, subject);
    place(write, &keys, &write.facet(&keys), false)
}

/// `subject` and the scopes. A mere name is unique only within what holds it, so that is a key too.
fn keys_around(tool: &Tool, subject: Option<&Argument>) -> Vec<String> {
    let is_a_name = subject.is_some_and(|subject| subject.role != Role::Id && tool.is_named_for(subject));
    let holds_it = |key: &Argument| {
        key.is_required && (WORDS.containers.has(key.noun()) || key.role == Role::Id && !key.is_person())
    };
    let is_key = |key: &&Argument| {
        key.role == Role::Scope || subject.is_some_and(|subject| subject.path == key.path) || is_a_name && holds_it(key)
    };
    in_order(tool, tool.keys().filter(is_key))
}

/// The further arguments that say which part of `place` is changed.
///
/// Taking a value for one of these hides a race. Taking one of these for a value invents one, which is worse.
fn members(write: &Tool, place: &Place) -> Vec<String> {
    let payload = write.payload(&place.keys);
    let is_about_a_part = !write.facet(&place.keys).is_empty() || place.part.is_some();
    let picks = |key: &&Argument| match write.verb {
        Verb::Assign => key.is_coordinate() && key.is_required,
        Verb::Claim => {
            !key.is_person() && (key.is_coordinate() || write.is_named_for(key) || WORDS.for_one.has(key.noun()))
        }
        Verb::Delete | Verb::Remove => is_about_a_part || key.is_identifier() && !key.is_person(),
        _ if WORDS.selectors.has_last(&key.words) || key.role == Role::Id && write.is_named_for(key) => true,
        _ if !key.is_required || WORDS.means.has_any(&key.words) => false,
        _ if Words("locale language lang").has(key.key) => !write.is_named_for(key),
        verb if verb.shifts() => key.side.is_none() && WORDS.containers.has(key.noun()),
        Verb::Set | Verb::Put if is_about_a_part => key.is_identifier() || !write.is_named_for(key),
        _ => key.role == Role::Id && !key.is_person(),
    };
    let mut picked: Vec<&Argument> = payload.iter().copied().filter(|key| key.could_be_key()).filter(picks).collect();
    if matches!(write.verb, Verb::Set | Verb::Put | Verb::Assign) && picked.len() == payload.len() {
        // Something must be left to be the value.
        let value = picked.pop();
        picked.retain(|key| {
            value.is_some_and(|value| value.role == Role::Plain)
                && (key.role == Role::Id || WORDS.selectors.has_last(&key.words))
        });
    }
    in_order(write, further_scopes(write, place).chain(picked))
}

fn further_scopes<'t>(tool: &'t Tool, place: &Place) -> impl Iterator<Item = &'t Argument<'t>> {
    tool.keys().filter(|key| key.role == Role::Scope && !place.keys.contains(&key.thing))
}

/// The thing that a create names, or else the collection that it adds to.
fn place_of_new(tool: &Tool, reads: &[(&Tool, Place)]) -> Place {
    let words = tool.name.words();
    let is_its_own = |place: &Place| place.part.is_none() && tool.verb != Verb::Send;
    let fits = |(read, place): &&(&Tool, Place)| {
        let is_alike = match read.facet(&place.keys).last() {
            Some(noun) => {
                words.contains(noun) || tool.verb == Verb::Send && words.iter().any(|word| are_synonyms(word, noun))
            }
            None => is_its_own(place) && tool.facet(&place.keys).is_empty() && read.head() == tool.head(),
        };
        is_alike && !place.keys.is_empty() && can_address(tool, read, place)
    };
    let closeness =
        |(read, place): &&(&Tool, Place)| (read.name.nouns.iter().any(|noun| words.contains(noun)), place.keys.len());
    // `refund_payment` makes a refund, which a list of charges does not show.
    let is_reversal = |(read, _): &&(&Tool, Place)| {
        reverses(&words, &read.name.nouns) && !read.name.nouns.iter().any(|noun| words.contains(noun))
    };
    if let Some((_, place)) = reads.iter().filter(fits).filter(|read| !is_reversal(read)).rev().max_by_key(closeness) {
        return Place { members: in_order(tool, further_scopes(tool, place)), ..place.clone() };
    }

    let has_an_id = tool.keys().any(Argument::is_identifier);
    let own = if tool.head().is_none() { tool.keys().next() } else { tool.own_id() };
    let own = own.filter(|own| tool.verb != Verb::Send && own.is_required && (own.is_identifier() || !has_an_id));
    let addresses = tool.keys().filter(|key| key.is_required && key.role <= Role::Plain);
    let subject = own.or_else(|| addresses.min_by_key(|key| (WORDS.means.has(key.noun()), key.role, key.is_person())));
    let keys = keys_around(tool, subject);
    let mut facet = tool.facet(&keys);
    if tool.verb == Verb::Send && !Words("send resend post publish submit push dispatch").has(&tool.name.verb_word) {
        facet = vec![tool.name.verb_word.clone()];
    } else if facet.is_empty() && own.is_none() {
        facet.push(tool.head().filter(|head| !keys.iter().any(|key| key == head)).unwrap_or("message").to_owned());
    }
    match subject {
        Some(subject) if subject.is_identifier() || own.is_some() => place(tool, &keys, &facet, true),
        _ => Place {
            family: tool.family.clone(),
            kind: facet.last().map_or_else(String::new, |noun| plural(noun)),
            keys,
            ..Place::default()
        },
    }
}

/// A create that is given the keys by which its thing is later changed makes that very thing.
fn join_creates(tools: &[Tool], places: &mut [Place]) {
    for (index, create) in tools.iter().enumerate().filter(|(_, tool)| matches!(tool.verb, Verb::Create | Verb::Add)) {
        let is_of_it = |(change, place): &(&Tool, &Place)| {
            // `add_note(customer_id)` makes no customer.
            let is_anothers_id =
                change.key(&place.kind).is_some_and(|key| key.role == Role::Id && Some(key.noun()) != create.head());
            (change.verb.replaces() || change.verb == Verb::Delete)
                && (&change.family, change.head()) == (&create.family, create.head())
                && place.part.is_none()
                && place.members.is_empty()
                && !is_anothers_id
                && place.keys.iter().any(|thing| create.key(thing).is_some_and(|key| key.role != Role::Scope))
                && place.keys.iter().all(|thing| create.key(thing).is_some())
        };
        if let Some((_, place)) = tools.iter().zip(&*places).find(is_of_it) {
            places[index] = place.clone();
        }
    }
}

/// `set_price(id, value)` and `set_stock(id, value)` do not write one field, so each gets a part of its own.
fn part_namesakes(tools: &[Tool], places: &mut [Place]) {
    let writes: Vec<(usize, Place, Vec<String>, Vec<&str>)> = (tools.iter().zip(&*places).enumerate())
        .filter(|(_, (tool, _))| tool.verb.replaces())
        .map(|(index, (tool, place))| {
            let fields = tool.payload(&place.all_keys()).iter().map(|field| field.key).collect();
            (index, place.clone(), tool.aspect(&place.keys), fields)
        })
        .collect();
    for (index, place, aspect, fields) in &writes {
        let is_namesake = |(_, other_place, other_aspect, other_fields): &(usize, Place, Vec<String>, Vec<&str>)| {
            let is_within = |a: &[String], b: &[String]| a.iter().all(|word| b.contains(word));
            other_place == place
                && fields.iter().any(|field| other_fields.contains(field))
                && !is_within(aspect, other_aspect)
                && !is_within(other_aspect, aspect)
        };
        if writes.iter().any(is_namesake) {
            places[*index].part = Some(place.part.iter().chain(aspect).cloned().collect::<Vec<_>>().join("/"));
        }
    }
}
