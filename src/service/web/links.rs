//! Links from a finding's calls to their spans, in the trace store's own interface.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::analysis::report::html::SpanLink;
use crate::analysis::report::{InvolvedCall, Report};
use crate::service::config::Config;
use crate::vendors::sources::LinkTemplate;

pub struct SpanLinks {
    by_source: BTreeMap<String, (&'static str, LinkTemplate)>,
    source_by_service: BTreeMap<String, String>,
}

impl SpanLinks {
    pub fn new(config: &Config) -> Self {
        let sources = config.sources.iter().filter_map(|(name, source)| Some((name.clone(), source.link()?)));
        let services = config.services.iter().filter_map(|(name, it)| Some((name.clone(), it.source.clone()?)));
        Self { by_source: sources.collect(), source_by_service: services.collect() }
    }

    /// A summary does not say which source a session came from, so there must be no doubt.
    pub fn to_session(&self, session: &Value, service: Option<&str>) -> Option<SpanLink> {
        let own = service.and_then(|service| self.by_source.get(self.source_by_service.get(service)?));
        let (vendor, template) = own.or(self.by_source.values().next().filter(|_| self.by_source.len() == 1))?;
        let url = template.fill(
            session["trace_id"].as_str()?,
            session["span_id"].as_str()?,
            session["project_id"].as_str(),
        )?;
        Some(SpanLink { vendor, url })
    }

    /// A report names its source's vendor. Of several sources of one vendor, the service's own is meant.
    pub fn to(&self, call: &InvolvedCall, report: &Report, service: Option<&str>) -> Option<SpanLink> {
        let own = service.and_then(|service| self.by_source.get(self.source_by_service.get(service)?));
        let is_the_reports = |(vendor, _): &&(&str, _)| report.coverage.sources.iter().any(|name| name == vendor);
        let (vendor, template) = own.into_iter().chain(self.by_source.values()).find(is_the_reports)?;
        let url = template.fill(&call.trace_id, call.span_id.as_deref()?, call.project_id.as_deref())?;
        Some(SpanLink { vendor, url })
    }
}
