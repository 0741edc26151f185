//! What one read shows of one write before it.

use rust_decimal::Decimal;
use serde_json::Value;

use super::pairs::Pair;
use super::step::{Role, Step, last_name};
use crate::analysis::meaning::compare::{are_equal, holds, number_in, shows};
use crate::analysis::meaning::record::are_one_field;
use crate::analysis::meaning::{Outcome, is_generated};

/// A vote's weight, unless its value matches by chance.
pub(super) const CLEAR: usize = 4;

/// How a write changed what its reader shows. `field` is a path into the reader's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change<'s> {
    Sets {
        field: &'s str,
    },
    Adds {
        field: &'s str,
        subtracts: bool,
    },
    Appends {
        field: &'s str,
    },
    /// It set the field that the argument `name` names.
    SetsNamed {
        name: &'s str,
    },
    /// The argument is the version that was read, and the write moved it on.
    Presents,
    GainsMember {
        field: &'s str,
    },
    /// The field changed, but to none of the arguments.
    Moves {
        field: &'s str,
    },
}

/// `argument` is `None` for what the call does as a whole.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Vote<'s> {
    pub(super) argument: Option<&'s str>,
    pub(super) change: Change<'s>,
}

pub(super) struct Trial<'s> {
    pub(super) write: &'s Step<'s>,
    pub(super) votes: Vec<(Vote<'s>, usize)>,
    /// What the read should have shown, since no other write came after, and did not.
    pub(super) misses: Vec<Miss<'s>>,
    /// Another session made the read.
    pub(super) is_across: bool,
    /// Another write since the last read was given the same, so the read cannot tell which of them worked.
    pub(super) has_twin: bool,
    /// The write's own result stood for the read.
    pub(super) is_echo: bool,
}

pub(super) struct Miss<'s> {
    pub(super) argument: Option<&'s str>,
    /// The reader has a field of the argument's name, and whether that stayed as it was.
    pub(super) namesake_stayed: Option<bool>,
    /// The field that shows an earlier write instead.
    pub(super) shows_older: Option<&'s str>,
}

/// The writes between two reads of one key.
struct Window<'w, 's> {
    before: Option<&'s Step<'s>>,
    writes: &'w [&'s Step<'s>],
    after: &'s Step<'s>,
}

/// The trials of a pair's writer among the steps on one key.
pub(super) fn trials<'s>(pair: &'s Pair, chain: &[&'s Step<'s>]) -> Vec<Trial<'s>> {
    let (mut trials, mut writes) = (Vec::new(), Vec::<&Step>::new());
    let (mut before, mut last_seen, mut window_start) = (None::<&Step>, None, 0);
    for &step in chain {
        if step.operation != pair.reader {
            let echoed = last_seen.filter(|_| step.operation == pair.writer && step.outcome == Outcome::Ok);
            let echo = echoed.filter(|seen: &&Step| seen.is_before(step)).and_then(|seen| echo(pair, seen, step));
            let may_have_written = matches!(step.outcome, Outcome::Ok | Outcome::Unknown);
            last_seen = if may_have_written { echo.as_ref().map(|_| step) } else { last_seen };
            trials.extend(echo);
            writes.extend(may_have_written.then_some(step));
        } else if step.shows_state() {
            let (earlier, own) = writes.split_at(window_start);
            let is_clear = writes.iter().rev().take(own.len() + 1).all(|write| write.is_before(step));
            let before_all =
                before.filter(|before| before.args == step.args && own.iter().all(|write| before.is_before(write)));
            let window = Window { before: before_all, writes: own, after: step };
            let is_tried =
                |place: &usize| is_clear && own[*place].operation == pair.writer && own[*place].outcome == Outcome::Ok;
            trials.extend((0..own.len()).filter(is_tried).map(|place| window.trial(pair, place, earlier)));
            (before, window_start) = (is_clear.then_some(step), writes.len());
            last_seen = before;
        }
    }
    trials
}

/// A result that has the fields of the record is a read-back too.
fn echo<'s>(pair: &'s Pair, before: &'s Step<'s>, write: &'s Step<'s>) -> Option<Trial<'s>> {
    let is_given = |value: &Value| write.args.iter().any(|(_, given)| are_equal(given, value));
    // A sentence, or a result that only repeats the arguments, says nothing of the store.
    let mut fields = write.result.iter().filter(|(field, value)| last_name(field).is_some() || !value.is_string());
    let says_more = fields.any(|(field, value)| before.result.get(field).is_some() && !is_given(value));
    let votes =
        says_more.then(|| Window { before: Some(before), writes: &[write], after: write }.votes(pair, write))?;
    let votes: Vec<_> = votes.into_iter().filter(|(vote, _)| vote.argument.is_some()).collect();
    (!votes.is_empty()).then(|| Trial {
        write,
        votes,
        misses: Vec::new(),
        is_across: false,
        has_twin: false,
        is_echo: true,
    })
}

/// The arguments that are no keys.
pub(super) fn values<'s>(pair: &'s Pair, write: &'s Step<'s>) -> impl Iterator<Item = (&'s str, &'s Value)> + Clone {
    write.args.iter().filter(|(path, _)| pair.keys.iter().all(|(_, key)| key != path))
}

/// `0`, `1`, `true` and `"ok"` match by chance.
fn weight(value: &Value) -> usize {
    let is_common =
        value.is_null() || value.is_boolean() || value.as_str().is_some_and(|text| text.len() < 2 || text == "ok");
    if is_common || number_in(value).is_some_and(|number| number.abs() <= Decimal::ONE) { 1 } else { CLEAR }
}

pub(super) fn namesake<'s>(read: &'s Step, argument: &str) -> Option<(&'s str, &'s Value)> {
    let name = last_name(argument)?;
    read.result.iter().find(|(field, _)| last_name(field).is_some_and(|own| are_one_field(own, name)))
}

impl<'s> Window<'_, 's> {
    fn trial(&self, pair: &'s Pair, place: usize, earlier: &[&'s Step<'s>]) -> Trial<'s> {
        const OLDER_WRITES: usize = 8;
        let (write, after) = (self.writes[place], self.after);
        let votes = self.votes(pair, write);
        // A step that is not known, and has nothing to write, is most likely a read.
        let mut others = self.writes.iter().filter(|other| {
            !std::ptr::eq(**other, write) && (other.role != Role::Unknown || other.args.0.len() > pair.keys.len())
        });
        let is_last = others.all(|other| other.is_before(write));
        let is_shown = |argument| votes.iter().any(|(vote, _)| vote.argument == argument);
        let miss = |(argument, value): (&'s str, &'s Value)| {
            let older = earlier
                .iter()
                .chain(&self.writes[..place])
                .rev()
                .take(OLDER_WRITES)
                .filter_map(|older| older.args.get(argument));
            let mut shown = older
                .filter(|older| weight(older) == CLEAR)
                .filter_map(|older| after.result.iter().find(|(_, now)| shows(now, older)));
            let stayed = |(field, now)| self.before.is_some_and(|before| before.result.get(field) == Some(now));
            let is_missed = !is_shown(Some(argument)) && !after.result.iter().any(|(_, now)| holds(now, value));
            is_missed.then(|| Miss {
                argument: Some(argument),
                namesake_stayed: namesake(after, argument).map(stayed),
                shows_older: shown.next().map(|(field, _)| field),
            })
        };
        let nothing = (votes.is_empty() && self.before.is_some()).then_some(Miss {
            argument: None,
            namesake_stayed: None,
            shows_older: None,
        });
        let misses = if is_last { values(pair, write).filter_map(miss).chain(nothing).collect() } else { Vec::new() };
        let has_twin = self.writes.iter().filter(|other| other.args == write.args).count() > 1;
        Trial { write, votes, misses, is_across: write.call.session != after.call.session, has_twin, is_echo: false }
    }

    fn votes(&self, pair: &'s Pair, write: &'s Step<'s>) -> Vec<(Vote<'s>, usize)> {
        let mut votes = Vec::new();
        for (field, now) in self.after.result.iter() {
            let was = self.before.and_then(|before| before.result.get(field));
            if was == Some(now) {
                continue;
            }
            let count = votes.len();
            for (argument, given) in values(pair, write) {
                let changes = self.changes(write, (argument, given), field, was, now).into_iter().flatten();
                votes.extend(changes.map(|change| {
                    (
                        Vote { argument: Some(argument), change },
                        if change == Change::Presents { CLEAR } else { weight(given) },
                    )
                }));
            }
            let is_alone = self.writes.iter().all(|other| other.operation == write.operation);
            let change = match () {
                () if votes.len() > count => continue,
                () if self.gained(pair, write, was, now) => Change::GainsMember { field },
                () if was.is_some() && is_alone => Change::Moves { field },
                () => continue,
            };
            let is_gain = matches!(change, Change::GainsMember { .. });
            votes.push((Vote { argument: None, change }, if is_gain { CLEAR } else { CLEAR / 2 }));
        }
        votes
    }

    /// Every way in which an argument explains a field. From 0 or from nothing, a replace and an addition look alike.
    fn changes(
        &self,
        write: &'s Step<'s>,
        (argument, given): (&'s str, &Value),
        field: &'s str,
        was: Option<&Value>,
        now: &Value,
    ) -> [Option<Change<'s>>; 4] {
        let is_set = shows(now, given) && !was.is_some_and(|was| shows(was, given));
        let names_it = |(_, name): &(&str, &Value)| name.as_str().is_some() && name.as_str() == last_name(field);
        if let Some((name, _)) =
            write.args.iter().find(names_it).filter(|(name, _)| is_set && *name != argument && self.before.is_some())
        {
            return [Some(Change::SetsNamed { name }), None, None, None];
        }
        let Some(was) = was else {
            return [
                (is_set && self.before.is_none() && write.role == Role::Updates).then_some(Change::Sets { field }),
                None,
                None,
                None,
            ];
        };
        let alike = self.writes.iter().filter(|other| other.operation == write.operation);
        let amounts = [number_in(given), alike.map(|other| number_in(other.args.get(argument)?)).sum()];
        let moved = number_in(now).zip(number_in(was)).map(|(now, was)| now - was).filter(|moved| {
            !moved.is_zero() && (given.is_number() || given.as_str().is_some_and(|text| !text.contains(' ')))
        });
        let subtracts = [false, true].into_iter().find(|&subtracts| {
            moved.is_some_and(|moved| amounts.contains(&Some(if subtracts { -moved } else { moved })))
        });
        let is_appended = match (was, now, given) {
            (Value::String(was), Value::String(text), Value::String(_)) => {
                text.contains(was.trim()) && holds(now, given) && (!is_set || was.is_empty()) && subtracts.is_none()
            }
            (Value::Array(old), Value::Array(_), Value::Array(_)) => {
                (old.is_empty() || holds(now, was) && !is_set) && holds(now, given)
            }
            _ => false,
        };
        let is_presented = self.writes.len() == 1
            && are_equal(was, given)
            && !now.is_array()
            && subtracts.is_none_or(|_| weight(given) < CLEAR);
        if is_presented {
            return [Some(Change::Presents), None, None, None];
        }
        [
            is_set.then_some(Change::Sets { field }),
            subtracts.map(|subtracts| Change::Adds { field, subtracts }),
            is_appended.then_some(Change::Appends { field }),
            None,
        ]
    }

    /// Whether a list has a new member that holds what the write was given, or the id that it was told.
    fn gained(&self, pair: &'s Pair, write: &'s Step<'s>, was: Option<&Value>, now: &Value) -> bool {
        let Some(members) = now.as_array() else { return false };
        let given = values(pair, write).map(|(_, value)| value).filter(|value| weight(value) == CLEAR);
        let is_new_id = |value: &&Value| {
            value.as_str().is_some_and(is_generated) && write.args.iter().all(|(_, given)| given != *value)
        };
        let ids = write.result.iter().map(|(_, value)| value).filter(is_new_id);
        let Some(old) = was.and_then(Value::as_array) else {
            let holds_both =
                |member| given.clone().any(|value| holds(member, value)) && ids.clone().any(|id| holds(member, id));
            return self.before.is_none() && members.iter().any(holds_both);
        };
        let holding = |members: &[Value]| {
            members.iter().filter(|member| given.clone().chain(ids.clone()).any(|value| holds(member, value))).count()
        };
        members.len() > old.len() && holding(members) > holding(old)
    }
}
