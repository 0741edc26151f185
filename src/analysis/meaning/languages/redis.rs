//! What a `redis-cli` command does. Its resources are named as the Redis pack names them.

use std::sync::{Arc, LazyLock};

use serde_json::Value;

use super::Reader;
use crate::analysis::meaning::words::Words;
use crate::analysis::meaning::{CanonicalValue, Certainty, Effect, Fields, System, ToolRule};

static RULE: LazyLock<Arc<ToolRule>> = LazyLock::new(|| {
    let because = Some("parsed from its Redis command".to_owned());
    Arc::new(ToolRule { atomic: true, upsert: true, certainty: Certainty::Parsed, because, ..ToolRule::default() })
});

impl Reader<'_, '_> {
    pub(super) fn redis(&mut self, words: &[&str], output: Option<&str>) {
        let [command, key, rest @ ..] = words else { return self.meaning.unchecked = true };
        let value = |text: &str| Some(CanonicalValue::from(&Value::from(text)));
        let number = |text: &str| value(text)?.number();
        let shown = output.map(|text| text.trim().trim_start_matches("(integer) ").trim_matches('"'));
        let shown = shown
            .and_then(|text| if text.is_empty() || text == "(nil)" { Some(CanonicalValue::Null) } else { value(text) });
        let (read, replace, patch) =
            (Effect::Read { partial: false }, Effect::Replace { overwrote: false }, Effect::Patch(Box::default()));
        let (effect, field, value) = match (command.to_lowercase().as_str(), rest) {
            ("get", []) => (read, None, shown),
            ("hget", [field]) => (read, Some(field), shown),
            ("set", [_, options @ ..]) if options.iter().any(|it| it.eq_ignore_ascii_case("nx")) => (patch, None, None),
            ("set", [text, ..]) | ("setex", [_, text]) => (replace, None, value(text)),
            ("hset", [field, text]) => (replace, Some(field), value(text)),
            ("del", []) => (Effect::Delete, None, None),
            ("incr", []) => (Effect::Delta(number("1")), None, None),
            ("decr", []) => (Effect::Delta(number("-1")), None, None),
            ("incrby", [amount]) => (Effect::Delta(number(amount)), None, None),
            ("decrby", [amount]) => (Effect::Delta(number(amount).map(|amount| -amount)), None, None),
            ("hincrby", [field, amount]) => (Effect::Delta(number(amount)), Some(field), None),
            ("lpush" | "rpush", [text]) => (Effect::Create { appends: true }, None, value(text)),
            (other, _) if Words("hgetall lrange llen smembers scard zrange exists ttl type").has(other) => {
                (Effect::List { partial: false }, None, None)
            }
            (other, _) if Words("sadd srem zadd zrem hdel setnx lpop rpop expire").has(other) => (patch, None, None),
            _ => return self.meaning.unchecked = true,
        };
        let mut resource = self.languages.resource(System::Shared, "redis:*");
        resource.name.push_str("redis:");
        resource.push_key(key);
        let access = self.push(&RULE, resource, effect);
        (access.fields, access.value) =
            (field.map_or_else(Fields::default, |field| Fields::One((*field).into())), value);
    }
}
