//! `GET /investigations/{id}`, where a note's link leads: the investigation as plain text.

use std::collections::BTreeMap;

use actix_web::web::{Data, Path};
use anstream::StripStream;
use serde_json::value::RawValue;

use super::access::Reader;
use super::investigations::Dossier;
use super::{Problem, State};
use crate::report::{self, Report};
use crate::store;

pub async fn investigation(_: Reader, state: Data<State>, id: Path<String>) -> Result<String, Problem> {
    Ok(render(&Dossier::load(&state.store, &id).await?)?)
}

fn render(Dossier { investigation, documents, deliveries, reviews }: &Dossier) -> store::Result<String> {
    let heading = investigation.title.as_deref().unwrap_or("Investigation");
    let mut sections =
        vec![format!("{heading}\n{}", status(&investigation.id, &investigation.state, &investigation.reason))];
    sections.extend(investigation.erasure().map(|erasure| format!("Nothing more can be shown: {erasure}.")));
    if let Some(report) = &documents.report {
        sections.push(unstyled(&report.parse()?));
    }
    if let Some(evidence) = &documents.evidence {
        let evidence: BTreeMap<String, Vec<Box<RawValue>>> = evidence.parse()?;
        for (finding, calls) in evidence {
            sections
                .extend(section(&format!("The calls behind {finding}"), calls.iter().map(|call| call.get().into())));
        }
    }
    sections.extend(section("Review requested", reviews.iter().map(|review| review.reason.clone())));
    let deliveries = deliveries.iter().map(|d| status(&format!("{} ({})", d.sink, d.topic), &d.state, &d.reason));
    sections.extend(section("Deliveries", deliveries));
    Ok(sections.join("\n\n") + "\n")
}

fn unstyled(report: &Report) -> String {
    let mut text = StripStream::new(Vec::new());
    report::text::write(&mut text, report).expect("writing to memory cannot fail");
    String::from_utf8_lossy(text.into_inner().trim_ascii_end()).into_owned()
}

fn section(heading: &str, lines: impl Iterator<Item = String>) -> Option<String> {
    let lines: Vec<_> = lines.collect();
    (!lines.is_empty()).then(|| format!("{heading}\n  {}", lines.join("\n  ")))
}

fn status(subject: &str, state: &str, reason: &Option<String>) -> String {
    match reason {
        Some(reason) => format!("{subject}: {state}: {reason}"),
        None => format!("{subject}: {state}"),
    }
}
