//! The bulk API of a cluster whose one index is a data stream.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wiremock::Request;

use super::{Inbox, path, string};
use crate::outbound::doubles::{Answer, TOKEN, Vendor, header};

#[derive(Default)]
pub struct Elasticsearch {
    /// Its mapping fits none of our documents, and it has a failure store.
    pub sets_documents_aside: bool,
    pub documents: BTreeMap<String, Value>,
}

impl Vendor for Elasticsearch {
    fn settings(&self, url: &str) -> String {
        format!("type = 'elasticsearch'\nurl = '{url}'\ntoken = '{TOKEN}'\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        if header(request, "authorization") != Some(&format!("ApiKey {TOKEN}")) {
            return Answer::json(401, error(401, "security_exception", "unable to authenticate"));
        }
        let is_lines = header(request, "content-type") == Some("application/x-ndjson") && request.body.ends_with(b"\n");
        match (request.method.as_str(), path(request).as_slice()) {
            ("GET", [""]) => Answer::json(200, json!({ "version": { "number": "9.1.0" } })),
            ("POST", ["_bulk"]) if is_lines => {
                let lines = str::from_utf8(&request.body).unwrap().lines();
                let lines: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
                let items: Vec<_> = lines.chunks(2).map(|pair| self.create(&pair[0]["create"], &pair[1])).collect();
                let errors = items.iter().any(|item| item["status"] != 201);
                let items: Value = items.into_iter().map(|item| json!({ "create": item })).collect();
                Answer::json(200, json!({ "took": 1, "errors": errors, "items": items }))
            }
            _ => Answer::json(400, error(400, "illegal_argument_exception", "not a bulk request")),
        }
    }
}

impl Inbox for Elasticsearch {
    fn messages(&self) -> Vec<String> {
        self.documents.values().map(Value::to_string).collect()
    }
}

impl Elasticsearch {
    fn create(&mut self, action: &Value, document: &Value) -> Value {
        let id = string(&action["_id"]);
        if action["_index"] != "racemark-findings" {
            error(404, "index_not_found_exception", "no such index")
        } else if self.sets_documents_aside {
            json!({ "_id": "lEu8jZYB", "status": 201, "result": "created", "failure_store": "used" })
        } else if !document["@timestamp"].is_string() {
            error(400, "document_parsing_exception", "data stream timestamp field [@timestamp] is missing")
        } else if self.documents.contains_key(id) {
            error(409, "version_conflict_engine_exception", "document already exists")
        } else {
            self.documents.insert(id.into(), document.clone());
            json!({ "_id": id, "status": 201, "result": "created" })
        }
    }
}

pub fn error(status: u16, kind: &str, reason: &str) -> Value {
    json!({ "status": status, "error": { "type": kind, "reason": reason } })
}
