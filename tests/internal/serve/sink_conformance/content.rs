//! What a sink is told, and how it reads there.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use super::rig::{self, Rig};
use super::{Markup, Reader, Subject};
use crate::outbound::doubles::recorded::MANIFEST;
use crate::outbound::doubles::tempo::Tempo;
use crate::serve::app::{HEADLINE, STORY, World, assert_has, delivery};
use crate::serve::doubles::Inbox;

const HOSTILE_KEY: &str = r#"<img src=x><!channel> @here *b* "q" [a](http://x.test)"#;
const HOSTILE_TOOL: &str = "<b>```@all%%%";

/// Longer than fetched traces are shared for.
const A_WHILE: Duration = Duration::from_mins(10);

pub async fn hears_of_what_its_readers_want_and_only_once(subject: Subject) {
    let rig = Rig::start(subject.inbox, "").await;
    let mut counts = Vec::new();
    // Clean, then a write from an old read, and then the whole race, twice.
    for (named, unseen) in [
        (STORY.seller, STORY.overwriter),
        (STORY.overwriter, STORY.seller),
        (STORY.overwriter, ""),
        (STORY.overwriter, ""),
    ] {
        rig.app.tempo.vendor().release();
        rig.app.tempo.vendor().withhold(|span| span.trace_id() == unseen);
        rig.app.investigate(&rig.webhook(json!({ "trace_ids": [named] }))).await;
        counts.push(rig.messages().len());
        rig.app.advance(A_WHILE).await;
    }
    let expected = match subject.reader {
        Reader::EditedTimeline => [1, 1, 1, 1],
        Reader::AppendedTimeline => [1, 2, 3, 3],
        Reader::Machine => [0, 1, 2, 2],
        Reader::Interrupted => [0, 0, 1, 1],
    };
    assert_eq!(counts, expected, "{:#?}", rig.messages());
    assert!(rig.messages().iter().any(|message| message.contains(HEADLINE)));
}

pub async fn keeps_trace_text_as_text(subject: Subject) {
    let message = retold(subject.inbox, HOSTILE_KEY, HOSTILE_TOOL).await;
    if subject.markup == Markup::Json {
        return assert_has(&serde_json::from_str::<Value>(&message).unwrap().to_string(), &in_json(HOSTILE_KEY));
    }
    assert_lacks(&message, &["@here", "@all", "http://x.test", "%%%"]);
    // A zero-width space breaks what cannot be escaped, and nobody sees it.
    let seen = message.replace('\u{200B}', "");
    assert_has(&seen, "@here");
    match subject.markup {
        Markup::Plain | Markup::Json => assert_has(&message, "<img src=x><!channel>"),
        Markup::Html | Markup::Slack => {
            assert_has(&message, "&lt;img src=x&gt;&lt;!channel&gt;");
            assert_lacks(&message, &["<img", "<b>", "<!"]);
        }
        Markup::Markdown | Markup::TitledMarkdown => {
            let markdown =
                if subject.markup == Markup::Markdown { &message } else { message.split_once('\n').unwrap().1 };
            let outside_code: String = markdown.split("```").step_by(2).collect();
            assert_lacks(&outside_code, &["<img", "<b>", "<!", "*b*", "[a]"]);
            assert_eq!([markdown.matches("```").count(), markdown.matches("](").count()], [2, 1], "{markdown}");
        }
    }
}

/// The doubles refuse or cut what is too long.
pub async fn fits_the_vendors_limits(subject: Subject) {
    let message = retold(subject.inbox, &"&<😀'".repeat(1000), &"&".repeat(2000)).await;
    assert_has(&message, "HIGH: lost update on inventory/");
    assert_has(&message, "https://racemark.example.com/investigations/");
    if subject.markup == Markup::Json {
        serde_json::from_str::<Value>(&message).expect("the event is whole");
    }
}

pub async fn gets_no_values_with_detail_metadata(subject: Subject) {
    let rig = Rig::start(subject.inbox, "detail = 'metadata'").await;
    rig.deliver().await;
    assert_has(&rig.message(), "HIGH: lost update on inventory/");
    for request in rig.sink.requests() {
        assert_lacks(&String::from_utf8_lossy(&request.body), &["SKU-42", " 97", " 95", " 100"]);
    }
}

/// The one message about the race, when its key, its service and the tool that reads go by these names.
async fn retold(inbox: Box<dyn Inbox>, key: &str, tool: &str) -> String {
    let world = World::new().await;
    // Arguments are JSON inside JSON.
    let story = STORY.json.replace("SKU-42", &in_json(&in_json(key))).replace("get_inventory_count", tool);
    *world.tempo.vendor() = Tempo::default();
    world.tempo.vendor().push(&serde_json::from_str(&story).unwrap());
    fs::write(world.path("manifest.toml"), MANIFEST.replace("get_inventory_count", &format!("'{tool}'"))).unwrap();

    let sink = rig::double(inbox).await;
    let settings = sink.settings();
    let rig = Rig::in_world(world, sink, &settings).await;
    let service = &key[..key.floor_char_boundary(256)];
    let webhook = rig.webhook(json!({ "service": service, "trace_ids": [STORY.overwriter, STORY.seller] }));
    let investigation = rig.app.investigate(&webhook).await;
    assert_eq!(delivery(&investigation, "subject")["state"], "delivered", "{:#}", investigation["deliveries"]);
    rig.message()
}

/// The text as it stands between the quotes of a JSON string.
fn in_json(text: &str) -> String {
    let quoted = json!(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

#[track_caller]
fn assert_lacks(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(!text.contains(part), "{part:?} is in:\n{text}");
    }
}
