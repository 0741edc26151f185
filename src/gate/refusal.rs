//! Why a call is refused, in words that let its agent put it right.

use std::fmt;

use serde_json::value::RawValue;

use super::call::ReadRequest;
use crate::analysis::meaning::PairedRead;
use crate::analysis::trace::text::one_line;

const MAX_NAME_CHARS: usize = 300;
const MAX_ARGUMENT_BYTES: usize = 2000;

/// Its name is in logs, metrics and webhooks.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Reason {
    WriteWithoutRead,
    StaleWrite,
    VersionMismatch,
    Changed,
    Unverified,
    Duplicate,
    Busy,
    OverLimit,
}

impl Reason {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

pub(super) struct Refusal {
    pub reason: Reason,
    pub resource: String,
    /// Whole sentences. They may quote the resource, so they are for the agent alone.
    pub detail: String,
    /// The read to make, in words.
    pub read: Option<String>,
    /// The same call will pass if it is made again.
    pub may_repeat: bool,
}

impl Refusal {
    pub fn new(reason: Reason, resource: &str, detail: String) -> Self {
        Self { reason, resource: resource.to_owned(), detail, read: None, may_repeat: false }
    }

    fn advice(&self, resource: &str) -> String {
        const REPEAT: &str = "If you still want this change, make the same call again.";
        const DECIDE: &str = "decide again from what it returns, and then make your change.";
        match (self.reason, &self.read) {
            (Reason::Busy, _) => "Try again later.".to_owned(),
            (Reason::OverLimit, _) => "The same call will be refused again.".to_owned(),
            (Reason::Duplicate, Some(read)) => format!("Call {read} to see whether it did. {REPEAT}"),
            (Reason::Duplicate, None) => format!("Find out whether it did. {REPEAT}"),
            (_, Some(read)) if self.may_repeat => format!("Call {read} to see how it stands. {REPEAT}"),
            (_, None) if self.may_repeat => REPEAT.to_owned(),
            (_, Some(read)) => format!("Call {read}, {DECIDE}"),
            (_, None) => format!("Read {resource}, {DECIDE}"),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let resource = one_line(&self.resource, MAX_NAME_CHARS);
        let cause = match self.reason {
            Reason::WriteWithoutRead => format!("You have not read {resource}."),
            Reason::StaleWrite => format!("Your read of {resource} is stale."),
            Reason::VersionMismatch => format!("It does not carry the version from your latest read of {resource}."),
            Reason::Changed => format!("{resource} has changed since you read it."),
            Reason::Unverified if self.may_repeat => format!("The gate could not check what {resource} holds."),
            Reason::Unverified => format!("The gate could not check that {resource} is as you read it."),
            Reason::Duplicate => format!("The same call on {resource} got no clear answer, and may have taken effect."),
            Reason::Busy => format!("Earlier calls on {resource} have not ended."),
            Reason::OverLimit => format!("The gate cannot check {resource}."),
        };
        writeln!(formatter, "racemark gate refused this call, and nothing was changed. {cause}")?;
        if !self.detail.is_empty() {
            writeln!(formatter, "{}", self.detail)?;
        }
        formatter.write_str(&self.advice(&resource))
    }
}

pub(super) fn name_read(read: &ReadRequest) -> String {
    name_call(&read.tool, read.arguments.as_deref().map(RawValue::get))
}

pub(super) fn name_paired(read: &PairedRead) -> String {
    name_call(&read.tool, read.arguments.as_ref().map(ToString::to_string).as_deref())
}

fn name_call(tool: &str, arguments: Option<&str>) -> String {
    match arguments.filter(|arguments| arguments.len() <= MAX_ARGUMENT_BYTES) {
        Some(arguments) => format!("{tool} with {arguments}"),
        None => tool.to_owned(),
    }
}
