//! What the common commands do to files.

use std::sync::{Arc, LazyLock};

use serde_json::Value;

use super::{Shell, operands, option_values, rule};
use crate::analysis::meaning::manifest::template::resolve;
use crate::analysis::meaning::words::Words;
use crate::analysis::meaning::{CanonicalValue, Effect, Fields, Informs, Patch, ToolRule};

static PLAIN: LazyLock<Arc<ToolRule>> = LazyLock::new(|| rule(ToolRule::default()));
static WRITE: LazyLock<Arc<ToolRule>> = LazyLock::new(|| rule(ToolRule { upsert: true, ..ToolRule::default() }));
static BLIND: LazyLock<Arc<ToolRule>> = LazyLock::new(|| rule(ToolRule { blind: Some(true), ..ToolRule::default() }));
static SAFE: LazyLock<Arc<ToolRule>> =
    LazyLock::new(|| rule(ToolRule { blind: Some(true), atomic: true, upsert: true, ..ToolRule::default() }));
static LISTING: LazyLock<Arc<ToolRule>> =
    LazyLock::new(|| rule(ToolRule { informs: Informs::NoWrite, ..ToolRule::default() }));

/// These show some of the files that they are given.
const VIEWERS: Words = Words("cat head tail nl less more bat wc sort uniq cut diff stat file md5sum sha256sum base64");
/// The same, after a pattern or a program.
const FILTERS: Words = Words("grep egrep rg jq yq awk sed");

impl Shell<'_, '_, '_> {
    /// Returns the command's output, if that is known.
    pub(super) fn file_command(
        &mut self,
        name: &str,
        args: &[&str],
        input: Option<String>,
        printed: Option<&str>,
    ) -> Option<String> {
        let scripts: Vec<&str> = option_values(args, Words("-e -pe --expression")).collect();
        let paths = operands(
            args,
            Words(if name == "sed" { "-e" } else { "-e -pe -n -c -A -B -C -m -g -t -d -f --arg --argjson" }),
        );
        let paths = if Words("grep egrep rg jq cat wc").has(name) {
            operands(args, Words("-e -A -B -C -m -g -t"))
        } else {
            paths
        };
        let (script, files) = match (scripts.is_empty(), paths.split_first()) {
            (true, Some((script, files))) if FILTERS.has(name) => (vec![*script], files),
            _ => (scripts, &paths[..]),
        };
        let has_flag =
            |letter| args.iter().any(|arg| arg.starts_with('-') && !arg.starts_with("--") && arg.contains(letter));
        match (name, files) {
            ("cat", []) => return input,
            ("cat", [file]) if args.len() == 1 => return self.read_whole(file, printed),
            ("sed" | "perl" | "yq", _) if has_flag('i') || args.contains(&"--in-place") => {
                // BSD's sed takes an empty suffix as an argument of its own.
                let (script, files) = if let ([""], [script, files @ ..]) = (&script[..], files) {
                    (vec![*script], files)
                } else {
                    (script, files)
                };
                files.iter().for_each(|file| self.edit(file, substitutions(&script)));
            }
            ("awk", _) if script.iter().any(|program| program.contains(['>', '|'])) => self.cannot_follow(),
            _ if VIEWERS.has(name) || FILTERS.has(name) => files.iter().for_each(|file| drop(self.look_at(file))),
            ("find", _) if args.iter().any(|arg| Words("-delete -exec -execdir").has(arg)) => self.cannot_follow(),
            ("ls" | "tree" | "find", _) => {
                let folder = resolve(self.folder.as_deref(), files.first().unwrap_or(&"."));
                self.push(&LISTING, self.files_below(Some(&folder)), Effect::List { partial: name == "find" });
            }
            ("tee" | "sponge", _) => {
                files
                    .iter()
                    .for_each(|file| self.write(file, input.clone(), has_flag('a') || args.contains(&"--append")));
                return input;
            }
            ("cp" | "mv", [sources @ .., destination]) => {
                sources.iter().for_each(|source| self.copy(source, destination, sources.len() > 1, name == "mv"))
            }
            ("rm", _) => files.iter().for_each(|file| self.change(&WRITE, file, Effect::Delete)),
            ("mkdir" | "touch", _) => {
                files.iter().for_each(|file| self.change(&SAFE, file, Effect::Patch(Box::default())))
            }
            ("patch" | "apply_patch", _) => self.patch(input.as_deref().or(args.last().copied()).unwrap_or_default()),
            _ => self.cannot_follow(),
        }
        None
    }

    fn change(&mut self, rule: &Arc<ToolRule>, file: &str, effect: Effect) {
        if file.contains(['*', '?', '`', '(']) {
            return self.cannot_follow();
        }
        let path = resolve(self.folder.as_deref(), file);
        self.push(rule, self.resource("file", Some(&path)), effect);
    }

    fn read_whole(&mut self, file: &str, printed: Option<&str>) -> Option<String> {
        let Some(printed) = printed.filter(|_| !file.contains(['*', '?'])) else { return self.look_at(file) };
        let path = resolve(self.folder.as_deref(), file);
        let read = self.push(&PLAIN, self.resource("file", Some(&path)), Effect::Read { partial: false });
        (read.fields, read.value) = content(Some(printed).filter(|_| read.is_ok()));
        None
    }

    /// The output may have been filtered, so it proves nothing. But the agent has seen the file.
    pub(super) fn look_at(&mut self, file: &str) -> Option<String> {
        let path = resolve(self.folder.as_deref(), file);
        self.push(&PLAIN, self.resource("file", Some(&path)), Effect::List { partial: true });
        let known = self.written.get(&path).cloned().flatten();
        self.read.insert(path);
        known
    }

    pub(super) fn write(&mut self, file: &str, text: Option<String>, appends: bool) {
        let path = resolve(self.folder.as_deref(), file);
        if appends {
            let patch = Patch { new: Vec::from_iter(text), ..Patch::default() };
            return self.change(&SAFE, file, Effect::Patch(Box::new(patch)));
        }
        if (text.is_none() || self.is_conditional) && self.read.contains(&path) {
            // It goes by what the file held a moment ago, and not by what the agent remembers.
            return self.edit(file, Patch::default());
        }
        let before = self.reader.accesses.len();
        self.change(&WRITE, file, Effect::Replace { overwrote: false });
        if let Some(write) = self.reader.accesses.get_mut(before) {
            (write.fields, write.value) = content(text.as_deref());
        }
        self.written.insert(path, text);
    }

    fn edit(&mut self, file: &str, patch: Patch) {
        self.change(&BLIND, file, Effect::Patch(Box::new(patch)));
    }

    fn copy(&mut self, source: &str, destination: &str, is_one_of_many: bool, moves: bool) {
        let into_folder = is_one_of_many || destination.ends_with('/') || destination == ".";
        let destination =
            if into_folder { format!("{destination}/{}", super::program(source)) } else { destination.to_owned() };
        let is_its_own = self.written.contains_key(&resolve(self.folder.as_deref(), source));
        let text = self.look_at(source);
        // It reads the file, and shows its agent none of it.
        self.change(&LISTING, source, Effect::Read { partial: true });
        self.write(&destination, text, false);
        if moves && !is_its_own {
            self.edit(source, Patch::default());
            // If it was a folder, the agent knows what it has put there.
            let moved = self.files_below(Some(&resolve(self.folder.as_deref(), &destination)));
            self.push(&PLAIN, moved, Effect::List { partial: true });
        }
    }

    /// A unified diff, or a patch in the form that `apply_patch` takes.
    pub(super) fn patch(&mut self, diff: &str) {
        let mut patches = Vec::<(&str, Patch)>::new();
        for line in diff.lines() {
            let headers = ["+++ b/", "+++ ", "*** Update File: ", "*** Add File: ", "*** Delete File: "];
            match (headers.iter().find_map(|header| line.strip_prefix(header)), patches.last_mut()) {
                (Some(file), _) => patches.push((file.split('\t').next().unwrap_or(file), Patch::default())),
                (None, Some((_, patch))) if !line.starts_with("--- ") => {
                    patch.new.extend(line.strip_prefix('+').map(str::to_owned));
                    patch.old.extend(line.strip_prefix('-').map(str::to_owned));
                }
                _ => {}
            }
        }
        if patches.is_empty() {
            self.cannot_follow();
        }
        patches.into_iter().for_each(|(file, patch)| self.edit(file, patch));
    }
}

fn content(text: Option<&str>) -> (Fields, Option<CanonicalValue>) {
    (
        Fields::Whole(Some(arcstr::literal!("content"))),
        text.map(|text| CanonicalValue::from(&Value::from(text.trim_end()))),
    )
}

/// What `echo` or `printf` prints; `None` if that takes more than joining words.
pub(super) fn echoed(name: &str, args: &[&str]) -> Option<String> {
    let unescaped = |text: &str| text.replace("\\n", "\n").replace("\\t", "\t");
    match (name, args) {
        ("printf", [text]) if !text.contains('%') => Some(unescaped(text)),
        ("printf", ["%s\\n" | "%s", lines @ ..]) => Some(lines.join("\n")),
        ("echo", ["-e", words @ ..]) => Some(unescaped(&words.join(" "))),
        ("echo", ["-n", words @ ..] | words) => Some(words.join(" ")),
        _ => None,
    }
}

/// The texts of scripts such as `s/old/new/`. They are left unknown if a new one refers to what was matched.
fn substitutions(scripts: &[&str]) -> Patch {
    let texts = |script: &&str| {
        let mut rest = script.strip_prefix('s')?.chars();
        let separator = rest.next()?;
        let [old, new, flags] = Vec::from_iter(rest.as_str().split(separator))[..] else { return None };
        (!new.contains(['\\', '&', '$']) && flags.len() < 3).then(|| (old.to_owned(), new.to_owned()))
    };
    let (old, new) = scripts.iter().map(texts).collect::<Option<_>>().unwrap_or_default();
    Patch { old, new }
}
