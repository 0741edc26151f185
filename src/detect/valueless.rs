//! A finding told from its kind, tools, actors and times alone, for when its values may not be shown.

use super::voice::clock_time;
use super::{Evidence, Finding, InvolvedCall, Kind, ModelExplanation, Operation};
use crate::trace::text::one_line;

const MAX_NAME_CHARS: usize = 120;

impl Operation {
    /// What a call did, or tried to do.
    pub(crate) fn past_tense(self) -> &'static str {
        match self {
            Self::Read => "read it",
            Self::Write => "wrote it",
            Self::Update => "changed it",
            Self::Delete => "deleted it",
        }
    }
}

impl Finding {
    /// Replaces all prose, a model's too, and drops the serial check. The witness and the resource's name stay.
    pub(crate) fn reword_without_values(&mut self) {
        self.describe_from_kind();
        self.summary.clone_from(&self.observed_behavior);
        self.serial_check = None;
        self.model_explanation = None;
    }

    /// Release 0.1.0 stored a model's descriptions in place of the rules'. They move to where they are labelled.
    pub(crate) fn set_model_words_apart(&mut self) {
        if self.explained_by == Self::DETECTOR {
            return;
        }
        self.model_explanation = Some(ModelExplanation {
            model: self.explained_by.clone(),
            timeline_description: self.timeline_description.clone(),
            expected_behavior: self.expected_behavior.clone(),
            observed_behavior: self.observed_behavior.clone(),
            impact_assessment: self.impact_assessment.clone(),
            recommendation: self.recommendation.clone(),
        });
        self.describe_from_kind();
    }

    fn describe_from_kind(&mut self) {
        let Account { observed, expected, harm, fix } = Account::of(self.kind);
        let calls = &self.tool_calls_involved;
        let mutations = || calls.iter().filter(|call| call.operation != Operation::Read);
        let tool = mutations().next_back().map_or_else(|| "the tool".to_owned(), |call| name(&call.tool_name));
        let fill = |text: &str| text.replace("{tool}", &tool);
        let culprits: Vec<String> = mutations().take(3).map(mention).collect();

        self.observed_behavior = format!("{observed}: {}.", culprits.join(", then "));
        self.timeline_description = calls.iter().map(narrate).collect::<Vec<_>>().join(" ");
        self.expected_behavior = expected.to_owned();
        self.impact_assessment = match self.evidence {
            Evidence::Proven => format!("{harm} The recorded calls prove that it happened."),
            Evidence::Possible => format!("{harm} The recorded calls do not show whether it happened."),
        };
        self.recommendation = fill(fix);
        Self::DETECTOR.clone_into(&mut self.explained_by);
    }
}

fn name(text: &str) -> String {
    one_line(text, MAX_NAME_CHARS)
}

/// `update_stock by b7 at 10:05:00.004 (lost)`.
fn mention(call: &InvolvedCall) -> String {
    let at = call.timestamp.map_or_else(String::new, |time| format!(" at {}", clock_time(time)));
    let remark = call.remark.as_ref().map_or_else(String::new, |remark| format!(" ({remark})"));
    format!("{} by {}{at}{remark}", name(&call.tool_name), call.actor)
}

fn narrate(call: &InvolvedCall) -> String {
    let opening = call.timestamp.map_or_else(|| "Next,".to_owned(), |time| format!("At {}", clock_time(time)));
    format!("{opening} {} called {}.", call.actor, name(&call.tool_name))
}

/// What is true of every finding of a kind.
struct Account {
    observed: &'static str,
    expected: &'static str,
    harm: &'static str,
    fix: &'static str,
}

impl Account {
    fn of(kind: Kind) -> Self {
        match kind {
            Kind::OrderInversion => Self {
                observed: "Calls of one turn took effect in another order than they were issued in",
                expected: "Each call should have run only after the one before it had returned.",
                harm: "The risk is a state that the agent did not mean to leave.",
                fix: "Run the calls of one turn in the order issued when they touch one resource.",
            },
            Kind::DuplicateEffect => Self {
                observed: "The same request was made twice",
                expected: "It should have taken effect once.",
                harm: "The risk is that it took effect twice.",
                fix: "Have {tool} take an idempotency key, and send the same key with a repeat.",
            },
            Kind::LostUpdate => Self {
                observed: "One change was made without sight of another",
                expected: "Each write should have started from the current state, or been refused.",
                harm: "The risk is that a change is gone although its call reported success.",
                fix: "Have {tool} make its change in one atomic step, or take the version from the read.",
            },
            Kind::WriteWrite => Self {
                observed: "Changes to one resource overlapped",
                expected: "They should have run one at a time.",
                harm: "The risk is that one of them is lost.",
                fix: "Run calls that change one resource one at a time.",
            },
            Kind::ReadWrite => Self {
                observed: "A read overlapped a change",
                expected: "The read should have come before the change began, or after it ended.",
                harm: "The risk is a decision made on a state that was out of date or half changed.",
                fix: "Read only after {tool} has returned, or have later writes present the version that was read.",
            },
            Kind::WriteWithoutRead => Self {
                observed: "A session changed what it had never read",
                expected: "The agent should have read it first.",
                harm: "The risk is that it replaced something that mattered.",
                fix: "Have the agent read before it calls {tool}, or say blind = true in the manifest.",
            },
            Kind::StaleWrite => Self {
                observed: "A write was decided from an old read",
                expected: "The agent should have read again first.",
                harm: "The risk is that a change made in between was overwritten.",
                fix: "Read again just before calling {tool}, or have it take the version from the read.",
            },
            Kind::VersionConflict => Self {
                observed: "A write was refused because its version was out of date",
                expected: "After a refusal, the agent should read again and decide from what it finds.",
                harm: "The risk is that the refused change was never made.",
                fix: "When {tool} is refused, have the agent read again and redo its change.",
            },
            Kind::PartialOverwrite => Self {
                observed: "A whole value was replaced after only part of it was read",
                expected: "The agent should have read all of it, or edited only the part that it saw.",
                harm: "The risk is that the unread part is gone.",
                fix: "Use a tool that edits in place, or have {tool} refuse to replace what was only partly read.",
            },
            Kind::ContextHijack => Self {
                observed: "One agent switched shared state while another relied on it",
                expected: "The state should still have held what the first agent selected.",
                harm: "The risk is that a call acted on the other agent's selection.",
                fix: "Give each agent its own state, or have each call name what it acts on.",
            },
            Kind::ConcurrentAccess => Self {
                observed: "Calls overlapped in a way that is usually safe",
                expected: "Such calls may overlap, if the tools behave as they are described.",
                harm: "The risk is that they are less safe than that.",
                fix: "Nothing needs mending, unless the tools are less safe than they are described.",
            },
        }
    }
}
