//! Messages to a Slack channel, through an incoming webhook.

use std::num::NonZeroU32;
use std::time::Duration;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::markup::{code_block, defuse, entities};
use super::routing::Readership;
use super::{
    Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, SummaryNotice, TopicNotice,
};
use crate::analysis::report::{Detail, Note, Regression};
use crate::analysis::trace::text::one_line;
use crate::vendors::http::{Api, BaseUrl, Failure, Reason};
use crate::vendors::marker::marker;

const MAX_HEADER_CHARS: usize = 150;
const MAX_SECTION_CHARS: usize = 3000;
const MAX_CONTEXT_CHARS: usize = 2000;

/// Slack allows one a second.
const MESSAGES_PER_MINUTE: NonZeroU32 = NonZeroU32::new(50).expect("it is not zero");

/// Messages to a Slack channel.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The incoming webhook's URL, which is a secret.
    url: BaseUrl,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Chat
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        Box::new(Slack { api: context.api("Slack", &self.url).budget(context.budget(MESSAGES_PER_MINUTE)) })
    }
}

struct Slack {
    api: Api,
}

impl Adapter for Slack {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        // A channel, unlike a timeline, does not say which incident this is about.
        let service = topic_notice.notice.services.first().map(|service| format!("{} · ", one_line(service, 100)));
        let origin = format!("{}{}", service.unwrap_or_default(), topic_notice.notice.incident);
        vec![
            topic_notice.uneditable(topic_notice.key(), |key| {
                message(&topic_notice.note(), &format!("{origin} {}", marker(key)))
            }),
        ]
    }

    fn summary_notice(&self, summary_notice: &SummaryNotice<'_>, key: &str, detail: Detail) -> Option<Value> {
        Some(message(
            &summary_notice.summary.note(summary_notice.link, detail).map_text(|text| defuse(text).into()),
            &marker(key),
        ))
    }

    fn regression_notice(&self, _regression: &Regression, note: Note, key: &str) -> Option<Value> {
        Some(message(&note, &marker(key)))
    }

    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            match self.api.post(&[]).json(attempt.payload).send().await?.body.trim_ascii() {
                b"ok" => Ok(None),
                other => Err(self.api.fail(Reason::BadReply, &format!("answered: {}", String::from_utf8_lossy(other)))),
            }
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(async { Ok(Check::Untried("an incoming webhook can only be tried by posting a message")) })
    }

    /// A webhook has no idempotency key, and cannot read its channel.
    fn wait_after_unknown_outcome(&self) -> Option<Duration> {
        None
    }

    fn fix(&self, failure: &Failure) -> &'static str {
        match failure.reason {
            Reason::Unauthorized | Reason::NotFound => {
                "The webhook was revoked, or its channel archived. Make a new one, and put it in `url`."
            }
            reason => reason.fix(),
        }
    }
}

/// Trace text goes in `plain_text` or a code block, where Slack finds no formatting.
fn message(note: &Note, origin: &str) -> Value {
    let section = |text: Value| json!({ "type": "section", "text": text });
    let prose = |text: &String| section(plain(text, MAX_SECTION_CHARS));
    let calls = code_block(&note.calls).map(|block| entities(&block)).filter(|block| block.len() <= MAX_SECTION_CHARS);
    let others = Some(note.other_findings.join("\n")).filter(|others| !others.is_empty());
    let links = note.links().map(|(label, link)| format!("<{}|{label}>", entities(link).replace('|', "%7C")));
    let link = links.reduce(|links, link| format!("{links} · {link}"));

    let small_print = [&note.coverage, &*defuse(origin)];
    let small_print = small_print.iter().filter(|text| !text.is_empty()).map(|text| plain(text, MAX_CONTEXT_CHARS));

    let blocks = std::iter::once(json!({ "type": "header", "text": plain(&note.headline, MAX_HEADER_CHARS) }))
        .chain(note.lead.iter().map(prose))
        .chain(calls.map(|block| section(mrkdwn(&block))))
        .chain(note.fix.iter().chain(&note.explanation).chain(&others).map(prose))
        .chain(link.map(|link| section(mrkdwn(&link))))
        .chain([json!({ "type": "context", "elements": small_print.collect::<Value>() })]);
    json!({
        "text": escaped(&note.headline, MAX_SECTION_CHARS),
        "mrkdwn": false,
        "unfurl_links": false,
        "unfurl_media": false,
        "blocks": blocks.collect::<Value>(),
    })
}

fn plain(text: &str, max_chars: usize) -> Value {
    json!({ "type": "plain_text", "emoji": false, "text": escaped(text, max_chars) })
}

/// Without `verbatim`, Slack would make links and mentions of bare words.
fn mrkdwn(text: &str) -> Value {
    json!({ "type": "mrkdwn", "verbatim": true, "text": text })
}

/// The limit counts the escaped text, in UTF-16 units, and a cut must not fall inside an entity.
fn escaped(text: &str, max_chars: usize) -> String {
    let (mut kept, mut room) = (String::new(), max_chars - 1);
    for piece in text.split_inclusive(|_| true).map(entities) {
        let Some(left) = room.checked_sub(piece.encode_utf16().count()) else { return kept + "…" };
        room = left;
        kept += &piece;
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_leaves_entities_whole() {
        assert_eq!(escaped("a<b", 7), "a&lt;b");
        assert_eq!(escaped("a<&b", 9), "a&lt;…");
    }
}
