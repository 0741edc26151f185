//! Each key of a manifest, and each reason for refusing one.

use racemark::Manifest;

use super::story::{calls, titles};
use crate::analysis::support::{racemark, report};

const READ: &str = r#"tools.r = { op = "read", resource = "x/{args.k}", value = "result.v" }"#;
const OVERWRITE: &str = r#"
    A 1 r {"k": 1} => {"v": 9}
    B 2 r {"k": 1} => {"v": 9}
    B 3 w {"k": 1, "v": 5, "ver": 1}
    A 4 w {"k": 1, "v": 7, "ver": 2}"#;
const OVERLAP: &str = r#"
    A is {"host": "h1"}
    B is {"host": "h2"}
    A 1 w {"k": 1, "v": 5, "once": "t"}
    B 1.1 w {"k": 1, "v": 7, "once": "t"}"#;
const UNREAD: &str = r#"A 1 w {"k": 1, "v": 5} => "E42""#;
const SLOW: &str = r#"
    A 1 r {"k": 1, "page": 2} => {"v": 9}
    A 2 r {"k": 2} => {"v": 9}
    A 60 w {"k": 1, "v": 5}"#;
const SHIFTS: &str = r#"
    A 1 r {"k": 1} => {"v": 9}
    A 2 w {"k": 1, "v": 2}
    A 2 w {"k": 1, "v": 3}
    A 3 r {"k": 1} => {"v": 7}"#;
const RESENT: &str = r#"
    A 1 s {"k": 1} => "E42"
    A 2 u {"k": 1}
    A 60 s {"k": 1}"#;

/// The kinds of a story's findings above LOW, with `keys` added to the write `w` and `more` to the manifest.
fn kinds(story: &str, keys: &str, more: &str) -> String {
    let read = if more.contains("tools.r ") { "" } else { READ };
    let manifest = format!("{more}\n{read}\n[tools.w]\nop = 'update'\nresource = 'x/{{args.k}}'\n{keys}");
    let kind = |title: String| title.replace("MEDIUM: ", "").replace(" on x/1", "").replace(" (possible)", "");
    titles(story, &manifest).into_iter().map(kind).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_key_of_a_write_changes_what_is_found() {
    for (story, keys, expected) in [
        (OVERWRITE, "", "lost update"),
        (OVERWRITE, "value = 'args.v'", "HIGH: lost update (proven)"),
        (OVERWRITE, "value = ['args.other', 'args.v']", "HIGH: lost update (proven)"),
        (OVERWRITE, "version = 'args.ver'", ""),
        (OVERWRITE, "patch = true", ""),
        (OVERWRITE, "blind = true", ""),
        (OVERLAP, "", "overlapping writes"),
        (OVERLAP, "blind = true\ncommutative = true", ""),
        (OVERLAP, "blind = true\natomic = true", ""),
        (OVERLAP, "blind = true\nidempotency_key = 'args.once'", ""),
        (OVERLAP, "blind = true\nlocal = true", ""),
        (UNREAD, "", "write without a read"),
        (UNREAD, "upsert = true", ""),
        (UNREAD, "failed_when = 'E42'", ""),
        (UNREAD, "refused_when = 'E42'", "version conflict"),
        (SHIFTS, "delta = 'args.v'", "overlapping writes"),
        (SHIFTS, "delta = '-args.v'", "HIGH: lost update (proven)"),
    ] {
        assert_eq!(kinds(story, keys, ""), expected, "{keys}");
    }
}

#[test]
fn each_other_key_changes_what_is_found() {
    let read = |keys| READ.replace(" }", &format!(", {keys} }}"));
    let send = |keys| format!("tools.s = {{ op = 'send', resource = 'x/{{args.k}}' }}\n{keys}");
    let hijack = "A 1 p {\"to\": \"a\"}\nB 2 p {\"to\": \"b\"}\nA 3 q {}";
    for (story, more, expected) in [
        (SLOW, String::new(), ""),
        (SLOW, "staleness_window = '30s'".into(), "stale write"),
        (SLOW, "staleness_turns = 1".into(), "stale write"),
        (SLOW, read("partial = ['args.page']"), "overwrite after a partial read"),
        (SLOW, read("informs = 'none'"), "write without a read"),
        (OVERLAP, "clock_tolerance = '1s'".into(), "write without a read, write without a read"),
        (OVERWRITE, "resources.'x/*' = { immutable = true, description = 'Logs' }\nexecution_model = 'Any'".into(), ""),
        (RESENT, send(""), "duplicate effect"),
        (RESENT, send("duplicate_window = '30s'"), ""),
        (RESENT, send("tools.u = { op = 'send', resource = 'x/{args.k}', undoes = 's' }"), ""),
        (
            hijack,
            "tools.p = { selects = 'tab', value = 'args.to' }\ntools.q.uses = 'tab'".into(),
            "context hijack on tab",
        ),
        (r#"A 1 go {"do": "git reset --hard"}"#, "tools.go.shell = 'args.do'".into(), "write without a read on file:*"),
    ] {
        assert_eq!(kinds(story, "value = 'args.v'", &more), expected, "{more}");
    }
}

#[test]
fn unknown_when_makes_a_repeated_delta_a_retry() {
    let story = "A 1 w {\"k\": 1, \"v\": 2} => \"E42\"\nA 2 w {\"k\": 1, \"v\": 2}";
    assert_eq!(kinds(story, "delta = 'args.v'", ""), "");
    assert_eq!(kinds(story, "delta = 'args.v'\nunknown_when = 'E42'", ""), "duplicate effect");
}

#[test]
fn a_suppression_marks_its_finding_until_its_day() {
    let manifest = "tools.w = { op = 'update', resource = 'x' }";
    let fingerprint = &report(calls(UNREAD), manifest).findings[0].fingerprint;
    for (until, holds) in [("2026-03-02", true), ("2026-03-01", false)] {
        let manifest =
            format!("{manifest}\n[[suppress]]\nfingerprint = '{fingerprint}'\nreason = 'Known'\nuntil = {until}");
        assert_eq!(report(calls(UNREAD), &manifest).findings[0].suppressed.is_some(), holds);
    }
}

#[test]
fn names_and_paths_are_filled_in() {
    let call = r#"{"session": "s", "service": "v", "host": "h", "cwd": "/c", "attributes": {"a.b": "t"}, "tool": "mcp__x__get",
        "args": {"action": "peek", "ids": [1, 2], "my-key": "k", "path": "../p"}, "result": {"structuredContent": {"n": 3}}}"#;
    for (name, keys, expected) in [
        ("mcp__*__get", "resource = '{session}/{service}/{host}/{attributes.a.b}'", r#"["s/v/h/t"]"#),
        ("mcp__x__get", "resource = ['a/{args.ids}', 'b/{args.absent}']", r#"["a/1","a/2"]"#),
        ("mcp__x__get", "resource = \"a/{args.absent?}/{args['my-key']}\"", r#"["a/k"]"#),
        ("mcp__x__get", "resource = '{result.n}/{result.structuredContent.n}'", r#"["3/3"]"#),
        ("mcp__x__get", "resource = 'f:{args.path}'\nlocal = true", r#"["f:/p"]"#),
        ("mcp__x__get:peek", "resource = 'peeked'", r#"["peeked"]"#),
    ] {
        let manifest = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&manifest, format!("[tools.'{name}']\nop = 'read'\n{keys}")).unwrap();
        let run = racemark(&["calls", "-", "--manifest", manifest.path().to_str().unwrap()], call);
        assert!(run.stdout.contains(&format!("\"resources\":{expected}")), "{keys}: {}{}", run.stdout, run.stderr);
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let tool = |keys: &str| format!("[tools.t]\n{keys}");
    let update = |keys: &str| tool(&format!("op = 'update'\nresource = 'x'\n{keys}"));
    for (manifest, cause) in [
        ("stalenes_window = '1m'".into(), "unknown field `stalenes_window`"),
        ("staleness_window = 'soon'".into(), "expected a duration"),
        ("[[suppress]]\nfingerprint = 'a'".into(), "missing field `reason`"),
        ("[[suppress]]\nfingerprint = 'a'\nreason = 'b'\nuntil = 'May'".into(), "expected a date such as"),
        ("#".repeat((4 << 20) + 1), "it is over 4 MiB"),
        (tool("resource = 'x'"), "[tools.t]: `op` is missing"),
        (tool("op = 'write'"), "unknown variant `write`"),
        (tool("op = 'read'"), "`resource` is missing"),
        (tool("op = 'read'\nresource = 1"), "expected a string or a list of strings"),
        (tool("op = 'read'\nresource = ' '"), "a resource needs a name"),
        (tool("op = 'read'\nresource = 'x/{args.a'"), "is never closed"),
        (tool("op = 'read'\nresource = 'x'\npatch = true"), "`delta` and `patch` describe an update"),
        (update("delta = 'args.n'\npatch = false"), "a `delta` is a patch"),
        (update("delta = ['args.a', 'args.b']"), "one entry for each entry in `resource`"),
        (update("shell = 'args.c'"), "the command says what a `shell`, `sql` or `http` tool does"),
        (update("value = 'count'"), "must start with args, result"),
        (update("value = 'args.my-key'"), "write a key with other characters as args['my-key']"),
        (update(&format!("value = 'args{}'", "[0]".repeat(9))), "256 bytes and 8 brackets at most"),
        (update(&format!("partial = {:?}", ["args.a"; 65])), "64 entries at most"),
        (update("informs = 'some'"), "expected one of `all`, `none`, `git`"),
        (update("failed_when = '('"), "unclosed group"),
        (update("inferred = true"), "unknown field `inferred`"),
    ] {
        let error = Manifest::parse(&manifest).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
    assert!(Manifest::parse(b"# caf\xE9").unwrap_err().to_string().contains("line 1 is not valid UTF-8"));
}
