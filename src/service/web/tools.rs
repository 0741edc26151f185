//! `/v1/tools`: what each service's tools are taken to do, and what was learned of them as a manifest.

use std::collections::BTreeMap;

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::json;

use super::access::Reader;
use super::{Problem, State, parameters};
use crate::analysis::meaning::learned_manifest;
use crate::service::store::{KeptTool, Services};

const EXPORT_HEADER: &str = "\
# What racemark has learned from these tools' values. Give it to `racemark analyze --manifest`, or `include` it in your own.
# Remove an entry's `certainty` and `because` once you have checked it.

";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Query {
    service: Option<String>,
    format: Format,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Toml,
}

pub async fn list(Reader(visitor): Reader, state: Data<State>, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let Query { service, format } = parameters::query(&request)?;
    let tools = of_service(&state, &visitor.services, service.as_deref()).await?;
    Ok(match format {
        Format::Json => HttpResponse::Ok().json(json!({ "tools": tools })),
        Format::Toml => HttpResponse::Ok().content_type("application/toml").body(export(&tools)),
    })
}

/// A service of `[services]` stands for its agents.
pub async fn of_service(state: &State, allowed: &Services, service: Option<&str>) -> Result<Vec<KeptTool>, Problem> {
    let agents = service.and_then(|service| state.agent_names.get(service)).map_or(&[][..], Vec::as_slice);
    let is_asked_for = |name: &str| service.is_none_or(|service| service == name) || agents.iter().any(|it| it == name);
    Ok(state.store.tools(|name| allowed.allows(name) && is_asked_for(name)).await?)
}

/// Of two services' tools of one name, the first service's counts, as it does in an analysis.
fn export(tools: &[KeptTool]) -> String {
    let learned = tools.iter().rev().map(|tool| &tool.meaning).filter(|meaning| meaning.learned.is_some());
    let by_name = BTreeMap::from_iter(learned.map(|meaning| (&meaning.name, meaning)));
    format!("{EXPORT_HEADER}{}", learned_manifest(by_name.into_values()))
}
