//! The questions that are asked at a terminal. None is about a secret.

use std::io::{BufRead, Write};
use std::path::Path;

use anstyle::Style;
use anyhow::bail;
use strum::IntoEnumIterator;

use super::catalogue::Role;
use super::draft::Draft;

const BOLD: Style = Style::new().bold();

pub(super) struct Interview<R, W> {
    answers: R,
    screen: W,
}

impl<R: BufRead, W: Write> Interview<R, W> {
    pub fn new(answers: R, screen: W) -> Self {
        Self { answers, screen }
    }

    pub fn hold(mut self) -> anyhow::Result<Draft> {
        writeln!(self.screen, "Enter takes what is in [brackets]. Separate several choices with spaces.")?;
        let mut draft = Draft::new();
        for role in Role::iter() {
            let types = self.choose(role, draft.usual(role))?;
            draft.add(role, &types);
        }

        let keys = draft.tables.iter().flat_map(|table| table.keys.iter().map(move |key| (table, key)));
        // An address is asked for even if it has a default, since the wrong region is the usual mistake.
        let keys = keys.filter(|(table, key)| {
            key.name.ends_with("url") || (key.is_required && !key.is_secret && !table.name.is_empty())
        });
        let questions =
            Vec::from_iter(keys.map(|(table, key)| (table.path_of(key), key.description.clone(), key.value.clone())));
        for (path, description, value) in questions {
            writeln!(self.screen, "\n{BOLD}{path}{BOLD:#}: {description}")?;
            self.fill(&mut draft, &path, value.as_deref())?;
        }
        writeln!(self.screen)?;
        Ok(draft)
    }

    fn choose(&mut self, role: Role, usual: Option<String>) -> anyhow::Result<Vec<String>> {
        let question = match role {
            Role::Sender => "What reports your incidents?",
            Role::Source => "Where are your agents' traces? With otlp, they send them straight to racemark.",
            Role::Sink => "Where should results go?",
            Role::Model => "Which API has a model to read what the rules cannot? racemark works without one.",
        };
        let types = role.types();
        writeln!(self.screen, "\n{BOLD}{question}{BOLD:#}")?;
        for (number, kind) in (1..).zip(&types) {
            writeln!(self.screen, "{number:4}  {kind}")?;
        }
        let named = |word: &str| {
            let found = (1..).zip(&types).find(|(number, kind)| word.parse() == Ok(*number) || word == **kind);
            found.map(|(_, kind)| (*kind).to_owned())
        };
        loop {
            let answer = self.ask(usual.as_deref().unwrap_or("none"))?.to_lowercase();
            if answer.is_empty() || (answer == "none" && usual.is_none()) {
                return Ok(Vec::from_iter(usual));
            }
            match answer.split([' ', ',']).filter(|word| !word.is_empty()).map(named).collect() {
                Some(chosen) => return Ok(chosen),
                None => writeln!(self.screen, "Give a number or a name from the list.")?,
            }
        }
    }

    fn fill(&mut self, draft: &mut Draft, path: &str, value: Option<&str>) -> anyhow::Result<()> {
        let before = draft.clone();
        loop {
            let answer = self.ask(value.unwrap_or("the default"))?;
            if answer.is_empty() {
                return Ok(());
            }
            draft.set(path, &answer)?;
            let Err(error) = draft.checked(Path::new("racemark.toml")) else { return Ok(()) };
            writeln!(self.screen, "{error}")?;
            draft.clone_from(&before);
        }
    }

    fn ask(&mut self, default: &str) -> anyhow::Result<String> {
        write!(self.screen, "[{default}] ")?;
        self.screen.flush()?;
        let mut answer = String::new();
        if self.answers.read_line(&mut answer)? == 0 {
            bail!("the answers ended early, so nothing was written");
        }
        Ok(answer.trim().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hold(answers: &str) -> (anyhow::Result<Draft>, String) {
        let mut screen = Vec::new();
        (Interview::new(answers.as_bytes(), &mut screen).hold(), String::from_utf8(screen).unwrap())
    }

    #[test]
    fn a_wrong_answer_is_asked_for_again() {
        let (draft, screen) = hold("Alertmanager\n99\n2, phoenix\n\n\n\n30d\ntempo:3200\nhttp://tempo:3200\n\n\n");
        let written: toml::Table = draft.unwrap().to_string().parse().unwrap();
        assert_eq!(written["sources"]["tempo"]["url"].as_str(), Some("http://tempo:3200"));
        assert_eq!(written["sources"]["phoenix"]["url"].as_str(), Some("http://localhost:6006"));
        assert_eq!(written["retention"]["erase_after"].as_str(), Some("30d"));
        assert_eq!(written["sinks"]["text"]["type"].as_str(), Some("text"));
        assert!(screen.contains("a name from the list") && screen.contains("must start with http://"), "{screen}");
    }

    #[test]
    fn it_ends_with_its_input() {
        assert!(hold("\n\n").0.is_err_and(|error| error.to_string().contains("nothing was written")));
    }
}
