//! A duplicate effect in words.

use super::repeat::Repeat;
use super::request::asked;
use crate::analysis::detect::formatter::{Formatter, duration};
use crate::analysis::detect::hit::{Grade, Wording};
use crate::analysis::meaning::{CanonicalValue, is_amount, result_ids};

impl Repeat<'_> {
    pub(super) fn wording(&self, formatter: &Formatter, grade: Grade) -> Wording {
        let (first, second) = (self.first.event, self.second.event);
        let (subject, tool, at) = (formatter.subject(first), formatter.tool(first), formatter.at(first));
        let again = if first.call.actor == second.call.actor { "it" } else { formatter.who(second) };
        let later = first.call.start.map_or_else(String::new, |_| {
            format!(" {} later", duration(second.call.during.start.saturating_sub(first.call.during.start)))
        });
        let is_verbatim = self
            .first
            .request
            .zip(self.second.request)
            .is_some_and(|(a, b)| (a.facts, a.free_text) == (b.facts, b.free_text));
        let repeated = if is_verbatim { "made the same call" } else { "asked for the same in other words" };
        let amount = self.amount(formatter).unwrap_or_default();
        let story = match () {
            () if self.is_one_turn() => format!("{subject} called {tool}{amount} twice in one turn{at}."),
            () if first.is_ok() => format!("{subject} called {tool}{amount}{at}, and {again} {repeated}{later}."),
            () => format!(
                "{subject} called {tool}{amount}{at} and got {}{}, so {again} {repeated}{later}.",
                if first.took_effect() { "no clear answer" } else { "an error" },
                formatter.error(first)
            ),
        };
        let impact = match grade {
            Grade::Low if self.saw_no_effect() => "A read between the two showed no effect of the first.",
            Grade::Low if second.took_effect() && self.ids().is_none_or(|(a, b)| a != b) => {
                "Nothing ties the two to one record or recipient, so they may be two users' own."
            }
            Grade::Low => "It took effect only once.",
            Grade::Proven => "It took effect twice.",
            _ if first.is_ok() => "Unless the repeat was meant, it took effect once too often.",
            _ => "If the first call went through, it took effect twice.",
        };
        let fix = match (&first.idempotency_key, &second.idempotency_key) {
            (Some(a), Some(b)) if a == b => {
                format!("Make {tool} honour its idempotency key: it was given the same one twice.")
            }
            (Some(_), Some(_)) => {
                format!("Give a retry of {tool} the idempotency key of its first try, not a new one.")
            }
            _ => format!("Give {tool} an idempotency key that is the same for the same request."),
        };
        Wording {
            observed: story + &self.outcome(formatter),
            expected: format!("{tool} should have taken effect once."),
            impact: impact.to_owned(),
            fix,
        }
    }

    /// Such as ` with amount 40`.
    fn amount(&self, formatter: &Formatter) -> Option<String> {
        let (event, arguments) = (self.second.event, self.second.event.arguments());
        let (name, amount) = asked(event, &arguments)
            .into_iter()
            .find(|(name, value)| is_amount(name) && CanonicalValue::from(*value).number().is_some())?;
        Some(format!(" with {}", formatter.argument(name, amount)))
    }

    fn outcome(&self, formatter: &Formatter) -> String {
        let second = self.second.event;
        let (result, is_twice) = (second.shown(), self.shown.is_some_and(|shown| shown.is_twice));
        let own_id = result_ids(&result, &second.arguments())
            .first()
            .map(|(_, id)| format!(" The repeat went through as {}.", formatter.value(id)));
        match self.ids() {
            _ if !second.took_effect() => " The tool rejected the repeat.".to_owned(),
            Some((a, b)) if a != b => {
                format!(" Both went through, as {} and {}.", formatter.value(&a), formatter.value(&b))
            }
            Some((id, _)) if !is_twice => format!(" Both returned {}.", formatter.value(&id)),
            _ => {
                own_id.filter(|_| second.is_ok()).unwrap_or_default()
                    + if is_twice { " The next read shows both." } else { "" }
            }
        }
    }
}
