//! The result of trying one thing.

/// One line of the doctor's report.
#[derive(Debug)]
pub struct Check {
    pub grade: Grade,
    /// The key or table of the configuration that it is about.
    pub subject: String,
    /// What was seen. It may quote a trace or a vendor.
    pub finding: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    Passed,
    Untried,
    /// racemark will work, but will see or say less than it could.
    Warning,
    Failed,
}

impl Check {
    fn new(grade: Grade, subject: impl Into<String>, finding: impl Into<String>) -> Self {
        Self { grade, subject: subject.into(), finding: finding.into(), fix: None }
    }

    pub(super) fn passed(subject: impl Into<String>, finding: impl Into<String>) -> Self {
        Self::new(Grade::Passed, subject, finding)
    }

    pub(super) fn untried(subject: impl Into<String>, why: impl Into<String>) -> Self {
        Self::new(Grade::Untried, subject, why)
    }

    pub(super) fn offline(subject: impl Into<String>) -> Self {
        Self::untried(subject, "not tried with --offline")
    }

    pub(super) fn warning(subject: impl Into<String>, finding: impl Into<String>) -> Self {
        Self::new(Grade::Warning, subject, finding)
    }

    pub(super) fn failed(subject: impl Into<String>, finding: impl Into<String>) -> Self {
        Self::new(Grade::Failed, subject, finding)
    }

    pub(super) fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

/// `"a", "b" and 3 more`
pub(super) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 8;
    let mut names = names.into_iter();
    let shown = Vec::from_iter(names.by_ref().take(SHOWN).map(|name| format!("{name:?}"))).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
