//! What the commands print of secrets, with no configuration.

use serde_json::{Value, json};

use super::support::racemark;

const PRIVATE: [&str; 4] = ["tulip-oak", "4111111111111111", "5555555555554444", "078-05-1120"];

/// A lost update of a customer's card, a failure that quotes the password, and a line that is no call.
fn log() -> String {
    let call = |session: &str, tool: &str, second: u32, card: Option<&str>, result: Value| {
        let args = json!({ "email": "ann@example.com", "password": "tulip-oak", "card_number": card });
        json!({ "session": session, "tool": tool, "args": args, "result": result, "start": 1_772_445_600 + second })
    };
    let calls = [
        call("a", "get_customer", 0, None, json!({ "card_number": "4000056655665556", "note": "SSN 078-05-1120" })),
        call("b", "get_customer", 1, None, json!({ "card_number": "4000056655665556" })),
        call("b", "update_customer", 2, Some("5555555555554444"), json!({ "ok": true })),
        call("a", "update_customer", 3, Some("4111111111111111"), json!("saved with tulip-oak")),
    ];
    calls.map(|call| format!("{call}\n")).concat() + "login with password=tulip-oak\n"
}

fn printed(args: &[&str], input: &str) -> String {
    let run = racemark(args, input);
    run.stdout + &run.stderr
}

#[test]
fn secrets_are_masked_in_every_format_and_the_record_keeps_its_name() {
    let formats = ["text", "json", "ocsf"].map(|format| vec!["analyze", "-", "--format", format]);
    for args in formats.into_iter().chain([vec!["calls", "-"]]) {
        let output = printed(&args, &log());
        assert!(output.contains("ann@example.com") && output.contains("[card:"), "{args:?}: {output}");
        assert!(PRIVATE.iter().all(|private| !output.contains(private)), "{args:?}: {output}");
    }
}

#[test]
fn no_redact_prints_them_as_they_are() {
    assert!(PRIVATE.iter().all(|private| printed(&["calls", "-", "--no-redact"], &log()).contains(private)));
    assert!(printed(&["analyze", "-", "--no-redact"], &log()).contains("4111111111111111"));
}

#[test]
fn two_runs_give_the_same_pseudonyms_and_masked_calls_give_the_same_finding() {
    let calls = racemark(&["calls", "-"], log()).stdout;
    assert_eq!(racemark(&["calls", "-"], log()).stdout, calls);
    let headline = |input: &str| {
        printed(&["analyze", "-"], input).lines().find(|line| line.contains("lost update")).map(String::from)
    };
    assert!(headline(&calls).is_some_and(|masked| Some(masked) == headline(&log())));
}

#[test]
fn a_refusal_quotes_neither_a_secret_nor_half_a_card() {
    for input in ["password=tulip-oak\n", "the customer's card number 4111111111111111 was refused\n"] {
        let run = racemark(&["analyze", "-"], input);
        assert_eq!(run.code, 2);
        assert!(!run.stderr.contains("tulip") && !run.stderr.contains("4111"), "{}", run.stderr);
    }
}

#[test]
fn a_value_is_private_by_the_name_that_its_statement_gives_it() {
    let calls = [
        ("a", json!({"q": "SELECT password FROM users WHERE id = 1"}), json!([["tulip-one"]])),
        ("b", json!({"q": "UPDATE users SET password = ? WHERE id = 1", "p": ["tulip-two"]}), json!("UPDATE 1")),
        ("a", json!({"q": "UPDATE users SET password = 'tulip-three' WHERE id = 1"}), json!("UPDATE 1")),
        ("a", json!({"q": "INSERT INTO keys (id, api_key) VALUES (5, 'tulip-four')"}), json!("INSERT 0 1")),
        ("a", json!({"q": "redis-cli HSET u:1 password tulip-five"}), json!("0")),
        ("a", json!({"q": "git config github.token tulip-6"}), json!("")),
        ("a", json!({"q": "curl admin:tulip-seven@api.test/bins/7"}), json!("")),
    ];
    let line = |(second, (session, args, result))| {
        format!("{}\n", json!({"session": session, "tool": "run", "args": args, "result": result, "start_s": second}))
    };
    let log: String = (1..).zip(calls).map(line).collect();
    for args in [&["analyze", "-", "--format", "html"][..], &["calls", "-"]] {
        let output = printed(args, &log);
        assert!(output.contains("[secret:") && !output.contains("tulip"), "{args:?}: {output}");
    }
}
