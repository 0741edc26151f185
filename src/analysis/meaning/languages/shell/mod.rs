//! What a command line does: to files, to git, and through the clients of databases and HTTP.

mod clients;
mod files;
mod git;
mod output;
mod script;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::git::may_be_one_repository;
pub(in crate::analysis::meaning) use self::output::{exit_code, stdout};
use self::script::{Command, Input, Output, Script, Step, Word, program};
use super::Reader;
use crate::analysis::meaning::interpret::accesses_of_mut;
use crate::analysis::meaning::manifest::template::resolve;
use crate::analysis::meaning::words::{Words, words};
use crate::analysis::meaning::{Access, Assurance, Certainty, Effect, Interpretation, Resource, System, ToolRule};
use crate::analysis::trace::History;

/// These print nothing when they succeed.
const SILENT: Words = Words("cd pushd popd mv cp rm mkdir touch chmod sleep true : export set test [ ");
/// These touch nothing that is followed.
const INERT: Words =
    Words("pwd date which whoami sleep true false : exit export set test [ chmod tr seq basename dirname");

/// Runs through the commands of one call.
struct Shell<'r, 'a, 'h> {
    reader: &'r mut Reader<'a, 'h>,
    /// Where the next command runs, if that is known.
    folder: Option<String>,
    /// What the last command passed down its pipe, if that is known.
    piped: Option<String>,
    /// The files that it has written so far, with their content where that is known.
    written: BTreeMap<String, Option<String>>,
    read: BTreeSet<String>,
    /// The command at hand runs only if a test passes.
    is_conditional: bool,
}

/// Whether a text that starts with this word is likely to be a command line.
pub(super) fn is_known_program(word: &str) -> bool {
    Words("cat ls cd echo printf grep sed git curl psql mysql sqlite3 redis-cli mkdir rm mv cp jq").has(word)
}

impl Reader<'_, '_> {
    pub(super) fn shell(&mut self, command: &Value) {
        let view = self.view;
        let script = script(command, words(&view.call.tool).iter().any(|word| word == "git"));
        self.meaning.unchecked |= script.has_unknown;

        let cwd = view.call.origin.cwd.as_deref();
        let given = ["cwd", "workdir", "working_directory", "directory", "dir_path", "Cwd"];
        let given = given.iter().find_map(|key| view.args[key].as_str().filter(|folder| !folder.is_empty()));
        let folder = given.or(cwd.map(|_| ".")).map(|folder| resolve(cwd, folder));
        // A file of JSON is kept parsed, with its text beside it.
        let printed = view.call.result.original().or_else(|| stdout(view.result())).map(str::to_owned);
        let printed = printed.or_else(|| (!view.result().is_null()).then(|| view.result().to_string()));
        let printer = sole_printer(&script).filter(|_| !view.call.result.cut);
        let recorded = folder.clone().filter(|_| given.is_none());
        self.meaning.assumes_folder = recorded.is_some() && !starts_by_changing_folder(&script);

        let mut shell = Shell {
            reader: self,
            folder,
            piped: None,
            written: BTreeMap::new(),
            read: BTreeSet::new(),
            is_conditional: false,
        };
        let mut outer_folders = Vec::new();
        for (place, step) in script.steps.iter().enumerate() {
            match step {
                Step::Open => outer_folders.push(shell.folder.clone()),
                Step::Close => shell.folder = outer_folders.pop().flatten(),
                Step::Run(command) => shell.run(command, printed.as_deref().filter(|_| printer == Some(place))),
            }
        }
        self.meaning.leaves_folder = recorded.is_some() && shell.folder != recorded;
    }
}

fn starts_by_changing_folder(script: &Script) -> bool {
    matches!(script.steps.first(), Some(Step::Run(Command { words, .. }))
        if matches!(&words[..], [name, folder] if name.text == "cd" && folder.text.starts_with('/')))
}

/// Some tools keep one shell from call to call. After a `cd` there, a relative path may not start from the recorded folder.
pub(in crate::analysis::meaning) fn doubt_folders(all: &mut Interpretation, history: &History) {
    let mut moved = BTreeSet::new();
    for (index, (meaning, call)) in all.call_meanings.iter().zip(&history.calls).enumerate() {
        if meaning.assumes_folder && moved.contains(&call.actor) {
            let is_relative = |resource: &Resource| {
                resource.system == System::Host
                    && !resource.keys.iter().all(|key| call.args.json().contains(key.as_str()))
            };
            let doubtful = accesses_of_mut(&mut all.accesses, index).filter(|access| is_relative(&access.resource));
            doubtful.for_each(|access| access.assurance = Assurance::Doubtful);
        }
        if meaning.leaves_folder {
            moved.insert(call.actor);
        }
    }
}

/// From a line, a list of lines, or a program and its arguments. A tool that runs only git is not told to.
fn script(command: &Value, is_git: bool) -> Script {
    let mut script = Script::default();
    let items = command.as_array().map_or(std::slice::from_ref(command), Vec::as_slice);
    let mut texts: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
    // A program's name has no space in it.
    if command.is_string() || texts.first().is_some_and(|first| first.contains(' ')) {
        let line = texts.join("\n");
        script
            .add_line(&if is_git && !line.contains("git ") { format!("git {line}") } else { line }, &Output::Terminal);
        return script;
    }
    if is_git && texts.first() != Some(&"git") {
        texts.insert(0, "git");
    }
    script.has_unknown = texts.is_empty();
    let words = texts.into_iter().map(|text| Word { text: text.to_owned(), is_exact: true }).collect();
    script.add_command(Command { words, ..Command::default() });
    script
}

/// The one command whose output the result is. Another may have laid it out.
fn sole_printer(script: &Script) -> Option<usize> {
    let command =
        |place: usize| if let Some(Step::Run(command)) = script.steps.get(place) { Some(command) } else { None };
    let texts = |command: &'_ Command| Vec::from_iter(command.words.iter().map(|word| word.text.clone()));
    let prints = |place: &usize| {
        command(*place).is_some_and(|it| {
            matches!(it.output, Output::Terminal) && it.words.first().is_some_and(|name| !SILENT.has(&name.text))
        })
    };
    let mut printers = (0..script.steps.len()).filter(prints);
    let printer = printers.next().filter(|_| printers.next().is_none() && !script.has_unknown)?;
    let only_lays_out = ["jq", "jq ."].contains(&texts(command(printer)?).join(" ").as_str());
    if only_lays_out { printer.checked_sub(1) } else { Some(printer) }
}

impl<'h> Shell<'_, '_, 'h> {
    /// `printed` is its output, if that is known.
    fn run(&mut self, command: &Command, printed: Option<&str>) {
        let (piped, first) = (self.piped.take(), self.reader.accesses.len());
        self.is_conditional = command.is_conditional;
        let input = match &command.input {
            Input::Pipe => piped,
            Input::Text(word) => word.is_exact.then(|| word.text.clone()),
            Input::File(path) => self.look_at(&path.text),
            Input::None => None,
        };
        let words: Vec<&str> = command.words.iter().map(|word| word.text.as_str()).collect();
        let is_exact = command.words.iter().all(|word| word.is_exact);
        let (name, args) = words.split_first().map_or((":", &[][..]), |(name, args)| (program(name), args));
        let mut output = None;
        match (name, args) {
            ("cd" | "pushd", [folder]) if *folder != "-" => self.folder = Some(resolve(self.folder.as_deref(), folder)),
            ("cd" | "pushd" | "popd", _) => self.folder = None,
            ("echo" | "printf", _) => output = files::echoed(name, args).filter(|_| is_exact),
            ("git", ["apply", ..]) if input.is_some() => self.patch(input.as_deref().unwrap_or_default()),
            ("git", _) => self.git(args),
            _ if INERT.has(name) => {}
            _ if self.client(name, args, input.as_deref(), printed) => {}
            _ => output = self.file_command(name, args, input, printed),
        }
        match &command.output {
            Output::File { path, appends } => self.write(&path.text, output, *appends),
            Output::Pipe => self.piped = output,
            Output::Terminal | Output::Captured => {}
        }
        for access in self.reader.accesses.iter_mut().skip(first).filter(|_| command.is_conditional) {
            access.assurance = Assurance::Doubtful;
        }
    }

    fn push(&mut self, rule: &Arc<ToolRule>, resource: Resource, effect: Effect) -> &mut Access<'h> {
        self.reader.push(rule, resource, effect)
    }

    fn cannot_follow(&mut self) {
        self.reader.meaning.unchecked = true;
    }

    /// Named as the packs name it, such as `git-index:/srv/app`.
    fn resource(&self, kind: &str, key: Option<&str>) -> Resource {
        let mut resource = self.reader.languages.resource(System::Host, &format!("{kind}:*"));
        resource.name.push_str(kind);
        if let Some(key) = key {
            resource.name.push(':');
            resource.push_key(key);
        }
        resource
    }

    /// Every file below a folder; or every file, if the folder is not known.
    fn files_below(&self, folder: Option<&str>) -> Resource {
        let mut files = Resource { is_wildcard: true, ..self.resource("file", Some(folder.unwrap_or("."))) };
        files.name.push_str("/*");
        files.tidy_wildcard();
        files
    }
}

fn rule(keys: ToolRule) -> Arc<ToolRule> {
    let because = Some("parsed from its command line".to_owned());
    Arc::new(ToolRule { local: true, certainty: Certainty::Parsed, because, ..keys })
}

/// The arguments that are no options. Each of `valued` takes the next one for its value.
fn operands<'w>(args: &[&'w str], valued: Words) -> Vec<&'w str> {
    let is_value = |place: usize| place > 0 && valued.has(args[place - 1]);
    args.iter()
        .enumerate()
        .filter(|(place, arg)| !arg.starts_with('-') && !is_value(*place))
        .map(|(_, arg)| *arg)
        .collect()
}

/// The value of each of these options.
fn option_values<'w>(args: &[&'w str], options: Words) -> impl Iterator<Item = &'w str> {
    let joined = args.iter().filter_map(move |arg| arg.split_once('=').filter(|(name, _)| options.has(name)));
    args.windows(2).filter(move |pair| options.has(pair[0])).map(|pair| pair[1]).chain(joined.map(|(_, value)| value))
}
