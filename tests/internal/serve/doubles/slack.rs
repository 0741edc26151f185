//! A Slack incoming webhook, which answers in plain text.

use serde_json::Value;
use wiremock::Request;

use super::{Inbox, json_body, path, string};
use crate::outbound::doubles::{Answer, TOKEN, Vendor};

#[derive(Default)]
pub struct Slack {
    pub posts: Vec<Value>,
}

impl Vendor for Slack {
    fn settings(&self, url: &str) -> String {
        format!("type = 'slack'\nurl = '{url}/services/T01/B01/{TOKEN}'\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        let post = json_body(request);
        match path(request).as_slice() {
            ["services", "T01", "B01", TOKEN] if request.method == "POST" && post.is_object() => self.take(post),
            ["services", "T01", "B01", TOKEN] => Answer::text(400, "invalid_payload"),
            ["services", "T01", "B01", _] => Answer::text(403, "invalid_token"),
            _ => Answer::text(404, "no_service"),
        }
    }
}

impl Inbox for Slack {
    fn messages(&self) -> Vec<String> {
        let shown = |post: &Value| {
            let blocks = post["blocks"].as_array().into_iter().flatten().flat_map(texts).map(|text| &text["text"]);
            [&post["text"]].into_iter().chain(blocks).map(string).collect::<Vec<_>>().join("\n")
        };
        self.posts.iter().map(shown).collect()
    }
}

impl Slack {
    fn take(&mut self, post: Value) -> Answer {
        if string(&post["text"]).is_empty() {
            return Answer::text(400, "no_text");
        }
        if !post["blocks"].as_array().is_some_and(|blocks| blocks.len() <= 50 && blocks.iter().all(is_valid)) {
            return Answer::text(400, "invalid_blocks");
        }
        self.posts.push(post);
        Answer::text(200, "ok")
    }
}

/// A block's text objects.
pub fn texts(block: &Value) -> Vec<&Value> {
    block["elements"].as_array().map_or_else(|| vec![&block["text"]], |elements| elements.iter().collect())
}

fn is_valid(block: &Value) -> bool {
    let limit = match string(&block["type"]) {
        "header" if block["text"]["type"] == "plain_text" => 150,
        "section" | "context" => 3000,
        _ => return false,
    };
    let fits = |text: &&Value| (1..=limit).contains(&string(&text["text"]).encode_utf16().count());
    (1..=10).contains(&texts(block).len()) && texts(block).iter().all(fits)
}
