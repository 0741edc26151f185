//! A trace store: whether it lets us in, and which names it knows.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};

use super::Check;
use super::check::listed;
use super::sample::Sample;
use crate::vendors::http::{Failure, Reason};
use crate::vendors::sources::{MAX_UNLISTED_PROJECTS, Service, Source, Window};

/// Long enough for an agent that runs once a day.
pub(super) const RECENT_HOURS: i64 = 24;

/// Above this Jaro-Winkler similarity, one name is probably a typo for the other.
const LIKELY_TYPO: f64 = 0.8;

/// A source that has answered.
pub(super) struct SourceProbe {
    pub name: String,
    pub source: Source,
    pub window: Window,
    /// Its own list, if it keeps one.
    directory: Option<Vec<Service>>,
    /// The services that were seen to call tools.
    agents: BTreeSet<String>,
}

impl SourceProbe {
    pub async fn run(name: &str, source: Source, now: DateTime<Utc>) -> Result<Self, Check> {
        let window = Window { from: now - TimeDelta::hours(RECENT_HOURS), to: now };

        let mut probe = Self { name: name.to_owned(), source, window, directory: None, agents: BTreeSet::new() };
        match probe.probe().await {
            Ok(()) => Ok(probe),
            Err(failure) => Err(probe.failed(probe.subject(), failure)),
        }
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        if self.source.projects.is_some() {
            self.directory = self.source.services(self.window).await?;
        } else {
            self.agents = Sample::take(&self.source, None, self.window).await?.services;
            // It has let us in. A list that it is too old to give only costs a hint.
            self.directory = self.source.services(self.window).await.unwrap_or_default();
        }
        Ok(())
    }

    pub fn subject(&self) -> String {
        format!("sources.{}", self.name)
    }

    /// That it answered, and what is wrong with the projects in its settings.
    pub fn checks(&self) -> impl Iterator<Item = Check> {
        let unknown = self.source.projects.iter().flatten().filter(|project| self.knows(project) == Some(false));
        let unknown = unknown.map(|project| {
            let finding = format!("{} has no project {project:?}", self.source.vendor);
            Check::failed(self.subject(), finding).fix(format!("Correct `projects`. {}", self.hint(project)))
        });
        let answered = Check::passed(self.subject(), format!("{} answered", self.source.vendor));
        std::iter::once(answered).chain(unknown).chain(self.too_many_projects())
    }

    fn too_many_projects(&self) -> Option<Check> {
        let (vendor, projects) = (self.source.vendor, self.directory.as_ref()?.len());
        (self.source.projects.as_ref()?.is_empty() && projects > MAX_UNLISTED_PROJECTS).then(|| {
            let finding = format!("{vendor} has {projects} projects, too many to search for another agent's calls");
            Check::warning(self.subject(), finding).fix("List those that hold agents in `projects`.")
        })
    }

    pub fn failed(&self, subject: String, failure: Failure) -> Check {
        let fix = match failure.reason {
            Reason::Unauthorized => self.source.access_advice,
            Reason::NotFound => "Set `url` to the root of the store's API; this address does not serve it.",
            other => other.fix(),
        };
        Check::failed(subject, failure.message).fix(fix)
    }

    /// Whether the store has a service or project of this name, if it can tell.
    pub fn knows(&self, name: &str) -> Option<bool> {
        Some(self.directory.as_ref()?.iter().any(|service| service.has_name_or_id(name)))
    }

    /// The names most likely to be agents'.
    pub fn candidates(&self) -> Vec<&str> {
        match &self.source.projects {
            None => self.agents.iter().map(String::as_str).collect(),
            Some(projects) if projects.is_empty() => self.names().into_iter().collect(),
            Some(projects) => projects.iter().map(String::as_str).collect(),
        }
    }

    fn names(&self) -> BTreeSet<&str> {
        let listed = self.directory.iter().flatten().map(|service| &service.name);
        listed.chain(&self.agents).map(String::as_str).collect()
    }

    /// The names that do exist, the nearest to `wrong` first.
    pub fn hint(&self, wrong: &str) -> String {
        let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase());
        let mut names = Vec::from_iter(self.names().into_iter().map(|name| (likeness(name), name)));
        names.sort_by(|a, b| b.0.total_cmp(&a.0));
        let all = format!("{} has {}.", self.source.vendor, listed(names.iter().map(|(_, name)| *name)));
        match names.first() {
            None => format!("{} shows no other name either, so check that agents export to it.", self.source.vendor),
            Some((likeness, nearest)) if *likeness > LIKELY_TYPO => format!("Did you mean {nearest:?}? {all}"),
            Some(_) => all,
        }
    }
}
