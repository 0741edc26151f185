use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::analysis::analyze;
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Detail, Options, Report};
use crate::analysis::trace::{History, Payload, PlainCall, Recording, ToolCall};

fn redactor() -> Redactor {
    let pattern = Pattern::try_from(r"EMP-\d{5}".to_owned()).unwrap();
    let paths = ["args.salary", "result.salary"].map(|path| FieldPath::try_from(path.to_owned()).unwrap());
    Redactor::new("a key for tests", &[pattern], &paths)
}

/// The text with each pseudonym's hash left out.
fn outline(text: &str) -> String {
    Regex::new(r":[0-9a-f]+\]").unwrap().replace_all(&redactor().text(text), "]").into_owned()
}

#[test]
fn private_shapes_are_replaced() {
    let noise = "x7Kq".repeat(9);
    for (text, redacted) in [
        ("pay 4111111111111111.", "pay [card]."),
        ("2026 4111 1111 1111 1111 12/28", "2026 [card] 12/28"),
        (r"card_5555-5555-5555-4444\n3782 822463 10005", r"card_[card]\n[card]"),
        ("customers/ada.l+x@mail.example.com/cart", "customers/[email]/cart"),
        ("?to=ada%40example.com", "?to=[email]"),
        ("+44 20 7946 0958 or (415) 555-0132", "[phone] or [phone]"),
        ("078-05-1120, GB82 WEST 1234 5698 7654 32", "[ssn], [iban]"),
        (&format!("key {}-{noise} refused", "sk"), "key [secret] refused"),
        (&format!("{}_{noise}", "ghp"), "[secret]"),
        (&format!("Authorization: Bearer {noise}"), "Authorization: Bearer [secret]"),
        (&format!("-----BEGIN RSA {} KEY-----\n{noise}", "PRIVATE"), "[secret]"),
        (&format!("postgres://app:{}@db.example.com/shop", "tulip"), "postgres://app:[secret]@db.example.com/shop"),
        (r#"{"db_password": "two words"} API_KEY=abc"#, r#"{"db_password": "[secret]"} API_KEY=[secret]"#),
        (&format!("/maps?q=1&key={noise}&z=2"), "/maps?q=1&key=[secret]&z=2"),
        ("/weather?appid=0f3c9a7be1d24c58a6b3", "/weather?appid=[secret]"),
        ("/kv?key=customer_settings_2026_q4", "/kv?key=customer_settings_2026_q4"),
        (&format!("https://hooks.{}.com/services/T0/B0/tulip", "slack"), "https://hooks.slack.com/services/[secret]"),
        ("badge EMP-00417", "badge [pii]"),
    ] {
        assert_eq!(outline(text), redacted);
    }
}

#[test]
fn a_stand_in_is_a_bare_word_that_comes_out_as_its_pseudonym() {
    let (text, storing) = ("- ada@example.com\n- password: tulip\n- 4111111111111111", redactor().with_stand_ins());
    let (stored, shown) = (storing.text(text), redactor().text(text));
    assert!(!stored.contains(['[', ']']) && stored.matches("redacted_").count() == 3, "{stored}");
    assert_eq!([redactor().text(&stored), storing.text(&stored)], [&*shown, &*stored]);
    assert_eq!(redactor().text(&storing.text(&shown)), shown);
}

#[test]
fn a_value_after_a_private_name_is_replaced_in_any_syntax() {
    for text in [
        "password = tulip",
        "aws_secret_access_key = tulip",
        "db:\n  password: tulip\n  port: 5432",
        "ALTER ROLE app WITH PASSWORD 'tulip''s tulip';",
        "CREATE USER app IDENTIFIED BY 'tulip'",
        "alter user app identified with caching_sha2_password by \"tulip\"",
        "Server=db;Uid=app;Pwd=tulip;",
        "GITHUB_TOKEN=tulip make release",
        "curl -sS -u app:tulip http://127.0.0.1/",
        "mysql -h db -uapp -ptulip shop",
        "AUTH app tulip",
        "redis-cli -h cache -a tulip ping",
        "deploy --api-key tulip --force",
        "Authorization: Token tulip",
        "curl -H 'Cookie: theme=dark; session=tulip' http://127.0.0.1/",
        "<clientSecret>tulip</clientSecret>",
        "['password' => 'tulip']",
        r#"{\"id_token\": \"tulip\"}"#,
        r#"{"password": "oak \" tulip"}"#,
        "/callback?state=1&access_token=tulip&x=2",
        "SMTP_PASS=tulip",
        "export STRIPE_KEY=tulip",
        "ORDER_KEY=wc_order_tulip58d2d0",
        "DD_APP_KEY=tulip SECRET_KEY_BASE=tulip rails s",
        "Uid=app;Pwd={oak;tulip};",
        "curl -su app:tulip http://127.0.0.1/",
        "curl -X POST \\\n  -H 'Accept: a; b' \\\n  -u 'app:oak tulip' http://127.0.0.1/",
        r"mysql -h db \\\n  -ptulip",
        "deploy --password \\\r\n  tulip",
        "curl -b session=tulip http://127.0.0.1/",
        "curl -sb 'theme=dark; session=tulip' http://127.0.0.1/",
        "docker login -u app -p tulip registry.example",
        "aws configure set aws_secret_access_key tulip",
        "SET PASSWORD FOR 'app'@'%' = 'tulip'",
        "password: correct horse tulip",
        "the new password: correct horse tulip",
        "Hi, my password is tulip. Can you log in?",
        "her passphrase was 'oak tulip' until today",
        "I set the token to tulip7 just now",
        "password = ab,tulip",
        "DB_PASSWORD=a&b;c'tulip",
        "Command '['deploy', '--password', 'tulip']' failed",
    ] {
        let redacted = outline(text);
        assert!(!redacted.contains("tulip") && redacted.contains("[secret]"), "{redacted}");
    }
    for text in [
        "Uid=app;Pwd=tulip;Port=1",
        "password=tulip,user=ann&next=1",
        "password: tulip # old\nuser: ann",
        "UPDATE users SET password = tulip7 WHERE id = 7",
        "docker login -p tulip && docker run -p 80:80 shop",
    ] {
        assert_eq!(outline(text), text.replace("tulip7", "tulip").replace("tulip", "[secret]"));
    }
}

#[test]
fn numbers_are_replaced_as_people_write_them() {
    for (text, redacted) in [
        ("1-415-555-0135, (415) 555 0134 or 415.555.0133", "[phone], [phone] or [phone]"),
        ("+33.1.23.45.67.89", "[phone]"),
        ("+1 415 555 0135 2026", "[phone] 2026"),
        ("call 020 7946 0958 or 01 23 45 67 89", "call [phone] or [phone]"),
        ("BE68 5390 0754 7034 GKCC BEBB", "[iban] GKCC BEBB"),
        ("DE89370400440532013000 COBADEFFXXX", "[iban] COBADEFFXXX"),
        ("MT84 MALT 0110 0001 2345 MTLC AST0 01S", "[iban]"),
        ("ssn=078051120", "ssn=[ssn]"),
        ("SSN: 123 45 6789, SSN 123 45 6789 on file", "SSN: [ssn], SSN [ssn] on file"),
        ("to de89370400440532013000 or gb82 west 1234 5698 7654 32 now", "to [iban] or [iban] now"),
    ] {
        assert_eq!(outline(text), redacted);
    }
}

#[test]
fn an_issuers_key_is_replaced_with_no_name_before_it() {
    let hex = "3f9a1c7e5b2d8046".repeat(4);
    for key in [format!("{}_v1_{hex}", "dop"), format!("{}_{}", "shpat", &hex[..32]), format!("dapi{}", &hex[..32])] {
        assert_eq!(outline(&format!("refused {key} today")), "refused [secret] today");
    }
}

#[test]
fn a_field_is_private_by_its_name_in_any_document() {
    for name in ["id_token", "githubToken", "pwd", "password_confirmation", "X-API-Keys", "mobile_number", "CVV2"] {
        let redacted = redactor().json(&json!({ "user": { name: ["5550134x"] }, "echo": "got 5550134x" }));
        assert!(!redacted.to_string().contains("5550134x"), "{redacted}");
    }
    let public = json!({
        "next_page_token": "p2", "max_tokens": 4096, "sort_key": "name", "secret_id": "db", "password_policy": "strict",
        "PWD": "/srv/app", "mobile": "responsive", "shipping_pin": "560001", "author": "ada", "passengers": 2
    });
    assert_eq!(redactor().json(&public), public);
}

#[test]
fn a_secret_is_found_however_a_document_pairs_it_with_its_name() {
    let fields = ["pass", "pw", "client_token", "app_key", "jwt", "auth_header"].map(|name| json!({ name: "tulip" }));
    for document in fields.into_iter().chain([
        json!({"field": "password", "value": "tulip"}),
        json!({"Name": "DB_PASSWORD", "Value": "tulip"}),
        json!({"env": {"STRIPE_KEY": "tulip-tulip-tulip"}}),
        json!(["deploy", "--password", "oak tulip"]),
        json!(["docker", "login", "-p", "tulip"]),
        json!([["Authorization", "Token tulip"]]),
        json!({"auth": {"account_id": "A-1", "session_id": "tulip", "code": "tulip2"}}),
    ]) {
        let call = ToolCall { args: Payload::of(&document), ..ToolCall::default() };
        let redacted = redactor().call(&call).args;
        assert!(!redacted.json().contains("tulip") && redacted.json().contains("[secret:"), "{redacted:?}");
    }
}

#[test]
fn what_only_stands_near_a_secrets_name_stays() {
    let public = json!({
        "auth": {"account_id": "ACC-100234", "type": "oauth2"}, "account": "ACC-100234", "remaining_tokens": 150_000,
        "chocolate_cookies": 12, "pass": 3, "boarding_pass": "BP-20931", "CUSTOMER_KEY": "C-100234",
        "columns": ["password", "username"], "command": ["docker", "run", "-p", "80:80"]
    });
    assert_eq!(redactor().json(&public), public);
}

#[test]
fn a_persons_name_and_address_are_private_by_their_fields_unless_contacts_are_kept() {
    let person = json!({
        "firstName": "Augusta", "surname": "Lovelace", "shipping_address": {"line1": "12 St James's Square"},
        "note": "Ask for Augusta Lovelace at 12 St James's Square"
    });
    let redacted = redactor().json(&person).to_string();
    assert!(["Augusta", "Lovelace", "James"].iter().all(|part| !redacted.contains(part)), "{redacted}");
    assert_eq!(redactor().keeping_contacts().json(&person), person);
    let things = json!({"name": "Blue lamp", "full_name": "acme/shop", "ip_address": "10.0.0.7", "file_name": "a.txt"});
    assert_eq!(redactor().json(&things), things);
}

#[test]
fn a_change_to_a_private_field_hides_its_value() {
    let changes = r#"{"resource": "users/7/password", "time_s": 1, "value": "tulip"}
                     {"resource": "users/7", "time_s": 2, "value": {"password": "tulip"}}"#;
    let history = Recording::read_changes(changes.as_bytes()).unwrap().into_history();
    let values = history.calls.iter().map(|call| redactor().call(call).change.unwrap().value);
    let values = json!(values.collect::<Vec<_>>()).to_string();
    assert!(values.matches("[secret:").count() == 2 && !values.contains("tulip"), "{values}");
}

#[test]
fn ordinary_values_survive() {
    for text in [
        "inventory/SKU-42 PO-415-555-0132 112-4837261-9920113 4006381333931",
        "4111111111111112 0.4111111111111111 4111111111111111.5 41111111111111110000",
        "a4f79921447f2cc4509180980bce8ab0 01a2ab7c-d334-7628-af28-114351e417f7 call_4111111111111111x",
        "1772445600 1772445600310 1772445600310000 1772445600310000000 20260302101000",
        "2026-03-02T10:10:00.310+01:00 +1250000.50 -3 1,250.00 10.0.113.2040",
        "git@github.com:acme/shop.git logo@2x.png left-pad@1.3.0 task-reconcile-inventory-counts-2",
        "UPDATE users SET password = $1, token = ? WHERE id = 7; API_KEY=${API_KEY} PWD=/srv/app page_token=p2",
        "ASIA-PACIFIC-WAREHOUSE-01 sk-shirt-blue-large-2024 ASIA_SOUTHEAST_REGION_2 remaining_tokens=150000",
        "pass=12 fail=0 SORT_KEY=name; curl -b jar.txt http://127.0.0.1/; mysql -p shop",
        "ORDER_KEY=x CUSTOMER_KEY=C-100234 ./ship",
        "The password is incorrect. The token was revoked. Your PIN is too short, so use the password to login.",
        "+1250000000.50 01 02 2026 10 sorted by key: name, identified by email",
        "Invalid password: too short. Basic internationalisation is on. sk-learn-compatible-estimator",
    ] {
        assert_eq!(redactor().text(text), text);
    }
}

#[test]
fn a_pseudonym_depends_on_the_value_and_the_key() {
    let [ada, again, bob] = ["ada@example.com", "ada@example.com", "bob@example.com"].map(|text| redactor().text(text));
    assert!(ada == again && ada != bob);
    assert_ne!(Redactor::new("another key", &[], &[]).text("ada@example.com"), ada);
    assert_eq!(redactor().json(&json!(4_111_111_111_111_111_u64)), redactor().json(&json!("4111111111111111")));
}

/// A lost update of `field`, from the first value to the other two, on the thing that `key` names.
fn race(key: (&str, &str), field: &str, values: [Value; 3]) -> (History, Manifest) {
    let (name, id) = key;
    let [read, lost, written] = values;
    let calls = [
        json!({"id": "c1", "session": "ada@example.com", "tool": "get", "args": {name: id}, "result": {field: read}, "start": 1_772_445_601}),
        json!({"id": "c2", "session": "b", "tool": "set", "args": {name: id, field: lost}, "result": "ok", "start": 1_772_445_602}),
        json!({"id": "c3", "session": "ada@example.com", "tool": "set", "args": {name: id, field: written}, "start": 1_772_445_603,
               "result": format!("{id} is now {written}")}),
    ];
    let manifest = format!(
        "tools.get = {{ op = 'read', resource = 'things/{{args.{name}}}', value = 'result.{field}' }}
         tools.set = {{ op = 'update', resource = 'things/{{args.{name}}}', value = 'args.{field}' }}"
    );
    let history = Recording::read(json!(calls).to_string().as_bytes()).unwrap().into_history();
    (history, Manifest::parse(manifest).unwrap())
}

fn report((history, manifest): &(History, Manifest), redactor: Option<Redactor>) -> Report {
    let report = analyze(history, manifest, &Options::new(chrono::DateTime::UNIX_EPOCH).redactor(redactor));
    assert!(report.has_linked_proof());
    report
}

/// All that would be stored of a race, without the hashes, in which any digits may occur.
fn stored(race: &(History, Manifest)) -> String {
    let report = report(race, Some(redactor()));
    let excerpt = redactor().excerpt(&race.0, report.cited_calls());
    assert_eq!(excerpt.calls.len(), 3);
    let all = json!([report, excerpt.calls.iter().map(PlainCall::from).collect::<Vec<_>>()]).to_string();
    PSEUDONYM.replace_all(&all, "[]").into_owned()
}

#[test]
fn nothing_private_is_left_in_a_finding_or_its_calls() {
    let long = |card: &str| json!(format!("{} {card}", "x".repeat(50)));
    let cards = [4_111_111_111_111_111_u64, 5_555_555_555_554_444, 4_012_888_888_881_881];
    for (race, private) in [
        (race(("id", "7"), "note", cards.map(|card| long(&card.to_string()))), vec!["411111", "555555", "401288"]),
        // Their differences would give them away too.
        (race(("id", "7"), "card", cards.map(Value::from)), vec!["411111", "555555", "401288", "982222", "545733"]),
        (
            race(("id", "7"), "salary", [81_000, 85_000, 83_500].map(Value::from)),
            vec!["81000", "85000", "2500", "87500"],
        ),
        (race(("id", "7"), "pin", ["xq1", "xq2", "xq3"].map(Value::from)), vec!["xq"]),
        (race(("token", "tulip"), "password", ["oak \"a\"", "oak b", "oak c"].map(Value::from)), vec!["tulip", "oak"]),
    ] {
        let stored = stored(&race);
        for private in private.into_iter().chain(["ada@", "example"]) {
            assert!(!stored.contains(private), "{private} is in {stored}");
        }
    }
}

#[test]
fn metadata_holds_no_value_and_no_hash_of_one() {
    let shown = |sku, counts: [i32; 3]| {
        report(&race(("sku", sku), "count", counts.map(Value::from)), None).with_detail(Detail::Metadata).into_owned()
    };
    let report = shown("SKU-42", [100, 95, 97]);
    assert_eq!(report, shown("SKU-77", [8, 3, 1]));
    assert_eq!(report.findings[0].title(), "HIGH: lost update on things/* (proven)");
    assert!(report.findings[0].summary.contains("set by b at 10:00:02.000 (lost)"), "{report:?}");
}

#[test]
fn a_rule_that_cannot_work_is_refused() {
    for (pattern, cause) in [("(hunter2", "unclosed group"), ("a*", "empty text")] {
        let error = Pattern::try_from(pattern.to_owned()).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    assert!(FieldPath::try_from("name".to_owned()).unwrap_err().contains("starts with args"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_planted_value_is_gone_whatever_surrounds_it(before in r"\PC{0,20}", after in r"\PC{0,20}") {
        let text = format!("{before} ada@example.com 4111111111111111 {after}");
        let redacted = redactor().text(&text);
        prop_assert!(!redacted.contains("ada@") && !redacted.contains("41111111"), "{redacted}");
        prop_assert_eq!(redactor().text(&redacted), &*redacted);
    }
}
