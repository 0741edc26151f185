//! What a command line does. Only git's effects are known; other commands count as not checked.

mod git;
mod split;

use std::sync::{Arc, LazyLock};

use serde_json::Value;

pub(crate) use self::git::may_be_one_repository;
use crate::analysis::meaning::manifest::template::resolve;
use crate::analysis::meaning::path::Path;
use crate::analysis::meaning::resource::ResourcePattern;
use crate::analysis::meaning::view::CallView;
use crate::analysis::meaning::words::Words;
use crate::analysis::meaning::{CanonicalValue, Effect, Informs, Resource, System, ToolRule};

/// A longer command line counts as not checked.
const MAX_BYTES: usize = 64 << 10;
/// How many shells deep a command is followed, as in `bash -c "..."`.
const MAX_NESTING: usize = 3;
const MAX_STEPS: usize = 256;

/// What one call of a shell did, in order.
#[derive(Default)]
pub(crate) struct Script {
    pub(crate) steps: Vec<CommandEffect>,
    pub(crate) has_unchecked: bool,
    /// Where the next command runs, if that is known.
    folder: Option<String>,
    /// Git said that there was nothing to stash.
    stashed_nothing: bool,
}

pub(crate) struct CommandEffect {
    pub(crate) rule: Arc<ToolRule>,
    pub(crate) resource: Resource,
    pub(crate) effect: Effect,
    pub(crate) value: Option<CanonicalValue>,
}

impl Script {
    pub(crate) fn of(view: &CallView, command: &Path) -> Self {
        let (args, cwd) = (&*view.args, view.call.origin.cwd.as_deref());
        let given = ["cwd", "workdir", "working_directory", "directory", "dir_path", "Cwd"];
        let given = given.iter().find_map(|key| args[key].as_str().filter(|folder| !folder.is_empty()));
        let mut output = crate::analysis::meaning::leaves(view.result()).filter_map(Value::as_str);
        let mut script = Self {
            folder: given.or(cwd.map(|_| ".")).map(|folder| resolve(cwd, folder)),
            stashed_nothing: output.any(|text| text.starts_with("No local changes to save")),
            ..Self::default()
        };
        // A tool that runs only git is not told to.
        let is_git = crate::analysis::meaning::words::words(&view.call.tool).iter().any(|word| word == "git");
        match view.all(command).first().map(AsRef::as_ref) {
            Some(Value::String(line)) if is_git && !line.contains("git ") => {
                script.run_line(&format!("git {line}"), MAX_NESTING)
            }
            Some(Value::String(line)) => script.run_line(line, MAX_NESTING),
            Some(Value::Array(items)) => {
                let words: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
                // A program's name has no space in it, so these are whole lines.
                if words.first().is_some_and(|first| first.contains(' ')) {
                    script.run_line(&words.join("\n"), MAX_NESTING);
                } else if is_git && words.first() != Some(&"git") {
                    script.git(&words);
                } else {
                    script.run(&words, MAX_NESTING);
                }
            }
            _ => script.has_unchecked = true,
        }
        script.has_unchecked |= script.steps.len() > MAX_STEPS;
        script.steps.truncate(MAX_STEPS);
        script
    }

    fn run_line(&mut self, line: &str, nesting: usize) {
        if line.len() > MAX_BYTES {
            self.has_unchecked = true;
            return;
        }
        let mut outer_folders = Vec::new();
        let pieces = split::pieces(line);
        self.has_unchecked |= pieces.len() > MAX_STEPS;
        for piece in pieces.into_iter().take(MAX_STEPS) {
            match piece {
                split::Piece::Open => outer_folders.push(self.folder.clone()),
                split::Piece::Close => self.folder = outer_folders.pop().unwrap_or_else(|| self.folder.take()),
                split::Piece::Opaque => self.has_unchecked = true,
                split::Piece::Command(words) => {
                    self.run(&words.iter().map(String::as_str).collect::<Vec<_>>(), nesting)
                }
            }
        }
    }

    fn run(&mut self, words: &[&str], nesting: usize) {
        let is_preamble = |word: &&&str| word.contains('=') || Words("sudo env time command").has(word);
        let Some((program, args)) = words[words.iter().take_while(is_preamble).count()..].split_first() else { return };
        match (program.rsplit('/').next().unwrap_or(program), args) {
            ("cd" | "pushd", [folder]) if *folder != "-" => self.folder = Some(resolve(self.folder.as_deref(), folder)),
            ("cd" | "pushd" | "popd", _) => self.folder = None,
            ("bash" | "sh" | "zsh", [flags, line]) if flags.ends_with('c') && nesting > 0 => {
                self.run_line(line, nesting - 1);
            }
            ("git", _) => self.git(args),
            ("cat" | "head" | "tail" | "nl", _) => self.show(args),
            ("sed", ["-n", _script, files @ ..]) => self.show(files),
            _ => self.has_unchecked = true,
        }
    }

    /// The output may have been filtered, so it proves nothing. But the agent has seen the file.
    fn show(&mut self, args: &[&str]) {
        static RULE: LazyLock<Arc<ToolRule>> = LazyLock::new(|| rule(Informs::AnyWrite, false));
        for file in args.iter().filter(|arg| !arg.starts_with('-') && arg.parse::<u64>().is_err()) {
            let file = resource("file", Some(resolve(self.folder.as_deref(), file)));
            self.push(&RULE, file, Effect::List { partial: true }, None);
        }
        self.has_unchecked = true;
    }

    fn push(&mut self, rule: &Arc<ToolRule>, resource: Resource, effect: Effect, value: Option<CanonicalValue>) {
        self.steps.push(CommandEffect { rule: Arc::clone(rule), resource, effect, value });
    }
}

fn rule(informs: Informs, blind: bool) -> Arc<ToolRule> {
    Arc::new(ToolRule { local: true, informs, blind: Some(blind), ..ToolRule::default() })
}

/// Named as the presets name it, such as `git-index:/srv/app`.
fn resource(kind: &str, key: Option<String>) -> Resource {
    let mut resource = Resource::new(System::Host, ResourcePattern::new(format!("{kind}:*")));
    resource.name.push_str(kind);
    if let Some(key) = key {
        resource.name.push(':');
        resource.push_key(&key);
    }
    resource
}

/// Every file below a folder; or every file, if the folder is not known.
fn files_below(folder: Option<&str>) -> Resource {
    let mut files = Resource { is_wildcard: true, ..resource("file", Some(folder.unwrap_or(".").to_owned())) };
    files.name.push_str("/*");
    files.tidy_wildcard();
    files
}
