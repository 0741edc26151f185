//! One tool, as far as it can be understood without the others.

use super::argument::{Argument, Role, Side, arguments};
use super::name::ToolName;
use super::value::returns_a_receipt;
use super::verb::Verb;
use super::vocabulary::WORDS;
use crate::analysis::meaning::signature::{Shape, Signature};
use crate::analysis::meaning::words::{Words, stems};

/// Tools of different families touch different things: two servers, or sales orders and purchase orders.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Family {
    pub(super) server: String,
    /// It depends on which other tools are known, so it is no part of a name.
    pub(super) system: String,
}

pub(super) struct Tool<'s> {
    pub(super) full_name: &'s str,
    pub(super) signature: &'s Signature,
    pub(super) name: ToolName,
    pub(super) verb: Verb,
    /// What the verb was taken from, as a phrase.
    pub(super) reason: String,
    pub(super) arguments: Vec<Argument<'s>>,
    /// The place among the nouns of the one that the tool is about.
    head: usize,
    pub(super) family: Family,
    /// The words of every field of its results.
    result_words: Vec<String>,
}

impl<'s> Tool<'s> {
    /// `None` if its effect cannot be told.
    pub(super) fn new(full_name: &'s str, signature: &'s Signature) -> Option<Self> {
        let action = signature.action.as_deref();
        let mut name = ToolName::parse(signature.tool(full_name));
        let is_open = name.verb.is_none_or(|verb| verb == Verb::Manage);
        let source = match () {
            () if action.is_some_and(|action| name.borrow_verb(action)) => "action",
            () if is_open && name.borrow_verb(&signature.description) => "description",
            () => "name",
        };
        let mut arguments = arguments(&signature.args);
        // If the description says that it deletes, `nix_order` starts with a verb that we do not know.
        let is_argument = |noun: &String| arguments.iter().any(|argument| argument.words.contains(noun));
        if source == "description"
            && name.verb.is_some_and(Verb::mutates)
            && !name.nouns.first().is_none_or(is_argument)
        {
            name.nouns.remove(0);
            name.leading = 0;
        }
        // A leave request's `request_id` names it, and is no key against repeats.
        for id in
            arguments.iter_mut().filter(|id| id.role == Role::IdempotencyKey && name.nouns.last() == id.words.first())
        {
            (id.role, id.thing) = (Role::Id, id.words[0].clone());
        }
        unpack_batch(&name, &mut arguments);
        // Such an argument says what to do, and a read and a write of one thing differ in it.
        let says_what_to_do = |argument: &Argument| {
            Words("action operation op method command").has(argument.key)
                && (action.is_some() || argument.key == "method" && argument.shape.position == 0)
        };
        arguments.retain(|argument| !says_what_to_do(argument));
        let head = head(&name, &arguments);
        name_bare_ids(name.nouns.get(head).map_or("item", String::as_str), &mut arguments);

        let mut tool = Self {
            reason: format!("\"{}\" in its {source}", name.verb_word),
            family: Family { server: name.server.clone(), system: String::new() },
            verb: name.verb.unwrap_or(Verb::Manage),
            result_words: field_words(&signature.result),
            full_name,
            signature,
            name,
            arguments,
            head,
        };
        tool.verb = tool.refined_verb();
        if tool.name.verb.is_none() {
            "its name, arguments and results".clone_into(&mut tool.reason);
        }
        if let Some(verb) = tool.annotated_verb() {
            (tool.verb, tool.reason) = (verb, "its annotations".to_owned());
        }
        tool.find_misread_values();
        tool.name_bare_ends();
        (!matches!(tool.verb, Verb::Manage | Verb::Run)).then_some(tool)
    }

    /// What the verb means with these nouns and arguments.
    fn refined_verb(&self) -> Verb {
        let (nouns, any) = (&self.name.nouns, |holds: fn(&Argument<'s>) -> bool| self.arguments.iter().any(holds));
        let is = |verbs| Words(verbs).has(&self.name.verb_word);
        let is_number = Argument::is_plain_number;
        let is_quantity =
            any(Argument::is_amount) && WORDS.quantities.has_last(nouns) || nouns.is_empty() && any(is_number);
        let is_payment = WORDS.payments.has_last(nouns) && any(Argument::is_amount);
        let is_arithmetic = matches!(self.verb, Verb::Add | Verb::Decrease)
            && self.arguments.len() > 1
            && self.arguments.iter().all(is_number);
        let is_handover = matches!(self.verb, Verb::Transfer | Verb::Run | Verb::Manage)
            && (Words("agent human assistant").has_any(nouns) || self.full_name.starts_with("transfer_to_"))
            && !any(Argument::is_amount);
        let is_program = WORDS.programs.has_any(nouns) || any(|argument| WORDS.programs.has_last(&argument.words));
        match self.verb {
            _ if is_handover || is_arithmetic || WORDS.private.has_any(nouns) && !any(Argument::is_identifier) => {
                Verb::Inert
            }

            _ if is_payment && is("process take settle authorize debit credit") => Verb::Send,
            Verb::Manage if self.name.verb.is_some() => Verb::Act,
            Verb::Manage if is_payment && returns_a_receipt(self) => Verb::Send,

            Verb::Inert if self.head().is_some_and(|head| self.returns(head)) && returns_a_receipt(self) => {
                Verb::Create
            }
            Verb::Run if is_program => Verb::Run,
            // Its action is the first word of a command, whose other words no name explains.
            _ if self.signature.action.is_some() && WORDS.programs.has_last(nouns) => Verb::Run,
            // Whatever it is called, it may be sent an UPDATE.
            verb if verb.observes() && any(|argument| Words("sql statement cypher").has(argument.key)) => Verb::Run,
            Verb::Run if Words("query search report check analysis lookup test").has_any(nouns) => Verb::List,
            Verb::Run if Words("transfer payment trade order refund").has_any(nouns) => Verb::Send,
            Verb::Run if !nouns.is_empty() => Verb::Act,
            Verb::Transfer | Verb::Set if self.moves_an_amount() => Verb::Transfer,
            Verb::Transfer if any(Argument::is_amount) => Verb::Send,
            Verb::Transfer => Verb::Set,
            Verb::List if self.picks_one() => Verb::Read,
            Verb::Assign if WORDS.additive.has_last(nouns) => Verb::Add,
            Verb::Set | Verb::Put | Verb::Act if any(Argument::is_delta) => Verb::Adjust,
            Verb::Set if self.name.ends_in_by && any(is_number) => Verb::Adjust,
            Verb::Set if !is("set") && any(|argument| argument.key == "amount" && argument.shape.negative) => {
                Verb::Adjust
            }
            Verb::Adjust if !self.has_a_step() => Verb::Set,
            Verb::Add | Verb::Act if is_quantity => Verb::Increase,
            Verb::Remove | Verb::Claim if is_quantity => Verb::Decrease,
            Verb::Transition if is("ship deliver fulfill fulfil") && returns_a_receipt(self) => Verb::Send,
            Verb::Create if is("open") && WORDS.documents.has_last(nouns) && self.only_asks() => Verb::Read,

            Verb::Put if self.name.verb_word == "apply" && any(Argument::is_amount) => Verb::Send,
            Verb::Claim if self.name.verb_word == "checkout" && !any(Argument::is_person) => Verb::Send,
            Verb::Claim if !self.is_exclusive() => Verb::Create,
            Verb::Create if self.signature.hints.idempotent == Some(true) => Verb::Put,
            // Two calls that ask for nothing in particular are not one request made twice.
            Verb::Create if self.arguments.is_empty() && self.has_known_arguments() => Verb::Act,
            verb => verb,
        }
    }

    /// Whether it takes an amount from one thing and gives it to another.
    fn moves_an_amount(&self) -> bool {
        let has_side = |side| self.keys().any(|key| key.side == Some(side));
        let is_amount = |argument: &Argument| argument.is_amount() || argument.is_plain_number();
        has_side(Side::From) && has_side(Side::To) && self.arguments.iter().any(is_amount)
    }

    /// Whether an adjustment says by how much. `adjust_price(price)` says to what, unless that is ever negative.
    fn has_a_step(&self) -> bool {
        self.arguments.iter().any(|argument| {
            let is_signed = argument.shape.negative || !WORDS.fields.has_last(&argument.words);
            argument.is_amount() || argument.is_delta() || argument.is_plain_number() && is_signed
        })
    }

    /// Whether its arguments only say what to look at.
    fn only_asks(&self) -> bool {
        self.arguments.iter().all(|argument| {
            argument.could_be_key() || matches!(argument.role, Role::Range | Role::Query | Role::Option)
        })
    }

    /// Whether a search is given an id and nothing else, as `find_one` is.
    fn picks_one(&self) -> bool {
        let is_search =
            self.name.is_plural || Words("list search scan").has(&self.name.verb_word) || self.signature.result.list;
        let has_a_list = self.signature.result.fields.values().any(|field| field.list);
        !is_search
            && !has_a_list
            && Words("find query select").has(&self.name.verb_word)
            && self.arguments.iter().any(Argument::is_identifier)
            && self.arguments.iter().all(Argument::could_be_key)
    }

    /// A transfer's bare `from` and `to` are accounts.
    fn name_bare_ends(&mut self) {
        let is_bare = |end: &&mut Argument| {
            end.side.is_some() && (end.words.len() == 1 && stems(end.key).len() == 1 || end.words == ["id"])
        };
        if self.verb == Verb::Transfer {
            self.arguments.iter_mut().filter(is_bare).for_each(|end| "account".clone_into(&mut end.thing));
        }
    }

    /// Whether what it claims can go to only one: a seat, but not a flight.
    fn is_exclusive(&self) -> bool {
        let things = || self.arguments.iter().filter(|argument| argument.could_be_key() && !argument.is_person());
        things().any(|thing| WORDS.for_one.has(thing.noun()) && !thing.is_amount())
            || things().any(|thing| thing.is_identifier() || self.is_named_for(thing))
                && !things().any(|thing| WORDS.for_many.has(thing.noun()))
    }

    /// The verb that the server's annotations call for, where the name says something else or nothing.
    fn annotated_verb(&self) -> Option<Verb> {
        let hints = self.signature.hints;
        let mutates = hints.read_only.map(|read_only| !read_only).or(hints.destructive.filter(|destroys| *destroys))?;
        match (mutates, hints.destructive) {
            (false, _) => (!self.verb.observes()).then_some(Verb::Read),
            (true, _) if self.verb.mutates() => None,
            (true, Some(true)) if !self.verb.observes() && self.verb != Verb::Run => Some(Verb::Set),
            (true, _) => Some(Verb::Act),
        }
    }

    /// `version` is what `deploy` writes, and `note` is what `set_note` does.
    fn find_misread_values(&mut self) {
        let has_a_value = self
            .arguments
            .iter()
            .any(|argument| argument.role == Role::Plain && (argument.shape.flag || !argument.could_be_key()));
        let has_only_a_key = self.arguments.iter().filter(|argument| argument.role <= Role::Plain).count() < 2;
        let is_release = Words("deploy rollback upgrade promote revert release install").has(&self.name.verb_word);
        for argument in &mut self.arguments {
            let is_named = argument.words.iter().all(|word| self.name.nouns.contains(word));
            let is_value = match argument.role {
                Role::Version => {
                    is_named
                        || has_only_a_key && matches!(self.verb, Verb::Set | Verb::Put)
                        || argument.words.len() == 1 && is_release
                }
                Role::Remark => {
                    is_named
                        || has_only_a_key && self.verb == Verb::Set
                        || !has_a_value && matches!(self.verb, Verb::Append | Verb::Put)
                }
                Role::Range => true,
                Role::Option | Role::Unit => is_named,
                _ => false,
            };
            if is_value && self.verb.mutates() {
                argument.role = Role::Plain;
            }
        }
    }

    /// Whether it changes a list of things that could not be taken apart.
    pub(super) fn takes_a_whole_batch(&self) -> bool {
        batch(&self.name, &self.arguments).is_some()
    }

    pub(super) fn has_known_arguments(&self) -> bool {
        self.signature.is_defined || self.signature.args.seen > 0
    }

    /// What the tool is about: `order` for `get_order_total`.
    pub(super) fn head(&self) -> Option<&str> {
        self.name.nouns.get(self.head).map(String::as_str)
    }

    /// The nouns before the head, such as `sales` or `jira`.
    pub(super) fn qualifier(&self) -> String {
        let is_own = |noun: &&String| self.arguments.iter().all(|argument| !argument.words.contains(noun));
        self.name.nouns[..self.head].iter().filter(is_own).cloned().collect::<Vec<_>>().join("_")
    }

    /// The part of the thing with these keys that the name speaks of: `total` for `get_order_total`.
    pub(super) fn facet(&self, keys: &[String]) -> Vec<String> {
        self.name.nouns[self.head..]
            .iter()
            .filter(|noun| !WORDS.wholes.has(noun) && !is_in(keys, noun))
            .cloned()
            .collect()
    }

    /// Every noun that is not one of `keys`.
    pub(super) fn aspect(&self, keys: &[String]) -> Vec<String> {
        self.name.nouns.iter().filter(|noun| !is_in(keys, noun)).cloned().collect()
    }

    /// The argument that stands for `thing` and could be a key.
    pub(super) fn key(&self, thing: &str) -> Option<&Argument<'s>> {
        self.keys().filter(|argument| argument.thing == thing).min_by_key(|argument| argument.role)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Argument<'s>> {
        self.arguments.iter().filter(|argument| argument.could_be_key())
    }

    pub(super) fn with_role(&self, role: Role) -> impl Iterator<Item = &Argument<'s>> {
        self.arguments.iter().filter(move |argument| argument.role == role)
    }

    /// The arguments that say what to write, given those that say where.
    pub(super) fn payload(&self, keys: &[String]) -> Vec<&Argument<'s>> {
        let is_key = |argument: &Argument| {
            keys.contains(&argument.thing) && self.key(&argument.thing).is_some_and(|key| key.path == argument.path)
        };
        self.arguments.iter().filter(|argument| argument.role <= Role::Plain && !is_key(argument)).collect()
    }

    pub(super) fn is_named_for(&self, argument: &Argument) -> bool {
        self.name.nouns.iter().any(|noun| noun == argument.noun())
    }

    /// The argument that identifies what the tool is about.
    pub(super) fn own_id(&self) -> Option<&Argument<'s>> {
        self.keys().filter(|key| Some(key.noun()) == self.head()).min_by_key(|key| key.role)
    }

    pub(super) fn returns(&self, word: &str) -> bool {
        self.result_words.binary_search_by(|own| own.as_str().cmp(word)).is_ok()
    }
}

fn is_in(keys: &[String], noun: &str) -> bool {
    keys.iter().any(|key| key.split('_').any(|word| word == noun))
}

/// The place of the list in `update_prices(items)`, where only the items say what is changed.
fn batch(name: &ToolName, arguments: &[Argument]) -> Option<usize> {
    let changes = name.verb.is_some_and(|verb| verb.replaces() || verb.shifts() || verb == Verb::Delete);
    let is_batch = |list: &Argument| {
        let is_of_many = name.is_plural || Words("update change adjustment").has_last(&list.words);
        is_of_many && list.items().iter().any(Argument::is_identifier)
    };
    let is_open = changes && !WORDS.private.has_any(&name.nouns) && !arguments.iter().any(Argument::is_identifier);
    arguments.iter().position(|list| is_open && is_batch(list))
}

/// Takes a batch's items for the arguments. A template cannot pair two keys of one item, so such a batch stays whole.
fn unpack_batch(name: &ToolName, arguments: &mut Vec<Argument>) {
    let Some(place) = batch(name, arguments) else { return };
    let items = arguments[place].items();
    if items.iter().filter(|field| field.is_identifier()).count() == 1 {
        arguments.splice(place..=place, items);
    }
}

fn head(name: &ToolName, arguments: &[Argument]) -> usize {
    let nouns = &name.nouns;
    let is_identified =
        |noun: &String| arguments.iter().any(|argument| argument.is_identifier() && argument.noun() == noun);
    let has_bare_id = arguments.iter().any(|argument| argument.role == Role::Id && argument.thing.is_empty());
    let is_field = |place: usize| {
        let is_given = |argument: &Argument| {
            argument.words.last() == Some(&nouns[place]) && (has_bare_id || !argument.could_be_key())
        };
        WORDS.fields.has(&nouns[place]) || WORDS.wholes.has(&nouns[place]) || arguments.iter().any(is_given)
    };
    // In `get_user_orders(id)` the id is the user's.
    let ends_in_parts = name.is_plural && has_bare_id && nouns.len() > name.leading + 1;
    let has_typed_id = arguments.iter().any(|argument| argument.role == Role::Id) && !has_bare_id;
    // With its own id, `jira_get_status(issue_id)` is about the status and not about Jira.
    let first = if has_typed_id && name.leading < nouns.len() { name.leading } else { 0 };
    let thing = (first..nouns.len() - usize::from(ends_in_parts)).rev().find(|place| !is_field(*place));
    nouns.iter().rposition(|noun| is_identified(noun) && !WORDS.fields.has(noun)).or(thing).unwrap_or(first)
}

/// Makes a bare `id` or `name` stand for the tool's noun, unless another argument does so better.
fn name_bare_ids(head: &str, arguments: &mut [Argument]) {
    for role in [Role::Id, Role::Label] {
        for place in 0..arguments.len() {
            if arguments[place].role != role || !arguments[place].thing.is_empty() {
                continue;
            }
            let is_taken = arguments.iter().any(|other| other.noun() == head && other.could_be_key());
            let argument = &mut arguments[place];
            if is_taken && role == Role::Label {
                (argument.thing, argument.role) = (argument.words.join("_"), Role::Plain);
            } else {
                head.clone_into(&mut argument.thing);
            }
        }
    }
}

fn field_words(shape: &Shape) -> Vec<String> {
    let of_field = |(key, field): (&String, &Shape)| stems(key).into_iter().chain(field_words(field));
    let mut words: Vec<String> = shape.fields.iter().flat_map(of_field).collect();
    words.sort_unstable();
    words.dedup();
    words
}
