//! What git commands do to the index, the work tree, the branch, the refs, the configuration and the stash.

use std::sync::{Arc, LazyLock};

use serde_json::Value;

use super::{Shell, operands, rule};
use crate::analysis::meaning::manifest::template::resolve;
use crate::analysis::meaning::words::{Words, stems};
use crate::analysis::meaning::{CanonicalValue, Effect, Informs, Outcome, Resource, ToolRule, leaves};

static GIT: LazyLock<Arc<ToolRule>> = LazyLock::new(|| rule(ToolRule { informs: Informs::Git, ..ToolRule::default() }));
static BLIND_GIT: LazyLock<Arc<ToolRule>> =
    LazyLock::new(|| rule(ToolRule { informs: Informs::Git, blind: Some(true), ..ToolRule::default() }));

impl Shell<'_, '_, '_> {
    pub(super) fn git(&mut self, mut args: &[&str]) {
        let (mut folder, first) = (self.folder.clone(), self.reader.accesses.len());
        loop {
            args = match args {
                ["-C", path, rest @ ..] => {
                    folder = Some(resolve(folder.as_deref(), path));
                    rest
                }
                ["-c", _, rest @ ..] | ["--no-pager" | "--no-optional-locks", rest @ ..] => rest,
                _ => break,
            };
        }
        let folder = folder.as_deref().filter(|folder| *folder != ".");
        let has = |flag: &str| args.contains(&flag);
        let has_letter =
            |letter| args.iter().any(|arg| arg.starts_with('-') && !arg.starts_with("--") && arg.contains(letter));
        let operands = operands(args.get(1..).unwrap_or_default(), Words("-m -am -F --author"));
        let paths = args.iter().position(|arg| *arg == "--").map(|dashes| &args[dashes + 1..]);

        match args.first().copied().unwrap_or_default() {
            _ if has("--dry-run") || has("--help") => {}
            command @ ("status" | "diff") => {
                let refs = (command == "status").then(|| self.resource("git-refs", folder));
                for resource in [self.resource("git-index", folder), self.files_below(folder)].into_iter().chain(refs) {
                    self.push(&GIT, resource, Effect::Read { partial: false });
                }
            }
            "reset" if has("--hard") => self.discard(folder, &["."]),
            "restore" if !has("--staged") && !has("--source") => self.discard(folder, &operands),
            "add" | "rm" | "mv" | "reset" | "restore" => {
                self.git_change(self.resource("git-index", folder));
                self.in_known_folder("git-staged", folder, Effect::Select, None);
            }
            "commit" => {
                self.git_change(self.resource("git-index", folder));
                self.in_known_folder("git-branch", folder, Effect::Use { pops: false }, None);
                // It takes whatever is staged, unless it names what it takes. Either way, another's staging is gone.
                if !has_letter('a') && operands.is_empty() {
                    self.in_known_folder("git-staged", folder, Effect::Use { pops: false }, None);
                }
                self.in_known_folder("git-staged", folder, Effect::Select, None);
            }
            // It replaces a branch on a server, where other clones may have moved it.
            "push" if has_letter('f') || has("--force") => self.cannot_follow(),
            "push" => return self.git_change(self.resource("git-refs", folder)),
            "fetch" => self.git_change(self.resource("git-refs", folder)),
            "pull" => {
                self.push(&GIT, self.resource("git-refs", folder), Effect::List { partial: true });
                self.cannot_follow();
            }
            "config" if has("--global") || has("--system") => self.cannot_follow(),
            "config" if operands.len() > 1 || args.iter().any(|arg| arg.starts_with("--unset")) => {
                self.git_change(self.of_all_worktrees("git-config", folder));
            }
            "clean" if has_letter('n') => {}
            "clean" if operands.is_empty() || has_letter('e') => self.discard(folder, &["."]),
            "clean" => self.discard(folder, &operands),
            "checkout" if paths.is_some() || has(".") => self.discard(folder, paths.unwrap_or(&["."])),
            "checkout" | "switch" => match operands.first() {
                // A name with a dot may be a file's.
                Some(name) if !name.contains('.') && folder.is_some() => {
                    self.in_known_folder("git-branch", folder, Effect::Select, Some(name))
                }
                _ => self.cannot_follow(),
            },
            "stash" => self.stash(folder, &args[1..]),
            "branch" | "remote" | "tag" if operands.is_empty() => {}
            command if Words("log show rev-parse blame grep ls-files describe shortlog config init").has(command) => {}
            _ => self.cannot_follow(),
        }
        // Only a push is refused for being behind, so the commands before it ran.
        self.reader.accesses[first..]
            .iter_mut()
            .filter(|access| access.was_refused())
            .for_each(|access| access.outcome = Outcome::Ok);
    }

    fn git_change(&mut self, resource: Resource) {
        self.push(&BLIND_GIT, resource, Effect::Patch(Box::default()));
    }

    /// Worktrees each have a branch and an index, so those are shared only if the folder is known to be.
    fn in_known_folder(&mut self, kind: &str, folder: Option<&str>, effect: Effect, value: Option<&str>) {
        if folder.is_some() {
            self.push(&GIT, self.resource(kind, folder), effect).value =
                value.map(|name| CanonicalValue::Text(name.into()));
        }
    }

    /// Worktrees share it, so the folder is a key and no part of the name.
    fn of_all_worktrees(&self, kind: &str, folder: Option<&str>) -> Resource {
        Resource { keys: folder.map(Into::into).into_iter().collect(), ..self.resource(kind, None) }
    }

    fn discard(&mut self, folder: Option<&str>, paths: &[&str]) {
        for path in paths {
            let (is_folder, path) = (path.ends_with(['/', '.']), resolve(folder, path));
            let files = if is_folder { self.files_below(Some(&path)) } else { self.resource("file", Some(&path)) };
            self.push(&GIT, files, Effect::Replace { overwrote: false });
        }
    }

    fn stash(&mut self, folder: Option<&str>, args: &[&str]) {
        let mut output = leaves(self.reader.view.result()).filter_map(Value::as_str);
        let saved_nothing = output.any(|text| text.starts_with("No local changes to save"));
        let takes_the_top = args.iter().skip(1).all(|arg| arg.starts_with('-') || *arg == "stash@{0}");
        let effect = match args.first().copied().filter(|arg| !arg.starts_with('-')).unwrap_or("push") {
            "push" | "save" if saved_nothing => return,
            "push" | "save" => Effect::Select,
            "pop" | "drop" if takes_the_top => Effect::Use { pops: true },
            "apply" if takes_the_top => Effect::Use { pops: false },
            _ => return self.cannot_follow(),
        };
        self.push(&GIT, self.of_all_worktrees("git-stash", folder), effect);
    }
}

/// Whether two folders may belong to one repository: one is in the other, or they are named like worktrees.
pub(crate) fn may_be_one_repository(a: &str, b: &str) -> bool {
    let is_worktree = |folder| Words("worktree wt tree").has_any(&stems(folder));
    let project = |folder| {
        let (parent, name) = str::rsplit_once(folder, '/').unwrap_or(("", folder));
        (parent, name.split(['-', '_', '.']).next())
    };
    let is_generic = |folder| project(folder).1.is_some_and(|name| Words("repo project service").has(name));
    a.starts_with(b)
        || b.starts_with(a)
        || is_worktree(a)
        || is_worktree(b)
        || project(a) == project(b) && !is_generic(a)
}
