//! A bad configuration gets exit 2, with the file, the place and the cure.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use super::app::assert_has;
use super::process::racemark;
use super::senders::STANDARD_SECRET;
use crate::serve::running::App;
use crate::service::config::Config;
use crate::telemetry::clock::Clock;

#[track_caller]
fn assert_refused(config: &str, expected: &str) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("bad.toml"), config).unwrap();
    fs::write(folder.path().join("broken.toml"), "[tools.a]\nop = 'reed'\n").unwrap();
    let mut command = racemark(&["serve", "--config", "bad.toml"]);
    let output = command.current_dir(&folder).env("SECRET", "s3cret").env("EMPTY", "").output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{message}");
    assert_has(&message, expected);
    assert!(!message.contains("s3cret"), "{message}");
}

#[test]
fn each_mistake_is_named_with_its_line_and_key_and_never_its_value() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (config, expected) in [
        ("lisen = 'x'", "bad.toml:2:1: lisen: unknown key `lisen`, expected one of `listen`"),
        ("[access]\ntoken = \"s3cret", "bad.toml:3:16: not valid TOML"),
        ("[access]\ntoken = '${UNSET}'", "bad.toml:3:1: access.token: the environment variable UNSET is not set"),
        ("[access]\ntoken = '${EMPTY}'", "bad.toml:3:1: access.token: the secret is empty"),
        ("access = 's3cret'", "access: wrong type: string, expected a table with a `token`"),
        ("database = 'postgres://me:s3cret/@db/racemark'", "database: expected postgres://USER:PASSWORD@HOST"),
        ("risk_level = 'extreme'", "risk_level: unknown value `extreme`, expected one of `low`"),
        ("public_url = 'racemark.example.com'", "public_url: not a URL"),
        ("[investigation]\nlookback = 30", "investigation.lookback: expected a time of at most 24 hours"),
        ("[investigation]\nmax_traces = 0", "investigation.max_traces: expected a whole number from 1"),
        ("[webhooks.pd]\ntype = 'pagerduti'\nsecrets = ['s3cret']", "3:1: webhooks.pd.type: unknown value `pagerduti`"),
        ("[webhooks.pd]\ntype = 'pagerduty'", "bad.toml:2:11: webhooks.pd: missing key `secrets`"),
        ("[webhooks.pd]\nsecrets = ['s3cret']", "webhooks.pd: missing key `type`"),
        ("[webhooks.pd]\ntype = 'pagerduty'\nsecrets = []", "4:1: webhooks.pd.secrets: the list is empty"),
        (
            "[webhooks.pd]\ntype = 'pagerduty'\nsecrets = '${SECRET}'",
            "webhooks.pd.secrets: wrong type: string, expected a list",
        ),
        ("[webhooks.a]\ntype = 'standard'\nsecrets = ['${SECRET}']", "webhooks.a.secrets: a secret must be `whsec_`"),
        ("[webhooks.'a/b']\ntype = 'pagerduty'\nsecrets = ['s3cret']", "webhooks.\"a/b\": this name is used in URLs"),
        ("[sources.t]\ntype = 'tempo'\nurl = 'http://me:s3cret@localhost'", "4:1: sources.t.url: the URL holds a user"),
        (
            "[services.'Checkout API']\nsource = 'nope'",
            "3:1: services.\"Checkout API\".source: there is no [sources.nope]",
        ),
        ("[sweeps.a]\nevery = '1s'", "sweeps.a.every: expected a time from 10 seconds"),
        ("[sweeps.a]", "sweeps.a: there is nothing to sweep"),
        ("[summaries.schedules.a]\ncron = '0 8 31 2 *'", "summaries.schedules.a.cron: expected a minute"),
        ("[intent]\nenabled = true\nmodel = 'judge'", "intent.model: there is no [models.judge]"),
        ("[access]", "access: nobody could get in"),
        ("[access.proxy]\nheader = 'X-User'\nfrom = ['0.0.0.0/0']", "access.proxy.from: list the proxy's own"),
        ("[models.default]\ntype = 'openai'\ntoken = 's3cret'", "models.default: missing key `name`"),
        ("[sinks.s]\ntype = 'file'\npath = 'f'\ntokn = 's3cret'", "5:1: sinks.s.tokn: unknown key `tokn`"),
        ("[sinks.s]\ntype = 'file'\npath = 'f'\non = ['finding']", "5:1: sinks.s.on: unknown value `finding`"),
        ("[sinks.s]\ntype = 'file'\npath = 'f'\non = ['clean']", "5:1: sinks.s.on: this sink holds findings only"),
        ("[sinks.s]\ntype = 'pagerduty'\ntoken = '${EMPTY}'\nfrom = 'a@b'", "4:1: sinks.s.token: the secret is empty"),
        (
            "[sinks.s]\ntype = 'pagerduty'\ntoken = 's3cret'\nfrom = 'me'",
            "5:1: sinks.s.from: expected the email address",
        ),
        ("manifest = 'absent.toml'", "absent.toml: cannot be read"),
        ("manifest = 'broken.toml'", "broken.toml"),
        ("", "stop what is using it, or give another address"),
    ] {
        // On a port that is taken, a configuration that is wrongly accepted fails too, and does not serve for ever.
        assert_refused(&format!("listen = '{}'\n{config}", taken.local_addr().unwrap()), expected);
    }
    assert_refused("listen = '8080'", "bad.toml:1:1: listen: expected an address and a port");
    assert_refused("listen = '127.0.0.1:0'\ndatabase = 'sqlite://absent/a.db'", "Check that its folder exists");
    assert_refused(&"#".repeat(2 << 20), "bad.toml: is over the limit of 1 MiB");
}

#[tokio::test]
async fn a_file_saved_on_windows_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let text = "\u{feff}listen = '127.0.0.1:0'\r\ndatabase = 'sqlite://${NAME}.db'\r\n";
    for (name, bytes) in
        [("utf8", text.into()), ("utf16", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())]
    {
        let path = folder.path().join("racemark.toml");
        fs::write(&path, bytes).unwrap();
        App::start(&path, &|_| Some(name.into()), Clock::system()).await.unwrap().stop().await;
        assert!(folder.path().join(name).with_extension("db").exists(), "paths start from the file's folder");
    }
}

#[test]
fn the_example_and_the_manuals_examples_are_valid() {
    let manual = include_str!("../../../docs/configuration.md");
    let snippets: Vec<_> = manual.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("manual.toml"), snippets.concat()).unwrap();

    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/racemark.toml");
    for path in [example, folder.path().join("manual.toml")] {
        Config::load_with(&path, &|_| Some(STANDARD_SECRET.into())).unwrap();
    }
}
