//! What git commands do to the index, the work tree, the branch and the stash.

use std::sync::{Arc, LazyLock};

use super::{Script, files_below, resource, rule};
use crate::analysis::meaning::manifest::template::resolve;
use crate::analysis::meaning::words::{Words, stems};
use crate::analysis::meaning::{CanonicalValue, Effect, Informs, Resource, ToolRule};

static GIT: LazyLock<Arc<ToolRule>> = LazyLock::new(|| rule(Informs::Git, false));
static BLIND_GIT: LazyLock<Arc<ToolRule>> = LazyLock::new(|| rule(Informs::Git, true));

impl Script {
    pub(super) fn git(&mut self, mut args: &[&str]) {
        let mut folder = self.folder.clone();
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
        let index = || resource("git-index", folder.map(str::to_owned));
        // Worktrees each have a branch, so it is shared only if the folder is known to be.
        let branch = || folder.map(|folder| resource("git-branch", Some(folder.to_owned())));
        let has = |flag: &str| args.contains(&flag);
        let has_letter =
            |letter| args.iter().any(|arg| arg.starts_with('-') && !arg.starts_with("--") && arg.contains(letter));
        let operands: Vec<&str> = args.iter().skip(1).copied().filter(|arg| !arg.starts_with('-')).collect();
        let paths = args.iter().position(|arg| *arg == "--").map(|dashes| &args[dashes + 1..]);

        match args.first().copied().unwrap_or_default() {
            _ if has("--dry-run") || has("--help") => {}
            "status" | "diff" => {
                self.push(&GIT, index(), Effect::Read { partial: false }, None);
                self.push(&GIT, files_below(folder), Effect::Read { partial: false }, None);
            }
            "add" | "rm" | "mv" => self.push(&BLIND_GIT, index(), Effect::Patch(Box::default()), None),
            "commit" => {
                self.push(&BLIND_GIT, index(), Effect::Patch(Box::default()), None);
                branch().into_iter().for_each(|branch| self.push(&GIT, branch, Effect::Use { pops: false }, None));
            }
            "reset" if has("--hard") => self.discard(folder, &["."]),
            "clean" if has_letter('n') => {}
            "clean" if operands.is_empty() || has_letter('e') => self.discard(folder, &["."]),
            "clean" => self.discard(folder, &operands),
            "restore" if !has("--staged") && !has("--source") => self.discard(folder, &operands),
            "checkout" if paths.is_some() || has(".") => self.discard(folder, paths.unwrap_or(&["."])),
            "checkout" | "switch" => match (branch(), operands.first()) {
                // A name with a dot may be a file's.
                (Some(branch), Some(&name)) if !name.contains('.') => {
                    self.push(&GIT, branch, Effect::Select, Some(CanonicalValue::Text(name.into())));
                }
                _ => self.has_unchecked = true,
            },
            "stash" => self.stash(folder, &args[1..]),
            _ => self.has_unchecked = true,
        }
    }

    fn discard(&mut self, folder: Option<&str>, paths: &[&str]) {
        for path in paths {
            let (is_folder, path) = (path.ends_with(['/', '.']), resolve(folder, path));
            let files = if is_folder { files_below(Some(&path)) } else { resource("file", Some(path)) };
            self.push(&GIT, files, Effect::Replace { overwrote: false }, None);
        }
    }

    fn stash(&mut self, folder: Option<&str>, args: &[&str]) {
        let takes_the_top = args.iter().skip(1).all(|arg| arg.starts_with('-') || *arg == "stash@{0}");
        let effect = match args.first().copied().filter(|arg| !arg.starts_with('-')).unwrap_or("push") {
            "push" | "save" if self.stashed_nothing => return,
            "push" | "save" => Effect::Select,
            "pop" | "drop" if takes_the_top => Effect::Use { pops: true },
            "apply" if takes_the_top => Effect::Use { pops: false },
            _ => return self.has_unchecked = true,
        };
        // Worktrees share their stash, so the folder is a key and no part of the name.
        let stash = Resource { keys: folder.map(Into::into).into_iter().collect(), ..resource("git-stash", None) };
        self.push(&GIT, stash, effect, None);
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
