//! The id of an investigation, which is of an incident or of a summary.

use std::fmt;

use uuid::Uuid;

/// Part of the API and of stored rows. It sorts every summary's id after every incident's, so each is a range of ids.
const SUMMARY_PREFIX: &str = "summary-";

/// Only this type knows how the two kinds are spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InvestigationId {
    Incident(Uuid),
    Summary(Uuid),
}

impl InvestigationId {
    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix(SUMMARY_PREFIX) {
            Some(uuid) => uuid.parse().ok().map(Self::Summary),
            None => text.parse().ok().map(Self::Incident),
        }
    }

    pub fn uuid(self) -> Uuid {
        let (Self::Incident(uuid) | Self::Summary(uuid)) = self;
        uuid
    }

    /// As text, the id of a summary is greater than this, and that of an incident is less.
    pub(super) fn before_summaries() -> String {
        Self::Summary(Uuid::nil()).to_string()
    }
}

impl fmt::Display for InvestigationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Incident(uuid) => write!(f, "{uuid}"),
            Self::Summary(uuid) => write!(f, "{SUMMARY_PREFIX}{uuid}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_spelled_as_released_and_sort_by_kind() {
        let uuid = "019cae2f-6b40-7c11-8a3e-5f0d2b7c9e14";
        let (incident, summary) = (uuid.to_owned(), format!("summary-{uuid}"));
        let ids = [InvestigationId::Incident, InvestigationId::Summary].map(|kind| kind(uuid.parse().unwrap()));
        assert_eq!([InvestigationId::parse(&incident), InvestigationId::parse(&summary)], ids.map(Some));
        assert!([&Uuid::max().to_string(), &InvestigationId::before_summaries(), &summary].is_sorted());
        assert_eq!(ids.map(|id| id.to_string()), [incident, summary]);
        assert_eq!(InvestigationId::parse("summary-"), None);
    }
}
