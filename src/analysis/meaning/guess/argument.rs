//! What each argument of a tool is for, by its name and its shape.

use super::vocabulary::WORDS;
use crate::analysis::meaning::identity::{is_idempotency_key, is_key_or_token};
use crate::analysis::meaning::patch::describe_an_edit;
use crate::analysis::meaning::path::child;
use crate::analysis::meaning::signature::Shape;
use crate::analysis::meaning::words::{Words, squashed, stems, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Id,
    /// Identifies something, or is a field of it: `name`, `email`, `order_number`.
    Label,
    Plain,
    /// Says how an amount is meant. It identifies something only if a read needs it too.
    Unit,
    Scope,
    Version,
    IdempotencyKey,
    /// Asks for part of the answer.
    Range,
    Query,
    Remark,
    Option,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    From,
    To,
}

#[derive(Debug)]
pub(super) struct Argument<'s> {
    pub(super) path: String,
    pub(super) key: &'s str,
    pub(super) words: Vec<String>,
    /// What it stands for, to match it with other tools' arguments: `order` for `orderId`. Empty for a bare `id`.
    pub(super) thing: String,
    pub(super) role: Role,
    pub(super) side: Option<Side>,
    pub(super) shape: &'s Shape,
    /// Every call has it.
    pub(super) is_required: bool,
    /// By its name or its shape, it is something to write and no key.
    is_value: bool,
}

/// The arguments in their order, with those inside a wrapper such as `fields` in its place.
pub(super) fn arguments(args: &Shape) -> Vec<Argument<'_>> {
    if args.fields.is_empty() && (args.text || args.number) {
        return vec![Argument::new("args".to_owned(), "id", args, true)];
    }
    let mut found = Vec::new();
    collect(args, "args", args.seen, &mut found);
    found
}

fn collect<'s>(object: &'s Shape, path: &str, calls: usize, found: &mut Vec<Argument<'s>>) {
    let mut fields: Vec<_> = object.given_fields().collect();
    fields.sort_by_key(|(key, shape)| (shape.position, *key));
    for (key, shape) in fields {
        let Some(path) = child(path, key) else { continue };
        // An object that has no field in every call holds only the fields to change.
        let is_sparse = shape.fields.values().all(|field| field.seen < shape.seen);
        let is_wrapper = WORDS.wrappers.has_last(&stems(key)) || object.fields.len() == 1 || is_sparse;
        if is_wrapper && !shape.fields.is_empty() && !shape.list {
            collect(shape, &path, calls, found);
        } else {
            let is_required =
                if shape.seen == 0 { !shape.is_optional && !object.is_optional } else { shape.seen == calls };
            found.push(Argument::new(path, key, shape, is_required));
        }
    }
}

impl<'s> Argument<'s> {
    fn new(path: String, key: &'s str, shape: &'s Shape, is_required: bool) -> Self {
        let mut words = stems(key);
        let side = match words.first().map(String::as_str) {
            Some("from" | "source" | "src" | "sender" | "payer" | "origin") => Some(Side::From),
            Some("to" | "destination" | "dest" | "dst" | "target" | "recipient" | "payee") => Some(Side::To),
            Some("receiver" | "beneficiary") => Some(Side::To),
            Some("debit") if WORDS.accounts.has_any(&words) => Some(Side::From),
            Some("credit") if WORDS.accounts.has_any(&words) => Some(Side::To),
            _ => None,
        };
        let role = role(key, &words, shape);
        if words.len() > 1 && side.is_some() {
            words.remove(0);
        }
        let has_suffix = matches!(role, Role::Id | Role::Label | Role::Scope)
            && (WORDS.ids.has_last(&words) || WORDS.labels.has_last(&words));
        let thing = match words[..words.len() - usize::from(has_suffix)].join("_").as_str() {
            "env" => "environment".to_owned(),
            "repository" => "repo".to_owned(),
            "db" => "database".to_owned(),
            "doc" => "document".to_owned(),
            // `product_sku` is a `sku`.
            _ if WORDS.natural_keys.has_last(&words) => words[words.len() - 1].clone(),
            thing => thing.to_owned(),
        };
        let mut argument = Self { path, key, words, thing, role, side, shape, is_required, is_value: false };
        argument.is_value = WORDS.fields.has_last(&argument.words) && !argument.is_coordinate()
            || argument.is_amount()
            || argument.is_delta()
            || describe_an_edit([key])
            || shape.flag
            || shape.list;
        argument
    }

    /// The fields of its items, if it is a list of objects.
    pub(super) fn items(&self) -> Vec<Self> {
        let mut found = Vec::new();
        if self.shape.list {
            collect(self.shape, &format!("{}[*]", self.path), self.shape.seen, &mut found);
        }
        found
    }

    pub(super) fn is_identifier(&self) -> bool {
        matches!(self.role, Role::Id | Role::Label)
    }

    /// It could be part of a resource's name.
    pub(super) fn could_be_key(&self) -> bool {
        let has_the_role = match self.role {
            Role::Id | Role::Label | Role::Scope | Role::Unit => true,
            Role::Plain => !self.is_value,
            _ => false,
        };
        has_the_role && self.shape.fields.is_empty() && !self.is_goal()
    }

    pub(super) fn is_person(&self) -> bool {
        WORDS.people.has(self.noun())
    }

    pub(super) fn is_coordinate(&self) -> bool {
        WORDS.coordinates.has_any(&self.words)
            || WORDS.coordinates.has(&self.words.concat())
            || Words("start from when at").has(self.key)
    }

    pub(super) fn is_amount(&self) -> bool {
        self.may_be_number() && !self.is_identifier() && !self.is_goal() && WORDS.amounts.has_any(&self.words)
    }

    pub(super) fn is_delta(&self) -> bool {
        self.may_be_number() && WORDS.deltas.has_any(&self.words) && self.role == Role::Plain
    }

    /// A number that could be an amount, whatever its name: `litres`, but not `new_litres` or `to_floor`.
    pub(super) fn is_plain_number(&self) -> bool {
        self.shape.is_number() && self.role == Role::Plain && self.side.is_none() && !self.is_goal()
    }

    /// It asks for part of a text, as `start_line` does.
    pub(super) fn is_span(&self) -> bool {
        self.role == Role::Range || Words("line start end section").has_any(&self.words)
    }

    /// It says what something should become, as `new_count` does.
    fn is_goal(&self) -> bool {
        self.words.first().is_some_and(|first| first == "new" || first == "desired")
    }

    fn may_be_number(&self) -> bool {
        !(self.shape.text || self.shape.flag || self.shape.list) && self.shape.fields.is_empty()
    }

    /// The last word of what it stands for.
    pub(super) fn noun(&self) -> &str {
        self.thing.rsplit('_').next().unwrap_or_default()
    }
}

pub(super) fn role(key: &str, stems: &[String], shape: &Shape) -> Role {
    let (joined, first) = (squashed(key), stems.first().map_or("", String::as_str));
    let is_condition = stems.len() > 1
        && (Words("if expected expect").has(first)
            || Words("base previous prev last known").has(first) && WORDS.versions.has_last(stems));
    match () {
        () if is_idempotency_key(key) => Role::IdempotencyKey,
        () if is_key_or_token(key) => Role::Option,
        () if is_condition || is_version(key) => Role::Version,
        () if WORDS.ranges.has(&joined) && !shape.text || joined == "cursor" || joined == "pagetoken" => Role::Range,
        () if Words("max num").has(first) && Words("result item line row").has_last(stems) => Role::Range,
        () if WORDS.ids.has_last(stems) && WORDS.scopes.has(first) || WORDS.scopes.has(&joined) => Role::Scope,
        () if WORDS.scopes.has(first) && stems.len() == 2 && WORDS.labels.has_last(stems) => Role::Scope,
        () if WORDS.ids.has_last(stems) || WORDS.natural_keys.has_last(stems) => Role::Id,
        () if joined == "order" && !shape.flag => Role::Plain,
        () if joined == "unit" || joined == "currency" => Role::Unit,
        () if WORDS.options.has(&joined) || stems.len() > 1 && Words("include exclude sort with").has(first) => {
            Role::Option
        }
        () if WORDS.queries.has(&joined) && joined != "field" => Role::Query,
        () if WORDS.remarks.has_last(stems) => Role::Remark,
        () if WORDS.labels.has_last(stems) || WORDS.contacts.has_last(stems) => Role::Label,
        () => Role::Plain,
    }
}

/// Whether a field of this name holds a token that changes with every write.
pub(in crate::analysis::meaning) fn is_version(key: &str) -> bool {
    let words = words(key);
    let is_of_the_record =
        words.len() == 1 || Words("current record doc document").has(&words.first().cloned().unwrap_or_default());
    WORDS.tokens.has(&words.concat())
        || WORDS.versions.has_any(&words) && (is_of_the_record || WORDS.versions.has(&words[0]))
}

/// Whether a field of this name is the id of `thing`, or of whatever holds it.
pub(super) fn is_id_of(key: &str, thing: &str) -> bool {
    let words = stems(key);
    let owner = match words.split_last() {
        Some((last, owner)) if WORDS.ids.has(last) || Words("number key ref reference").has(last) => owner,
        _ => return words.join("_") == thing && WORDS.natural_keys.has(thing),
    };
    owner.is_empty() || owner.join("_") == thing
}
