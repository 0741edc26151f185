//! Why a call is refused, in words that let its agent put it right.

use std::fmt;

use serde_json::value::RawValue;

use super::call::ReadRequest;
use crate::manifest::PairedRead;
use crate::trace::text::one_line;

const MAX_NAME_CHARS: usize = 300;
const MAX_ARGUMENT_BYTES: usize = 2000;

/// Its name is in logs, metrics and webhooks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    WriteWithoutRead,
    StaleWrite,
    VersionMismatch,
    Changed,
    Unverified,
}

impl Reason {
    pub const ALL: [Self; 5] =
        [Self::WriteWithoutRead, Self::StaleWrite, Self::VersionMismatch, Self::Changed, Self::Unverified];

    pub fn name(self) -> &'static str {
        match self {
            Self::WriteWithoutRead => "write_without_read",
            Self::StaleWrite => "stale_write",
            Self::VersionMismatch => "version_mismatch",
            Self::Changed => "changed",
            Self::Unverified => "unverified",
        }
    }
}

pub(super) struct Refusal {
    pub reason: Reason,
    pub resource: String,
    /// Whole sentences. They may quote the resource, so they are for the agent alone.
    pub detail: String,
    /// The read to make, in words.
    pub read: Option<String>,
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let resource = one_line(&self.resource, MAX_NAME_CHARS);
        let cause = match self.reason {
            Reason::WriteWithoutRead => format!("You have not read {resource}."),
            Reason::StaleWrite => format!("Your read of {resource} is stale."),
            Reason::VersionMismatch => format!("It does not carry the version from your latest read of {resource}."),
            Reason::Changed => format!("{resource} has changed since you read it."),
            Reason::Unverified => format!("The gate could not check that {resource} is as you read it."),
        };
        let read = self.read.as_deref().map_or_else(|| format!("Read {resource}"), |read| format!("Call {read}"));
        writeln!(formatter, "racemark gate refused this call, and nothing was changed. {cause}")?;
        if !self.detail.is_empty() {
            writeln!(formatter, "{}", self.detail)?;
        }
        write!(formatter, "{read}, decide again from what it returns, and then make your change.")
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
