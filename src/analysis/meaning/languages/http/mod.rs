//! What an HTTP request does, by its method and its path.

mod message;
mod route;

use serde_json::{Map, Value};

pub(super) use self::message::{METHODS, Request, Response, method_in_name};
use self::route::Route;
use super::{Reader, request};
use crate::analysis::meaning::guess::is_version;
use crate::analysis::meaning::identity::{is_idempotency_key, result_ids};
use crate::analysis::meaning::{
    Assurance, CanonicalValue, Effect, Failure, Fields, Op, Outcome, Resource, System, ToolRule,
};

impl Reader<'_, '_> {
    pub(super) fn http_argument(&mut self, arguments: &Value) {
        match Request::of(&self.view.call.tool, arguments) {
            Some(request) => self.http(request, Response::of(self.view.result())),
            None => self.meaning.unchecked = true,
        }
    }

    pub(super) fn http(&mut self, sent: Request, response: Response) {
        let route = Route::of(&sent.url);
        let query = route.query.iter().chain(&sent.query).map(|(name, value)| (name.clone(), value.clone()));
        let mut arguments: Map<String, Value> = route.numbered_keys().chain(query).collect();
        let mut fields = sent.body.as_object().cloned().unwrap_or_default();
        let version = sent
            .header("if-match")
            .filter(|etag| etag != "*")
            .or_else(|| sent.header("if-none-match").filter(|_| sent.method != "GET"));
        let version = version.or_else(|| take(&mut fields, is_version));
        let key = sent.headers.iter().find(|(name, _)| is_idempotency_key(name)).map(|(_, key)| key.as_str().into());
        let key = key.or_else(|| take(&mut fields, is_idempotency_key));

        // A filter that finds one row names it, as it does for a change of that row.
        let is_one_row = !route.is_item
            && arguments.len() > route.keys.len()
            && matches!(response.body.as_array().map(Vec::as_slice), Some([Value::Object(_)]));
        let is_listing = !is_one_row && (response.body.is_array() || !route.is_item && route.is_collection);
        let makes_a_member = || {
            route.is_collection || response.status == Some(201) || !result_ids(&response.body, &sent.body).is_empty()
        };
        let (op, effect) = match sent.method {
            "OPTIONS" => return,
            "HEAD" => (Op::List, Effect::List { partial: true }),
            "GET" if is_listing => (Op::List, Effect::List { partial: arguments.len() > route.keys.len() }),
            "GET" => (Op::Read, Effect::Read { partial: false }),
            "DELETE" => (Op::Delete, Effect::Delete),
            "POST" if route.pattern.ends_with("search") => (Op::List, Effect::List { partial: true }),
            "POST" if route.is_query => return self.meaning.unchecked = true,
            "POST" if !route.is_item && makes_a_member() => (Op::Create, Effect::Create { appends: true }),
            "POST" if !route.is_item || fields.is_empty() => (Op::Send, Effect::Send),
            // A list of operations, or an operator, says how to change it and not what it should become.
            "PATCH" if sent.body.is_array() || fields.keys().any(|name| name.starts_with('$')) => {
                (Op::Update, Effect::Patch(Box::default()))
            }
            _ => (Op::Update, Effect::Replace { overwrote: false }),
        };
        // An action such as `/cancel` may change anything.
        self.meaning.unchecked |= op == Op::Send;

        let rule = ToolRule { op: Some(op), ..ToolRule::default() };
        let rule =
            self.languages.operation(&format!("{} {}", sent.method, route.host_and_path()), "HTTP request", rule);
        let is_named_by_query = !route.is_item && matches!(op, Op::Read | Op::Update | Op::Delete);
        let mut resource = self.languages.resource(System::Shared, &format!("http/{}", route.pattern));
        route.name(&mut resource, arguments.iter().skip(route.keys.len()).filter(|_| is_named_by_query));
        let host = self.view.call.origin.host.clone().filter(|_| route.is_loopback());
        resource.scope = route.is_own.then(|| self.view.call.session.clone()).or(host);
        let outcome = response.outcome(self.outcome, op);

        if is_one_row && op == Op::Read {
            let mut collection = Resource { name: "".into(), keys: Vec::new().into(), ..resource.clone() };
            route.name(&mut collection, std::iter::empty());
            self.push(&rule, collection, Effect::List { partial: true }).request = request(&arguments);
        }
        let access = self.push(&rule, resource, effect);
        access.outcome = outcome;
        access.assurance = match response.status {
            Some(200..300) => Assurance::Stated,
            Some(_) => Assurance::Doubtful,
            None => Assurance::Implied,
        };
        (access.fields, access.value) = match (op, outcome) {
            (Op::Read, Outcome::Ok) => {
                (Fields::default(), Some(&response.body).filter(|body| !body.is_null()).map(CanonicalValue::from))
            }
            (Op::Read, Outcome::Failed(Failure::NotFound)) => (Fields::default(), Some(CanonicalValue::Null)),
            (Op::Update, _) if access.is_replace() && sent.method != "PUT" => Fields::of_record(fields.clone()),
            (Op::Update, _) if access.is_replace() && sent.body.is_object() => {
                (Fields::default(), Some((&Value::Object(fields.clone())).into()))
            }
            (Op::Update, _) if access.is_replace() && !sent.body.is_null() => {
                (Fields::default(), Some((&sent.body).into()))
            }
            _ => (Fields::default(), None),
        };
        let version = if op.mutates() { version } else { response.version() };
        access.version = version.as_ref().map(|version| Box::new(version.into()));
        access.idempotency_key = key.as_ref().map(|key| Box::new(key.into()));
        arguments.append(&mut fields);
        arguments.extend((!sent.body.is_object() && !sent.body.is_null()).then(|| ("body".to_owned(), sent.body)));
        access.request = request(&arguments);
    }
}

/// Takes out the first field with such a name, unless it is all that there is to write.
fn take(fields: &mut Map<String, Value>, is_wanted: fn(&str) -> bool) -> Option<Value> {
    let name = fields.keys().find(|name| is_wanted(name)).filter(|_| fields.len() > 1)?.clone();
    fields.shift_remove(&name)
}
