//! Why a request failed, and what its sender may do next.

use std::time::Duration;

use serde::Serialize;

/// The closed list of causes, few enough to label a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    /// No connection could be made: DNS, TCP or TLS.
    Unreachable,
    /// No whole reply came in time.
    Timeout,
    /// The connection broke before the whole reply had come.
    Interrupted,
    /// The vendor, or our own budget for it, asks for fewer requests.
    Throttled,
    /// The vendor is failing or overloaded.
    Unavailable,
    /// The credentials are wrong, or lack a permission.
    Unauthorized,
    /// The account is out of money or quota.
    Billing,
    /// What the request names does not exist.
    NotFound,
    /// The vendor refused this request, and would again.
    Rejected,
    /// The reply was a redirect. Following it would hand the credentials to another address.
    Redirected,
    /// The reply was over the size limit.
    TooLarge,
    /// The reply was not what the vendor documents.
    BadReply,
    /// The request could not be made from the values given.
    BadRequest,
}

impl Reason {
    /// The name used in logs, metrics and stored rows.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// What an operator can do about it.
    pub fn fix(self) -> &'static str {
        match self {
            Self::Unreachable => "Check `url`, and that racemark's network can reach it.",
            Self::Timeout | Self::Interrupted | Self::Unavailable => "Check the service's health, then try again.",
            Self::Throttled => "Try again later, or raise the rate limit.",
            Self::Unauthorized => {
                "Check `token` or the keys, their permissions, and that `url` is the account's region."
            }
            Self::Billing => "Add credit to the account, or raise its spending limit.",
            Self::NotFound => "Check `url` and the names in the configuration.",
            Self::Rejected | Self::BadRequest => "Check the configuration against the message.",
            Self::Redirected => "Set `url` to the API's final address, not a sign-in page or an http:// alias.",
            Self::TooLarge => "Record less in each span, or narrow the request.",
            Self::BadReply => "Check that `url` is the API itself, not a web page or a proxy's sign-in.",
        }
    }

    pub(super) fn of_status(status: u16) -> Self {
        match status {
            300..=399 => Self::Redirected,
            401 | 403 | 407 => Self::Unauthorized,
            402 => Self::Billing,
            404 | 410 => Self::NotFound,
            408 => Self::Timeout,
            429 => Self::Throttled,
            // Not implemented, and never will be by waiting.
            501 | 505 => Self::Rejected,
            500.. => Self::Unavailable,
            _ => Self::Rejected,
        }
    }

    fn passes(self) -> bool {
        matches!(self, Self::Unreachable | Self::Timeout | Self::Interrupted | Self::Throttled | Self::Unavailable)
    }

    fn arrival(self) -> Arrival {
        match self {
            Self::Timeout | Self::Interrupted | Self::Unavailable | Self::TooLarge | Self::BadReply => Arrival::Unknown,
            _ => Arrival::NotApplied,
        }
    }
}

/// What is known of a failed request's effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrival {
    /// It never arrived, or was refused: sending it again cannot double it.
    NotApplied,
    /// It may have taken effect. Look before sending again what must happen only once.
    Unknown,
}

/// A failed request. Its message is one short line, safe for logs, notes and the audit log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The cause.
    pub reason: Reason,
    /// Whether the same request may succeed later.
    pub retryable: bool,
    /// How long the vendor asked us to wait, if it did. At most an hour.
    pub retry_after: Option<Duration>,
    /// Whether the request may have taken effect.
    pub arrival: Arrival,
    /// The HTTP status, if the reply had a failing one.
    pub status: Option<u16>,
    /// The machine-readable codes and types in the vendor's error body.
    pub codes: Vec<String>,
    /// Who failed, and how.
    pub message: String,
}

impl Failure {
    /// A failure with the retry advice that is usual for `reason`. Adapters use it for a 200 that holds an error.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            retryable: reason.passes(),
            retry_after: None,
            arrival: reason.arrival(),
            status: None,
            codes: Vec::new(),
            message: message.into(),
        }
    }

    /// The same failure under the reason that the vendor's own codes reveal.
    pub fn reclassified(self, reason: Reason) -> Self {
        Self { reason, retryable: reason.passes(), ..self }
    }

    /// Whether the vendor's error body had one of these codes.
    pub fn has_code(&self, codes: &[&str]) -> bool {
        self.codes.iter().any(|code| codes.contains(&code.as_str()))
    }
}
