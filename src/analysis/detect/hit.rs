//! One place where one rule holds.

use super::formatter::Formatter;
use super::timeline::{Timeline, TimelineEvent};
use super::{Evidence, Kind, RaceType, Severity};
use crate::analysis::meaning::Access;
use crate::analysis::trace::Name;

pub(crate) struct Hit<'a> {
    pub(super) kind: Kind,
    pub(super) race_type: RaceType,
    pub(super) grade: Grade,
    pub(super) timeline: &'a Timeline<'a>,
    /// The fewest calls that show it.
    pub(super) steps: Vec<WitnessStep<'a>>,
    /// More calls that are at fault, besides the culprits among the steps.
    pub(super) also: Vec<usize>,
    /// The part of the resource that it is about.
    pub(super) field: Option<Name>,
    /// The write that was made from an outdated value, which says what the record should hold.
    pub(super) outdated_write: Option<&'a TimelineEvent<'a>>,
    /// Called only for the hit that stands for its finding.
    pub(super) wording: Box<dyn Fn(&Formatter) -> Wording + Send + Sync + 'a>,
}

impl<'a> Hit<'a> {
    pub(super) fn new(
        (kind, race_type): (Kind, RaceType),
        grade: Grade,
        timeline: &'a Timeline<'a>,
        steps: impl IntoIterator<Item = WitnessStep<'a>>,
        wording: impl Fn(&Formatter) -> Wording + Send + Sync + 'a,
    ) -> Self {
        let mut steps: Vec<WitnessStep> = steps.into_iter().collect();
        steps.sort_by_key(|step| (step.access.index, !step.is_culprit));
        steps.dedup_by_key(|step| step.access.index);
        Self {
            kind,
            race_type,
            grade,
            timeline,
            steps,
            also: Vec::new(),
            field: None,
            outdated_write: None,
            wording: Box::new(wording),
        }
    }

    pub(super) fn culprits(&self) -> impl Iterator<Item = &'a Access<'a>> {
        self.steps.iter().filter(|step| step.is_culprit).map(|step| step.access)
    }

    /// The calls by which this hit joins others in one finding.
    pub(super) fn calls_at_fault(&self) -> impl Iterator<Item = usize> {
        self.culprits().map(|access| access.index).chain(self.also.iter().copied())
    }
}

/// Evidence and severity as one scale, since what is proven is always HIGH.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grade {
    Low,
    Medium,
    High,
    Proven,
}

impl Grade {
    pub(super) fn proven_if(is_proven: bool) -> Self {
        if is_proven { Self::Proven } else { Self::Medium }
    }

    pub(super) fn low_if(is_harmless: bool) -> Self {
        if is_harmless { Self::Low } else { Self::Medium }
    }

    pub(super) fn severity(self) -> Severity {
        match self {
            Self::Low => Severity::Low,
            Self::Medium => Severity::Medium,
            Self::High | Self::Proven => Severity::High,
        }
    }

    pub(super) fn evidence(self) -> Evidence {
        if self == Self::Proven { Evidence::Proven } else { Evidence::Possible }
    }
}

#[derive(Clone, Copy)]
pub(super) struct WitnessStep<'a> {
    pub(super) access: &'a Access<'a>,
    /// It is one of the mutations at fault, and not only evidence of them.
    pub(super) is_culprit: bool,
    pub(super) remark: Option<&'static str>,
}

impl<'a> WitnessStep<'a> {
    pub(super) fn culprit(access: &'a Access<'a>) -> Self {
        Self { access, is_culprit: true, remark: None }
    }

    pub(super) fn evidence(access: &'a Access<'a>) -> Self {
        Self { access, is_culprit: false, remark: None }
    }

    pub(super) fn remark(self, remark: &'static str) -> Self {
        Self { remark: Some(remark), ..self }
    }
}

/// A rule's account of a hit, in whole sentences.
pub(super) struct Wording {
    pub(super) observed: String,
    pub(super) expected: String,
    pub(super) impact: String,
    pub(super) fix: String,
}
