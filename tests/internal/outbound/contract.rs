//! Checks requests and replies against a vendor's OpenAPI file.

use std::path::Path;

use serde_json::{Value, json};
use wiremock::Request;

/// An OpenAPI 3.0 or 3.1 description.
pub(crate) struct Contract(Value);

impl Contract {
    /// Reads `contracts/openapi/FILE` in the folder that `RACEMARK_SHARED` names.
    pub(crate) fn load(file: &str) -> Self {
        let folder = std::env::var_os("RACEMARK_SHARED").expect("RACEMARK_SHARED names the folder of vendors' schemas");
        let path = Path::new(&folder).join("contracts/openapi").join(file);
        let bytes = std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        Self::new(serde_json::from_slice(&bytes).expect("the description is JSON"))
    }

    pub(crate) fn new(mut description: Value) -> Self {
        spell_out_nullable(&mut description);
        Self(description)
    }

    /// Panics unless both the request and the reply that it got are as described.
    #[track_caller]
    pub(crate) fn assert_exchange(&self, request: &Request, status: u16, reply: &[u8]) {
        let faults = [self.request_faults(request), self.reply_faults(request, status, reply)].concat();
        assert!(faults.is_empty(), "{} {} breaks the contract: {faults:#?}", request.method, request.url.path());
    }

    /// What is wrong with the request's path, parameters and body.
    pub(crate) fn request_faults(&self, request: &Request) -> Vec<String> {
        let Some((template, operation)) = self.operation(request) else { return vec!["no such operation".into()] };
        let lists = [&self.0["paths"][template]["parameters"], &operation["parameters"]];
        let parameters: Vec<_> =
            lists.into_iter().filter_map(Value::as_array).flatten().map(|p| self.follow(p)).collect();

        let mut faults: Vec<_> = parameters.iter().flat_map(|p| self.parameter_faults(p, template, request)).collect();
        for (name, _) in request.url.query_pairs() {
            if !parameters.iter().any(|parameter| parameter["in"] == "query" && parameter["name"] == *name) {
                faults.push(format!("unknown parameter {name}"));
            }
        }
        let body = self.follow(&operation["requestBody"]);
        if !request.body.is_empty() || body["required"] == true {
            let media_type = request.headers.get("content-type").and_then(|value| value.to_str().ok()).unwrap_or("");
            match body["content"].get(media_type) {
                Some(content) => faults.extend(self.body_faults("request", &content["schema"], &request.body)),
                None => faults.push(format!("takes no body of type {media_type:?}")),
            }
        }
        faults
    }

    /// What is wrong with the status and body that answered the request.
    pub(crate) fn reply_faults(&self, request: &Request, status: u16, reply: &[u8]) -> Vec<String> {
        let Some((_, operation)) = self.operation(request) else { return vec!["no such operation".into()] };
        let responses = &operation["responses"];
        let Some(response) = responses.get(status.to_string()).or(responses.get("default")) else {
            return vec![format!("never answers {status}")];
        };
        let content = self.follow(response)["content"].as_object().and_then(|types| types.values().next());
        content.map(|content| self.body_faults("reply", &content["schema"], reply)).unwrap_or_default()
    }

    fn operation(&self, request: &Request) -> Option<(&str, &Value)> {
        let path: Vec<_> = request.url.path().split('/').collect();
        self.0["paths"].as_object()?.iter().find_map(|(template, item)| {
            let parts: Vec<_> = template.split('/').collect();
            let fits = parts.len() == path.len() && parts.iter().zip(&path).all(|(a, b)| a == b || a.starts_with('{'));
            Some((template.as_str(), item.get(request.method.as_str().to_lowercase()).filter(|_| fits)?))
        })
    }

    fn parameter_faults(&self, parameter: &Value, template: &str, request: &Request) -> Vec<String> {
        let name = parameter["name"].as_str().unwrap_or_default();
        let texts: Vec<String> = match parameter["in"].as_str() {
            Some("query") => request.url.query_pairs().filter(|(key, _)| key == name).map(|(_, v)| v.into()).collect(),
            Some("header") => request.headers.get_all(name).iter().flat_map(|v| v.to_str()).map(Into::into).collect(),
            _ => {
                let segments = template.split('/').zip(request.url.path().split('/'));
                segments.filter(|(part, _)| *part == format!("{{{name}}}")).map(|(_, text)| text.into()).collect()
            }
        };
        if texts.is_empty() && parameter["required"] == true {
            return vec![format!("{name} is required")];
        }
        let schema = self.follow(&parameter["schema"]);
        let schema = if schema["type"] == "array" { self.follow(&schema["items"]) } else { schema };
        let typed = |text: &String| match schema["type"].as_str() {
            Some("integer" | "number" | "boolean") => serde_json::from_str(text).unwrap_or(json!(text)),
            _ => json!(text),
        };
        texts.iter().flat_map(|text| self.faults(name, schema, &typed(text))).collect()
    }

    fn body_faults(&self, what: &str, schema: &Value, body: &[u8]) -> Vec<String> {
        match serde_json::from_slice(body) {
            Ok(body) => self.faults(what, schema, &body),
            Err(error) => vec![format!("{what} is not JSON: {error}")],
        }
    }

    fn faults(&self, what: &str, schema: &Value, value: &Value) -> Vec<String> {
        let schema = if schema.is_null() { &json!(true) } else { schema };
        let rooted = json!({"allOf": [schema], "components": self.0["components"]});
        let validator = jsonschema::options().should_validate_formats(true).build(&rooted).expect("a valid schema");
        validator.iter_errors(value).map(|error| format!("{what}{}: {error}", error.instance_path())).collect()
    }

    fn follow<'a>(&'a self, node: &'a Value) -> &'a Value {
        match node["$ref"].as_str() {
            Some(target) => self.follow(self.0.pointer(&target[1..]).expect("references are local")),
            None => node,
        }
    }
}

/// JSON Schema has no `nullable`, so a validator would ignore it.
fn spell_out_nullable(node: &mut Value) {
    match node {
        Value::Array(items) => items.iter_mut().for_each(spell_out_nullable),
        Value::Object(fields) => {
            fields.values_mut().for_each(spell_out_nullable);
            if fields.get("nullable") == Some(&json!(true)) {
                *node = json!({"anyOf": [node.take(), {"type": "null"}]});
            }
        }
        _ => {}
    }
}

#[test]
fn the_checker_finds_each_kind_of_fault() {
    let note = json!({"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Note"}}}});
    let contract = Contract::new(json!({
        "paths": {"/notes/{id}": {"post": {
            "parameters": [
                {"name": "id", "in": "path", "required": true, "schema": {"type": "integer"}},
                {"name": "From", "in": "header", "required": true, "schema": {"type": "string"}},
            ],
            "requestBody": note,
            "responses": {"200": note},
        }}},
        "components": {"schemas": {"Note": {"properties": {"text": {"type": "string", "nullable": true}}}}},
    }));
    let post = |path: &str, headers: &[(&str, &str)], body: &str| Request {
        url: format!("http://localhost{path}").parse().unwrap(),
        method: "POST".parse().unwrap(),
        headers: headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect(),
        body: body.into(),
    };
    let json = ("content-type", "application/json");

    let good = post("/notes/7", &[json, ("from", "me")], r#"{"text":null}"#);
    contract.assert_exchange(&good, 200, br#"{"text":"hi"}"#);
    assert_eq!(contract.reply_faults(&good, 200, br#"{"text":1}"#).len(), 1);
    assert_eq!(contract.reply_faults(&good, 201, b"{}"), ["never answers 201"]);
    assert_eq!(contract.request_faults(&post("/notes/x?y=1", &[json], r#"{"text":1}"#)).len(), 4);
    assert_eq!(contract.request_faults(&post("/other", &[], "")), ["no such operation"]);
}
