//! `GET /openapi.json`: the description of these routes.

use std::sync::LazyLock;

use actix_web::web::Json;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::analysis::report::Report;

static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    let mut description: Value =
        serde_json::from_str(include_str!("../../../schemas/openapi.json")).expect("it is JSON");
    description["info"]["version"] = env!("CARGO_PKG_VERSION").into();

    // The file refers to report.json beside it, which a client of the service cannot fetch.
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    generator.subschema_for::<Report>();
    for (name, schema) in generator.take_definitions(true) {
        description["components"]["schemas"][name] = schema;
    }
    description
});

pub async fn description() -> Json<&'static Value> {
    Json(&DESCRIPTION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_route_is_described() {
        let described = Vec::from_iter(DESCRIPTION["paths"].as_object().unwrap().keys());
        assert_eq!(described, Vec::from_iter(crate::service::web::ROUTES.iter().map(|(path, _)| path)));
    }
}
