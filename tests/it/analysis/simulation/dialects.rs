//! The simulator's calls, as they look through tools that nobody has described.

use serde_json::{Value, json};

/// From a call's tool, key, arguments and result to another tool's name, arguments and result.
pub(super) type Dialect = fn(&str, &str, &Value, &Value) -> (String, Value, Value);

/// The key of the resource `count/0` becomes `count-0`.
pub(super) fn retell(log: &str, dialect: Dialect) -> String {
    let retold = |line: &str| {
        let mut call: Value = serde_json::from_str(line).unwrap();
        let tool = call["tool"].as_str().unwrap();
        let sort = match tool {
            "read" | "edit" => "text",
            "charge" | "charges" => "charges",
            _ => "count",
        };
        let key = format!("{sort}-{}", call["args"]["key"]);
        let (tool, args, result) = dialect(tool, &key, &call["args"], &call["result"]);
        (call["tool"], call["args"]) = (tool.into(), args);
        call["result"] = if call["error"].is_null() { result } else { Value::Null };
        format!("{call}\n")
    };
    log.lines().map(retold).collect()
}

pub(super) fn sql(tool: &str, key: &str, args: &Value, result: &Value) -> (String, Value, Value) {
    let text = |name: &str| args[name].as_str().unwrap_or_default();
    let (count, by, version) = (&args["count"], &args["by"], &args["version"]);
    let query = match tool {
        "get" => format!("SELECT count, version FROM counts WHERE id = '{key}'"),
        "set" | "reset" => format!("UPDATE counts SET count = {count} WHERE id = '{key}'"),
        "set_if" => format!("UPDATE counts SET count = {count} WHERE id = '{key}' AND version = {version}"),
        "adjust" | "increment" => format!("UPDATE counts SET count = count + {by} WHERE id = '{key}'"),
        "read" => format!("SELECT text FROM texts WHERE id = '{key}'"),
        "edit" => format!("UPDATE texts SET text = text || '{}' WHERE id = '{key}'", text("line")),
        "charges" => format!("SELECT payer FROM charges WHERE account_id = '{key}'"),
        _ => {
            let guard = if args["once"].is_null() { "" } else { " ON CONFLICT DO NOTHING" };
            format!("INSERT INTO charges (account_id, payer) VALUES ('{key}', '{}'){guard}", text("payer"))
        }
    };
    let result = match result {
        Value::Object(_) => json!([result]),
        Value::Array(_) => result.clone(),
        _ => json!({"rowcount": 1}),
    };
    ("db".to_owned(), json!({ "q": query }), result)
}

pub(super) fn http(tool: &str, key: &str, args: &Value, result: &Value) -> (String, Value, Value) {
    let (method, path, body) = match tool {
        "get" | "read" => ("GET", "", Value::Null),
        "set" | "set_if" | "reset" => ("PUT", "", json!({"count": args["count"]})),
        "adjust" | "increment" => ("POST", "/adjustments", json!({"by": args["by"]})),
        "edit" => ("POST", "/lines", json!({"line": args["line"]})),
        "charges" => ("GET", "/charges", Value::Null),
        _ => ("POST", "/charges", json!({"payer": args["payer"]})),
    };
    let headers = [("If-Match", &args["version"]), ("Idempotency-Key", &args["once"])];
    let headers: Value =
        headers.into_iter().filter(|it| !it.1.is_null()).map(|(name, it)| (name, it.clone())).collect();
    let url = format!("https://shop.example/records/{key}{path}");
    let args = json!({"method": method, "url": url, "headers": headers, "body": body});
    ("call".to_owned(), args, json!({"status": 200, "body": result}))
}

/// No name says anything: each is spelled backwards, and a tool's arguments are not named like its results.
pub(super) fn opaque(tool: &str, key: &str, args: &Value, result: &Value) -> (String, Value, Value) {
    let renamed = |prefix: &str, value: &Value| match value.as_object() {
        Some(fields) => fields.iter().map(|(name, field)| (backwards(prefix, name), field.clone())).collect(),
        None => value.clone(),
    };
    let mut args = args.clone();
    args["key"] = key.into();
    (backwards("t", tool), renamed("a", &args), renamed("r", result))
}

fn backwards(prefix: &str, name: &str) -> String {
    prefix.chars().chain(name.chars().rev()).collect()
}
