//! The list of causes, a cause's page, and its buttons.

use actix_web::web::{Data, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::json;

use super::{forms, other_parameters, redirect, render};
use crate::service::store::CauseState;
use crate::service::web::access::{Reader, Reviewer};
use crate::service::web::causes::{self, Update};
use crate::service::web::parameters::{self, Offset};
use crate::service::web::{Problem, State};

pub async fn list(Reader(visitor): Reader, state: Data<State>, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let (filter, page) = causes::search(&state.store, &visitor.services, &request).await?;
    let context = json!({ "page": page, "filter": filter, "query": other_parameters(&request, "offset") });
    Ok(render(&request, Some(&visitor), "causes.html", context))
}

pub async fn show(
    Reader(visitor): Reader,
    state: Data<State>,
    request: HttpRequest,
    fingerprint: Path<String>,
) -> Result<HttpResponse, Problem> {
    #[derive(Deserialize)]
    struct Query {
        q: Option<String>,
    }
    let (store, Query { q }, offset) = (&state.store, parameters::query(&request)?, Offset::of(&request)?);
    let cause = causes::load(store, &visitor.services, &fingerprint).await?;
    let example = causes::example(store, &fingerprint).await?;
    let example = example.as_ref().and_then(|example| {
        let finding = example.report.finding(&example.finding_id)?;
        let (summary, fix) = example.report.words_for(finding);
        let (record, model) = (&finding.affected_resource, finding.model());
        Some(json!({ "record": record, "summary": summary, "fix": fix, "code": finding.code_location, "model": model }))
    });
    let context = json!({
        "page": offset.page(store.damaged_records(&fingerprint, q.as_deref(), offset.rows()).await?),
        "history": store.history_of(&cause).await?,
        "regression": cause.regression.as_ref().map(|regression| regression.account()),
        "cause": cause,
        "example": example,
        "q": q,
        "query": other_parameters(&request, "offset"),
        "whole_query": request.query_string(),
    });
    Ok(render(&request, Some(&visitor), "cause.html", context))
}

#[derive(Deserialize)]
struct Fields {
    fingerprint: String,
    button: Button,
    /// What was typed beside the button, or the record that it is for.
    text: Option<String>,
    /// That of the page.
    #[serde(default)]
    query: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Button {
    Assign,
    Resolve,
    Reopen,
    Repaired,
    Unrepaired,
}

pub async fn change(
    Reviewer(visitor): Reviewer,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    let Fields { fingerprint, button, text, query } = forms::read(&visitor, &request, payload).await?;
    let (none, records) = (Update::default(), Vec::from_iter(text.clone()));
    let (update, part) = match button {
        Button::Assign => (Update { owner: Some(text), ..none }, "triage"),
        Button::Resolve => (Update { state: Some(CauseState::Resolved), version: text, ..none }, "triage"),
        Button::Reopen => (Update { state: Some(CauseState::Open), ..none }, "triage"),
        Button::Repaired => (Update { repaired: records, ..none }, "records"),
        Button::Unrepaired => (Update { unrepaired: records, ..none }, "records"),
    };
    causes::change(&state.store, &visitor, &fingerprint, update).await?;
    Ok(redirect(&format!("causes/{fingerprint}?{query}#{part}")).finish())
}
