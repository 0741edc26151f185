//! Writes lessons into the proposals, in a manifest's own keys.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value};

use super::lesson::{Learned, Lesson, SEVERAL};
use super::step::{Role, last_name};
use super::trial::{Change, Vote, namesake, values};
use crate::analysis::meaning::manifest::rule::MAX_LIST;
use crate::analysis::meaning::manifest::template::Template;
use crate::analysis::meaning::proposal::{Proposal, Proposals};
use crate::analysis::meaning::{Certainty, Manifest, is_generated};

/// `lessons` come the best first, and the first for a writer says what it does.
pub(super) fn with(proposals: &mut Proposals, lessons: &[Lesson], manifest: &Manifest) {
    let is_open = |proposals: &Proposals, tool: &str| {
        manifest.declared(tool).is_none() && proposals.tools.get(tool).is_none_or(Proposal::is_inferred)
    };
    let mut taught = BTreeSet::new();
    let mut fields_read = BTreeMap::<&str, BTreeSet<Option<&str>>>::new();
    let mut writers_of_field = BTreeMap::new();
    for lesson in lessons {
        let (reader, writer) = (&*lesson.pair.reader, &*lesson.pair.writer);
        // Of two tools that nothing is known of, one cannot both read and write.
        if taught.contains(reader) || fields_read.contains_key(writer) {
            continue;
        }
        if lesson.read_backs > 0 {
            proposals.read_back.extend([reader, writer].map(str::to_owned));
        }
        // What an earlier history showed is not overturned by a likeness, or by fewer read-backs that may be chance.
        let earlier = if lesson.write.is_statement { &proposals.operations } else { &proposals.tools };
        if lesson.read_backs < SEVERAL.min(earlier.get(writer).map_or(0, Proposal::read_backs)) {
            taught.insert(writer);
        }
        if lesson.write.is_statement {
            if !matches!(lesson.effect, Learned::Contradicted) && lesson.read_backs > 0 && taught.insert(writer) {
                amend_operation(proposals, lesson);
            }
            continue;
        }
        if !is_open(proposals, writer) || lesson.read_backs == 0 && taught.contains(writer) {
            continue;
        }
        let known = proposals.tools.get(writer);
        let is_readable = known.is_some_and(|known| known.table.get("blind").is_none());
        match lesson.effect {
            Learned::Contradicted if lesson.write.role == Role::Updates && is_readable => {
                proposals.tools.remove(writer);
                proposals.contradicted.insert(writer.to_owned());
            }
            Learned::Contradicted => {}
            // A likeness is no better than a name.
            _ if lesson.read_backs == 0 && (is_readable || lesson.write.role == Role::Adds) => {}
            _ => {
                if taught.insert(writer) {
                    amend_writer(proposals.tools.entry(writer.to_owned()).or_insert_with(Proposal::blank), lesson);
                }
                if !lesson.read.is_statement {
                    let field = field_of(lesson);
                    let first = *writers_of_field.entry((reader, field.and_then(last_name))).or_insert(lesson);
                    link(proposals, lesson, first, manifest, is_open(proposals, reader));
                    fields_read.entry(reader).or_default().insert(field.filter(|_| {
                        lesson.read.has_paths && !matches!(lesson.effect, Learned::Other(Vote { argument: None, .. }))
                    }));
                }
            }
        }
    }
    for (reader, fields) in fields_read {
        let Some(Proposal { table, .. }) = proposals.tools.get_mut(reader).filter(|it| it.is_inferred()) else {
            continue;
        };
        if let [Some(field)] = Vec::from_iter(fields)[..] {
            table.insert("value".to_owned(), field.into());
        }
    }
}

impl Proposal {
    fn blank() -> Self {
        Self { certainty: Certainty::Guessed, because: String::new(), table: Table::new() }
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.table.insert(key.to_owned(), value.into());
    }

    /// A plain string for one text, and nothing for none.
    fn set_all(&mut self, key: &str, mut texts: Vec<String>) {
        texts.truncate(MAX_LIST);
        match &texts[..] {
            [] => drop(self.table.remove(key)),
            [only] => self.set(key, only.as_str()),
            _ => self.set(key, texts),
        }
    }

    fn texts(&self, key: &str) -> Vec<String> {
        let values = self
            .table
            .get(key)
            .map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        values.iter().filter_map(Value::as_str).map(str::to_owned).collect()
    }

    /// Makes it this sort of tool, unless it is one already.
    fn become_a(&mut self, op: &str, keys: &[&str]) {
        self.table.retain(|key, _| !["value", "delta", "patch", "blind", "commutative", "field"].contains(&key));
        self.set("op", op);
        keys.iter().for_each(|key| self.set(key, true));
    }

    /// In how many read-backs it is said to have been seen.
    fn read_backs(&self) -> usize {
        let count = self.because.split(' ').find_map(|word| word.parse().ok());
        count.filter(|_| self.certainty == Certainty::Observed).unwrap_or(0)
    }

    /// What was seen in more read-backs stays as it is said.
    fn credit(&mut self, lesson: &Lesson, guess: impl FnOnce() -> String) {
        if lesson.read_backs > self.read_backs() {
            let plural = if lesson.read_backs == 1 { "" } else { "s" };
            (self.certainty, self.because) =
                (Certainty::Observed, format!("seen in {} read-back{plural}", lesson.read_backs));
        } else if self.because.is_empty() {
            self.because = guess();
        }
    }

    /// What holds of named tools and of statements alike.
    fn learn_context(&mut self, lesson: &Lesson) {
        match lesson.is_shared {
            Some(true) => self.set("shared", true),
            Some(false) => self.set("owner", "session"),
            None => {}
        }
        match lesson.depends_on_check {
            Some(true) => self.set_all("once_per", lesson.pair.keys.iter().map(|(_, key)| key.clone()).collect()),
            Some(false) => {
                self.table.remove("once_per");
                self.table
                    .extend((lesson.write.role != Role::Updates).then(|| ("commutative".to_owned(), true.into())));
            }
            None => {}
        }
    }
}

/// The one field of the reader's result that the writer changes.
fn field_of<'s>(lesson: &Lesson<'s>) -> Option<&'s str> {
    match lesson.effect {
        Learned::Replaces(ref sets) => Some(sets[0].1).filter(|_| sets.len() == 1 && also_set(lesson).next().is_none()),
        Learned::Other(Vote {
            change:
                Change::Adds { field, .. }
                | Change::Appends { field }
                | Change::GainsMember { field }
                | Change::Moves { field },
            ..
        }) => Some(field),
        _ => None,
    }
}

/// Arguments that no read-back happened to test, but that the reader has fields for.
fn also_set<'s>(lesson: &Lesson<'s>) -> impl Iterator<Item = &'s str> {
    let tested = if let Learned::Replaces(sets) = &lesson.effect { &sets[..] } else { &[] };
    let untested = values(lesson.pair, lesson.write)
        .map(|(argument, _)| argument)
        .filter(|argument| tested.iter().all(|(own, _)| own != argument));
    untested.filter(|argument| Some(*argument) != lesson.version && namesake(lesson.read, argument).is_some())
}

fn amend_writer(writer: &mut Proposal, lesson: &Lesson) {
    let (was_known, old_values) = (!writer.table.is_empty(), writer.texts("value"));
    let mut field = field_of(lesson).and_then(last_name).map(str::to_owned);
    match lesson.effect {
        Learned::Replaces(ref sets) => {
            let mut paths: Vec<String> =
                sets.iter().map(|(argument, _)| *argument).chain(also_set(lesson)).map(str::to_owned).collect();
            // Other calls of the tool may set other fields.
            let is_optional = |path: &String| lesson.write.args.get(path).is_none() && !paths.contains(path);
            paths.extend(Vec::from_iter(old_values.into_iter().filter(is_optional)));
            field = field.filter(|_| paths.len() == 1);
            writer.become_a("update", if was_known { &[] } else { &["upsert"] });
            writer.set_all("value", paths);
        }
        Learned::Other(Vote { argument: Some(argument), change }) => match change {
            // A transfer has an amount for each of its ends, which a guess has told apart.
            Change::Adds { .. } if writer.texts("delta").len() > 1 => field = None,
            Change::Adds { subtracts, .. } => {
                writer.become_a("update", &["blind", "commutative"]);
                writer.set("delta", format!("{}{argument}", if subtracts { "-" } else { "" }));
            }
            Change::Appends { .. } if lesson.write.role == Role::Adds => field = writer.texts("field").pop(),
            Change::SetsNamed { name } => {
                writer.become_a("update", &["upsert"]);
                writer.set("value", argument);
                // The name was a part of the resource's, and is now its field.
                writer.table.remove("resource");
                field = Some(format!("{{{name}}}"));
            }
            _ => {
                writer.become_a("update", &["patch", "blind", "commutative"]);
                writer.set("value", argument);
            }
        },
        Learned::Other(Vote { change, .. }) => {
            let makes_ids = || {
                lesson.write.result.iter().any(|(_, id)| {
                    id.as_str().is_some_and(is_generated) && lesson.write.args.iter().all(|(_, given)| given != id)
                })
            };
            match change {
                _ if lesson.write.role == Role::Adds => field = writer.texts("field").pop(),
                Change::Moves { .. } if was_known => field = writer.texts("field").pop(),
                Change::Moves { .. } if !makes_ids() => writer.become_a("update", &["upsert"]),
                _ => writer.become_a("create", &["patch"]),
            }
        }
        Learned::Contradicted => {}
    }
    writer.set_all("field", field.into_iter().collect());
    for (key, value) in [("version", lesson.version.map(str::to_owned)), ("refused_when", lesson.refusal.clone())] {
        writer.table.extend(value.map(|value| (key.to_owned(), value.into())));
    }
    writer.learn_context(lesson);
    writer
        .credit(lesson, || format!("guessed from its values, which are made from what {} returns", lesson.pair.reader));
}

fn amend_operation(proposals: &mut Proposals, lesson: &Lesson) {
    let mut amend = |name: &str, change: &dyn Fn(&mut Proposal)| {
        let proposal = proposals.operations.entry(name.to_owned()).or_insert_with(Proposal::blank);
        if proposal.is_inferred() {
            change(proposal);
            proposal.credit(lesson, String::new);
        }
    };
    amend(&lesson.pair.writer, &|writer| {
        writer.table.retain(|key, _| key != "delta" && key != "patch");
        // SQL says for itself whether it adds or replaces.
        if let (Learned::Other(Vote { argument: Some(argument), change }), false) =
            (&lesson.effect, lesson.pair.writer.starts_with("UPDATE "))
        {
            match change {
                Change::Adds { subtracts, .. } => {
                    writer.set("delta", format!("{}{argument}", if *subtracts { "-" } else { "" }))
                }
                Change::Appends { .. } => writer.set("patch", true),
                _ => return writer.learn_context(lesson),
            }
            writer.set("commutative", true);
        }
        writer.learn_context(lesson);
    });
    if lesson.is_shared == Some(false) && lesson.read.is_statement {
        amend(&lesson.pair.reader, &|reader| reader.set("owner", "session"));
    }
}

/// Makes the writer meet its reader, and `first`, the first writer that was seen to change the same field.
///
/// The writer keeps its resource's name, and the reader takes that. Only a declared reader keeps its own.
fn link(proposals: &mut Proposals, lesson: &Lesson, first: &Lesson, manifest: &Manifest, is_reader_open: bool) {
    let (reader, writer) = (&*lesson.pair.reader, &*lesson.pair.writer);
    let to_reader: Vec<_> = lesson.pair.keys.iter().map(|(own, other)| (&**other, &**own)).collect();
    let to_writer: Vec<_> = to_reader.iter().map(|&(own, other)| (other, own)).collect();
    if lesson.read.is_guessed_change && is_reader_open && proposals.tools.get(reader).is_some_and(Proposal::is_guess) {
        proposals.tools.remove(reader);
    }
    let declared = manifest.declared(reader).map(|rule| rule.resource.iter().map(|it| it.text.clone()).collect());
    let mut read = declared.or_else(|| Some(proposals.tools.get(reader)?.texts("resource"))).unwrap_or_default();
    let system = proposals.tools.get(reader).and_then(|reader| reader.table.get("system")).cloned();
    let rival = proposals
        .tools
        .get(&*first.pair.writer)
        .filter(|_| first.pair.writer != writer)
        .and_then(|first| first.texts("resource").into_iter().next());
    let Some(own) = proposals.tools.get_mut(writer) else { return };

    let mut written = own.texts("resource");
    let meets =
        |written: &[String], read: &[String]| written.iter().any(|own| read.iter().any(|other| covers(other, own)));
    if !meets(&written, &read) {
        // A name that leaves out a key would put all records in one.
        let has_every_key = |template: &&String| to_reader.iter().all(|(key, _)| template.contains(key));
        let mut shared = written.first().filter(has_every_key).and_then(|own| renamed(own, &to_reader));
        if !is_reader_open {
            written.splice(..0, read.iter().find_map(|declared| renamed(declared, &to_writer)));
        } else if shared.is_none() {
            let name = writer.rsplit("__").next().unwrap_or(writer).replace(['{', '}', '*'], "_");
            written = vec![to_reader.iter().fold(name, |name, (key, _)| format!("{name}/{{{key}}}"))];
            shared = renamed(&written[0], &to_reader);
        }
        read.extend(shared.filter(|_| is_reader_open));
        own.table.remove("system");
        own.table.extend(system.map(|system| ("system".to_owned(), system)));
    }
    let from_first: Vec<_> = first
        .pair
        .keys
        .iter()
        .filter_map(|(key, theirs)| Some((&**theirs, to_writer.iter().find(|(own, _)| own == key)?.1)))
        .collect();
    let rival = rival
        .and_then(|rival| renamed(&rival, &from_first))
        .filter(|_| field_of(lesson).is_some() && own.texts("delta").len() < 2);
    written.extend(rival.filter(|rival| !meets(&written, std::slice::from_ref(rival))));
    own.set_all("resource", written);

    if is_reader_open {
        let own = proposals.tools.entry(reader.to_owned()).or_insert_with(Proposal::blank);
        let shows_a_value = !matches!(lesson.effect, Learned::Other(Vote { argument: None, .. }))
            && !read.iter().any(|template| template.ends_with('*'));
        if own.table.is_empty() || shows_a_value {
            own.set("op", "read");
        }
        own.set_all("resource", read);
        own.table.extend((lesson.is_shared == Some(false)).then(|| ("owner".to_owned(), "session".into())));
        own.credit(lesson, || format!("guessed from its results, which {writer} is given values from"));
    }
}

/// Whether what one template names is what another does, or is above it.
fn covers(above: &str, other: &str) -> bool {
    let pattern = |text: &str| {
        Template::try_from(text.to_owned()).map(|template| template.pattern.text.clone()).unwrap_or_default()
    };
    let (own, other) = (pattern(above), pattern(other));
    own == other || above.ends_with('*') && other.starts_with(&own[..own.len().saturating_sub(1)])
}

/// A template in another tool's arguments; `None` if that tool lacks one.
fn renamed(template: &str, paths: &[(&str, &str)]) -> Option<String> {
    let piece = |(place, piece): (usize, &str)| match place % 2 {
        0 => Some(piece.to_owned()),
        _ => paths.iter().find(|(own, _)| *own == piece.trim_end_matches('?')).map(|(_, other)| format!("{{{other}}}")),
    };
    template.split(['{', '}']).enumerate().map(piece).collect()
}
