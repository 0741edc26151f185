//! A tool's guessed rule, as the table that a manifest would hold.

use toml::{Table, Value};

use super::argument::{Argument, Role, Side};
use super::place::Place;
use super::tool::Tool;
use super::value::{field_like, id_field, number_field, returns_a_receipt, shows_content, version_field};
use super::verb::{Verb, reverses};
use super::vocabulary::WORDS;
use crate::analysis::meaning::manifest::rule::MAX_LIST;
use crate::analysis::meaning::patch::describe_an_edit;
use crate::analysis::meaning::words::Words;

/// A tool and its place, among all the others.
#[derive(Clone, Copy)]
pub(super) struct Guess<'a> {
    pub(super) tool: &'a Tool<'a>,
    pub(super) place: &'a Place,
}

#[derive(Default)]
struct Keys(Table);

impl Keys {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.to_owned(), value.into());
    }

    fn turn_on(&mut self, keys: &[&str]) {
        keys.iter().for_each(|key| self.set(key, true));
    }

    /// Sets nothing for no texts, and a plain string for one.
    fn set_all(&mut self, key: &str, texts: impl IntoIterator<Item = String>) {
        let mut distinct = Vec::new();
        for text in texts {
            if !distinct.contains(&text) && distinct.len() < MAX_LIST {
                distinct.push(text);
            }
        }
        match distinct.len() {
            0 => {}
            1 => self.set(key, distinct.remove(0)),
            _ => self.set(key, distinct),
        }
    }
}

fn paths<'a>(arguments: impl IntoIterator<Item = &'a Argument<'a>>) -> impl Iterator<Item = String> {
    arguments.into_iter().map(|argument| argument.path.clone())
}

/// It says how to change something, as `add_labels` does, and not what it should become.
fn is_incremental(argument: &Argument) -> bool {
    let is_under_an_operator = argument.path.contains("['$") && !argument.path.contains("['$set']");
    let lists_steps = Words("edit operation op ops request change patch").has_last(&argument.words)
        || argument.shape.fields.contains_key("op");
    Words("add remove append instruction relative").has_any(&argument.words)
        || is_under_an_operator
        || argument.shape.list && lists_steps
}

impl<'a> Guess<'a> {
    pub(super) fn table(self, all: &[Self]) -> Table {
        let mut keys = Keys::default();
        match self.tool.verb {
            Verb::Inert => keys.set("op", "none"),
            verb if verb.observes() => self.observe(all, &mut keys),
            verb if verb.makes() => self.make(all, &mut keys),
            _ => self.change(all, &mut keys),
        }
        if self.tool.verb.mutates() {
            keys.set_all("idempotency_key", paths(self.tool.with_role(Role::IdempotencyKey).take(1)));
            keys.set_all("undoes", self.undone(all));
        }
        if self.is_personal(all) {
            keys.set("owner", "session");
        }
        keys.set_all("system", Some(self.place.family.system.clone()).filter(|system| !system.is_empty()));
        keys.0
    }

    /// Each user has a cart, so where no tool says whose, it is the session's.
    fn is_personal(self, all: &[Self]) -> bool {
        let is_of_one = |guess: &Self| WORDS.belongings.has_any(&guess.tool.name.nouns);
        let names_one = |key: &Argument| key.is_person() || WORDS.belongings.has(key.noun()) || key.noun() == "session";
        is_of_one(&self) && !all.iter().any(|other| is_of_one(other) && other.tool.keys().any(names_one))
    }

    fn changes(self, place: &Place) -> bool {
        self.tool.verb.mutates() && !self.tool.verb.makes() && self.tool.verb != Verb::Act && place.holds(self.place)
    }

    fn payload(self) -> Vec<&'a Argument<'a>> {
        self.tool.payload(&self.place.all_keys())
    }

    /// It changes text in place.
    fn edits(self) -> bool {
        let arguments = || self.tool.arguments.iter();
        let flat = arguments().filter(|argument| argument.shape.fields.is_empty() || argument.shape.list);
        let lists_edits = |argument: &Argument| {
            argument.shape.list && describe_an_edit(argument.shape.fields.keys().map(String::as_str))
        };
        self.tool.verb == Verb::Append
            || describe_an_edit(flat.map(|argument| argument.key))
            || arguments().any(lists_edits)
    }

    fn observe(self, all: &[Self], keys: &mut Keys) {
        let Self { tool, place } = self;
        let writes: Vec<Self> = all.iter().copied().filter(|other| other.changes(place)).collect();
        let listed: Vec<String> = all.iter().filter_map(|other| self.lists(*other)).collect();
        let has_parts = writes.iter().any(|write| write.place != place);
        let is_blind_to_edits = writes.iter().any(|write| write.edits()) && !shows_content(tool);
        let is_list = tool.verb == Verb::List || !listed.is_empty() || is_blind_to_edits;
        keys.set("op", if is_list { "list" } else { "read" });

        let own = place.template(tool);
        let is_alone = place.keys.is_empty() && writes.is_empty();
        let is_added_to =
            all.iter().any(|other| other.tool.verb.makes() && other.place.root() == super::collection_of(place));
        let collection = (place.keys.is_empty() && is_added_to).then(|| super::collection_of(place));
        let parts = has_parts.then(|| format!("{own}/*"));
        let own = (!is_alone || listed.is_empty() && collection.is_none()).then_some(own);
        keys.set_all("resource", own.into_iter().chain(collection).chain(parts).chain(listed.iter().cloned()));

        if is_list {
            let narrows = |argument: &&Argument| {
                let is_in_every_name = place.keys.contains(&argument.thing) && listed.is_empty();
                !is_in_every_name && !matches!(argument.role, Role::Option | Role::Scope)
            };
            return keys.set_all("partial", paths(tool.arguments.iter().filter(narrows)));
        }
        let replaces_content = |write: &Self| write.payload().iter().any(|field| WORDS.contents.has_last(&field.words));
        if writes.iter().any(replaces_content) {
            let is_range = |argument: &&Argument| argument.is_span() && !place.keys.contains(&argument.thing);
            keys.set_all("partial", paths(tool.arguments.iter().filter(is_range)));
        }
        let is_of_several = tool.keys().any(|key| key.shape.list);
        if !has_parts && !is_of_several {
            keys.set_all("value", self.value_read(&writes));
        }
        keys.set_all("version", version_field(tool));
    }

    /// The wildcard over `other`'s things, if this lists them.
    fn lists(self, other: Self) -> Option<String> {
        let Self { tool, place } = self;
        let is_of_many = tool.verb == Verb::List || tool.name.is_plural && !tool.facet(&place.keys).is_empty();
        let subject = other.place.keys.last().filter(|_| is_of_many && other.changes(other.place))?;
        let noun = tool.name.nouns.last().map_or("", String::as_str);
        let is_named = other.place.kind.split('_').any(|word| word == noun)
            || other.tool.head() == Some(noun)
            || tool.head() == Some(&other.place.kind);
        let is_in_result = other
            .tool
            .key(subject)
            .is_some_and(|key| key.words.iter().all(|word| tool.returns(word)) && tool.returns(key.noun()));
        let is_other_thing = tool.key(subject).is_none();
        ((is_named || is_in_result) && is_other_thing && tool.name.server == other.tool.name.server).then(|| {
            let given =
                |thing: &String| tool.key(thing).filter(|key| key.is_required).map(|key| format!("{{{}}}/", key.path));
            format!("{}/{}*", other.place.root(), other.place.keys.iter().map_while(given).collect::<String>())
        })
    }

    /// The field that the writes change, if they all change the same one.
    fn value_read(self, writes: &[Self]) -> Option<String> {
        let shown = |write: &Self| match (write.tool.verb, &write.payload()[..]) {
            (verb, _) if verb.shifts() => Some(number_field(self.tool)),
            _ if write.edits() => Some(None),
            (verb, [field]) if verb.replaces() => Some(field_like(self.tool, field)),
            (verb, [_, ..]) if verb.replaces() => Some(None),
            _ => None,
        };
        let mut fields = writes.iter().filter_map(shown);
        let first = fields.next()?;
        fields.all(|field| field == first).then_some(first)?
    }

    fn make(self, all: &[Self], keys: &mut Keys) {
        let Self { tool, place } = self;
        keys.set("op", if tool.verb == Verb::Send { "send" } else { "create" });
        // Other tools know the new thing by the id that its result gives it.
        let by_result = |other: &Self| {
            let thing = other.place.keys.last().filter(|thing| tool.head() == thing.rsplit('_').next())?;
            let is_new = other.place.family == place.family && other.place.part.is_none() && !other.tool.verb.makes();
            let id = id_field(tool, thing)
                .filter(|_| is_new && other.tool.key(thing).is_some_and(Argument::is_identifier))?;
            let is_given =
                tool.key(thing).is_some_and(|key| Some(key.role) == other.tool.key(thing).map(|key| key.role));
            let fill = |key: &str| Some(format!("{{{}}}", if key == thing { &id } else { &tool.key(key)?.path }));
            (!is_given).then(|| Place { members: Vec::new(), ..other.place.clone() }.template_with(fill))
        };
        keys.set_all("resource", std::iter::once(place.template(tool)).chain(all.iter().find_map(by_result)));
    }

    fn change(self, all: &[Self], keys: &mut Keys) {
        let Self { tool, place } = self;
        let is_read =
            |other: &Self| other.tool.verb.observes() && (other.place.holds(place) || other.lists(self).is_some());
        let is_readable = all.iter().any(is_read);
        let resource = match place.template(tool) {
            // It cannot be filled, so the calls count as not checked.
            own if !tool.has_known_arguments() || place.all_keys().is_empty() && tool.takes_a_whole_batch() => {
                format!("{own}/{{args.id}}")
            }
            own if place.all_keys().is_empty() && !is_readable => format!("{own}/{{session}}"),
            own => own,
        };
        keys.set("resource", resource);
        // With no total to read, all that shows of a debit is its receipt.
        if tool.verb.shifts() && !is_readable && returns_a_receipt(tool) {
            return keys.set("op", "send");
        }
        keys.set("op", if matches!(tool.verb, Verb::Delete | Verb::Remove) { "delete" } else { "update" });
        keys.set_all("version", paths(tool.with_role(Role::Version).take(1)));
        match tool.verb {
            verb if verb.shifts() => self.shift(keys),
            Verb::Act => keys.turn_on(&["patch", "blind", "commutative"]),
            Verb::Append => {
                keys.turn_on(&["patch", "blind"]);
                keys.set_all(
                    "value",
                    paths(self.payload().into_iter().find(|field| WORDS.contents.has_last(&field.words))),
                );
            }
            Verb::Delete | Verb::Remove => {}
            _ if self.edits() || self.payload().into_iter().any(is_incremental) => keys.turn_on(&["patch"]),
            // The same words to two verbs, as to approve and to reject, are not the same value.
            Verb::Transition => {}
            _ => keys.set_all("value", paths(self.payload())),
        }
        let is_key_value = tool.verb == Verb::Set && tool.keys().any(|key| WORDS.selectors.has(key.key));
        // Nothing says that a member was there before, and whoever made the whole has seen all of it.
        if tool.verb == Verb::Put || is_key_value || !place.members.is_empty() && !tool.verb.shifts() {
            keys.turn_on(&["upsert"]);
        }
        // What cannot be read cannot have been written from a stale read.
        if !is_readable || tool.verb == Verb::Remove && place.part.is_some() {
            keys.turn_on(&["blind"]);
        }
    }

    fn shift(self, keys: &mut Keys) {
        let Self { tool, place } = self;
        keys.turn_on(&["blind", "commutative"]);
        let payload = self.payload();
        let find = |holds: fn(&Argument<'a>) -> bool| payload.iter().copied().find(|field| holds(field));
        let amount = find(Argument::is_delta).or(find(Argument::is_amount)).or(find(Argument::is_plain_number));
        let has_direction =
            payload.iter().any(|field| Words("direction operation op mode sign action type").has(field.key));
        let Some(Argument { path, .. }) = amount.filter(|_| !has_direction) else { return keys.turn_on(&["patch"]) };
        let end = |side| {
            let end = tool.keys().filter(|key| key.side == Some(side)).min_by_key(|key| key.role)?;
            let key = |thing: &str| if thing == end.thing { Some(end) } else { tool.key(thing) };
            Some(place.template_with(|thing| Some(format!("{{{}}}", key(thing)?.path))))
        };
        match (tool.verb, end(Side::From).zip(end(Side::To)).filter(|(from, to)| from != to)) {
            (Verb::Transfer, Some((from, to))) => {
                keys.set("resource", vec![from, to]);
                keys.set("delta", vec![format!("-{path}"), path.clone()]);
            }
            (Verb::Transfer, None) => keys.turn_on(&["patch"]),
            (Verb::Decrease, _) => keys.set("delta", format!("-{path}")),
            _ => keys.set("delta", path.clone()),
        }
    }

    /// The tool whose effect this one reverses.
    fn undone(self, all: &[Self]) -> Option<String> {
        let words = self.tool.name.words();
        let is_reversed = |other: &&Self| other.tool.verb.makes() && reverses(&words, &other.tool.name.words());
        let is_related = |other: &&Self| {
            let is_refund = self.tool.verb.makes();
            is_refund
                || other.place.is_same_thing(self.place)
                || other.tool.name.words().iter().any(|word| words.contains(word))
        };
        let likeness = |other: &&Self| other.tool.name.words().iter().filter(|word| words.contains(word)).count();
        all.iter()
            .filter(is_reversed)
            .filter(is_related)
            .rev()
            .max_by_key(likeness)
            .map(|other| other.tool.full_name.to_owned())
    }
}
