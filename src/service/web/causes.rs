//! `/v1/causes`: each fault with its damaged records, as JSON, a repair list or a brief, and what people do about it.

use actix_web::http::header::ContentDisposition;
use actix_web::web::{Data, Json, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::access::{Reader, Reviewer, Visitor, tidy_name};
use super::parameters::{self, Offset, OffsetPage};
use super::{Problem, State, body};
use crate::analysis::report::brief::{self, Brief};
use crate::analysis::report::{Report, csv};
use crate::analysis::trace::text::one_line;
use crate::service::store::{
    Author, CauseChange, CauseFilter, CauseState, MAX_VERSION_CHARS, Services, Store, StoredCause,
};

const MAX_MARKED: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    format: Format,
    q: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Csv,
    Markdown,
}

/// What to change, as it is sent.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with an `owner`, a `state` or `repaired`")]
pub struct Update {
    /// Null takes the owner away.
    #[serde(deserialize_with = "present")]
    pub owner: Option<Option<String>>,
    pub state: Option<CauseState>,
    /// The one that has the fix.
    pub version: Option<String>,
    pub repaired: Vec<String>,
    pub unrepaired: Vec<String>,
    pub reviewer: Option<String>,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

pub async fn list(Reader(visitor): Reader, state: Data<State>, request: HttpRequest) -> Result<Json<Value>, Problem> {
    parameters::allow_only(&request, &[&CauseFilter::KEYS, &Offset::KEYS])?;
    let (_, page) = search(&state.store, &visitor.services, &request).await?;
    Ok(Json(json!({ "causes": page.items, "next": page.next })))
}

pub async fn search(
    store: &Store,
    services: &Services,
    request: &HttpRequest,
) -> Result<(CauseFilter, OffsetPage<StoredCause>), Problem> {
    let (offset, filter) = (Offset::of(request)?, parameters::query(request)?);
    let found = store.causes(&filter, services, offset.rows()).await?;
    Ok((filter, offset.page(found)))
}

/// Another service's is not found, so that nothing shows that it exists.
pub async fn load(store: &Store, services: &Services, fingerprint: &str) -> Result<StoredCause, Problem> {
    store.cause(fingerprint, services).await?.ok_or(Problem::NotFound("no cause has this fingerprint"))
}

pub async fn show(
    Reader(visitor): Reader,
    state: Data<State>,
    request: HttpRequest,
    fingerprint: Path<String>,
) -> Result<HttpResponse, Problem> {
    parameters::allow_only(&request, &[&["format", "q"], &Offset::KEYS])?;
    let (store, Query { format, q }, offset) = (&state.store, parameters::query(&request)?, Offset::of(&request)?);
    let cause = load(store, &visitor.services, &fingerprint).await?;
    let records = |rows| store.damaged_records(&fingerprint, q.as_deref(), rows);
    Ok(match format {
        Format::Json => {
            let (page, mut reply) = (offset.page(records(offset.rows()).await?), json!(cause));
            (reply["damaged_records"], reply["next"]) = (json!(page.items), json!(page.next));
            HttpResponse::Ok().json(reply)
        }
        Format::Csv => {
            let mut rows = Vec::new();
            csv::write(&mut rows, &records(0..u32::MAX).await?).map_err(|_| Problem::Unavailable)?;
            let name = ContentDisposition::attachment(format!("racemark-{fingerprint}.csv"));
            HttpResponse::Ok().content_type("text/csv; charset=utf-8").insert_header(name).body(rows)
        }
        Format::Markdown => {
            let (records, example) = (records(0..brief::MAX_RECORDS).await?, example(store, &fingerprint).await?);
            let example = example.as_ref().and_then(|it| Some((&it.report, it.report.finding(&it.finding_id)?)));
            let brief = Brief { cause: &cause.cause, example, records: &records, standing: Some(standing(&cause)) };
            HttpResponse::Ok().content_type("text/markdown; charset=utf-8").body(brief.markdown())
        }
    })
}

/// A cause's gravest finding, in the report that has it.
pub struct Example {
    pub report: Report,
    pub finding_id: String,
}

pub async fn example(store: &Store, fingerprint: &str) -> Result<Option<Example>, Problem> {
    let Some((investigation_id, finding_id)) = store.example_of(fingerprint).await? else { return Ok(None) };
    let Some(report) = store.documents(&investigation_id).await?.report else { return Ok(None) };
    let mut report = store.as_reviewed(&investigation_id, &report).await?;
    // Only the repair list knows whether one finding's figure still holds, and release 0.1.0's could be wrong.
    for finding in report.findings.iter_mut().filter(|it| it.summary.contains(" should be ")) {
        finding.summary.clone_from(&finding.observed_behavior);
    }
    Ok(Some(Example { report, finding_id }))
}

fn standing(StoredCause { state, owner, resolved_in, .. }: &StoredCause) -> String {
    let version = resolved_in.as_ref().map(|version| format!(" (the fix was to be in {version})")).unwrap_or_default();
    format!("State: {}{version}. Owner: {}", <&str>::from(state), owner.as_deref().unwrap_or("nobody"))
}

pub async fn post(
    Reviewer(visitor): Reviewer,
    state: Data<State>,
    request: HttpRequest,
    fingerprint: Path<String>,
    payload: Payload,
) -> Result<Json<StoredCause>, Problem> {
    change(&state.store, &visitor, &fingerprint, body::json(&request, payload).await?).await?;
    Ok(Json(load(&state.store, &visitor.services, &fingerprint).await?))
}

pub async fn change(store: &Store, visitor: &Visitor, fingerprint: &str, update: Update) -> Result<(), Problem> {
    let name = visitor.name(update.reviewer.as_deref().and_then(tidy_name).as_deref());
    let (changes, cause) = (update.changes()?, load(store, &visitor.services, fingerprint).await?);
    Ok(store.change_cause(&cause, &changes, Author { name: &name, credential: &visitor.credential }).await?)
}

impl Update {
    fn changes(self) -> Result<Vec<CauseChange>, Problem> {
        let refuse = |why: &str| Err(Problem::BadRequest(why.to_owned()));
        let version = self.version.map(|version| one_line(&version, MAX_VERSION_CHARS)).filter(|it| !it.is_empty());
        let state = match (self.state, version) {
            (Some(CauseState::Resolved), version) => Some(CauseChange::Resolve(version)),
            (_, Some(_)) => return refuse("a `version` goes with the `state` resolved"),
            (Some(CauseState::Regressed), _) => {
                return refuse("only new harm makes a cause regress; the `state` is open or resolved");
            }
            (state, None) => state.map(|_| CauseChange::Reopen),
        };
        if self.repaired.len() + self.unrepaired.len() > MAX_MARKED {
            return refuse(&format!("mark at most {MAX_MARKED} records at once"));
        }
        let owner = self.owner.map(|owner| CauseChange::Assign(owner.as_deref().and_then(tidy_name)));
        let marks =
            [(self.repaired, true), (self.unrepaired, false)].into_iter().filter(|(records, _)| !records.is_empty());
        let marks = marks.map(|(records, is_repaired)| CauseChange::Mark { records, is_repaired });
        let changes = Vec::from_iter(owner.into_iter().chain(state).chain(marks));
        if changes.is_empty() {
            return refuse("there is nothing to change; give an `owner`, a `state`, `repaired` or `unrepaired`");
        }
        Ok(changes)
    }
}
