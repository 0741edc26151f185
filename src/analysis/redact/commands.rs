//! Passwords that a program takes under an option of one letter, which means something else to every other program.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::assignments::{first_group, stands_for_a_value};

const MAX_COMMAND_BYTES: usize = 2000;

const VALUE: &str = r#"(?: '([^'\n]+) | \\*"([^"\\\n]+) | ([^\s"'\\-][^\s"'\\]*) )"#;
const AFTER_USER: &str = r#"(?: '[^:'\n]*:([^'\n]+) | \\*"[^:"\n]*:([^"\\\n]+) | [^\s:"']*: \\*["']? ([^\s"'\\]+) )"#;
/// With no `=`, it names a file.
const COOKIES: &str = r#"(?: '([^'\n=]+=[^'\n]+) | \\*"([^"\n=]+=[^"\\\n]+) | [\w.-]+=([^\s"'\\]+) )"#;

/// Programs, their option, and what follows it.
const OPTIONS: [(&str, &str, &str); 9] = [
    ("curl|wget", r"\s (?: -[a-zA-Z]*?[uU] \s* | --(?:proxy-)?user [\s=]+ )", AFTER_USER),
    ("curl", r"\s -[a-zA-Z]*b \s*", COOKIES),
    ("mysql|mysqldump|mysqladmin|mariadb", r"\s -p", VALUE),
    ("redis-cli|valkey-cli", r"\s -a \s*", VALUE),
    ("sshpass", r"\A \s+ -p \s*", VALUE),
    ("docker login|podman login|registry login|az login|oc login|cf login", r"\s -p [\s=]*", VALUE),
    ("mongo|mongosh|mongodump|mongorestore", r"\s -p [\s=]*", VALUE),
    ("sqlcmd|bcp|zip|unzip|mosquitto_pub|mosquitto_sub", r"\s -P \s*", VALUE),
    ("ldapsearch|ldapmodify|ldapadd", r"\s -w \s*", VALUE),
];

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    static PROGRAM: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r"(?-u) (?: \b | \\n ) ({}) [\ \t]",
            OPTIONS.map(|(names, ..)| names).join("|").replace(' ', r"\ ")
        ))
    });
    static OPTION: LazyLock<[Regex; OPTIONS.len()]> =
        LazyLock::new(|| OPTIONS.map(|(_, option, value)| pattern(&format!("{option} {value}"))));

    let mut found = Vec::new();
    if !text.contains('-') || !PROGRAM.is_match(text) {
        return found;
    }
    for program in PROGRAM.captures_iter(text).filter_map(|program| program.get(1)) {
        let (start, arguments) = (program.end(), arguments(&text[program.end()..]));
        for ((names, ..), option) in OPTIONS.iter().zip(&*OPTION) {
            if names.split('|').any(|name| name == program.as_str()) {
                let values = option.captures_iter(arguments).filter_map(|option| first_group(&option));
                let values = values.filter(|at| !stands_for_a_value(&arguments[at.clone()]));
                found.extend(values.map(|at| start + at.start..start + at.end));
            }
        }
    }
    found
}

/// The text up to the next command.
fn arguments(text: &str) -> &str {
    let text = &text[..text.floor_char_boundary(MAX_COMMAND_BYTES)];
    let mut quote = None;
    for (at, character) in text.char_indices() {
        match (character, quote) {
            ('"' | '\'', None) => quote = Some(character),
            (_, Some(opening)) if character == opening => quote = None,
            ('\n', None) => return &text[..at],
            ('|' | ';' | '&', None) if text[at + 1..].starts_with(' ') => return &text[..at],
            _ => {}
        }
    }
    text
}

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?x){source}")).expect("a built-in pattern is valid")
}
