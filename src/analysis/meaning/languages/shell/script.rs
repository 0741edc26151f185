//! A command line as the simple commands that it runs, in order.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use brush_parser::word::{self, WordPiece};
use brush_parser::{ParserOptions, Token, ast};
use regex::Regex;

use crate::analysis::meaning::words::Words;

/// A longer line is not understood, nor is one with more commands.
const MAX_BYTES: usize = 64 << 10;
const MAX_COMMANDS: usize = 256;
/// The parser recurses on these, and may try each in several ways.
const MAX_EXPANSIONS: usize = 32;
const MAX_EXPANSIONS_IN_A_WORD: usize = 5;
const MAX_GROUPS: usize = 10;
const MAX_BRACKET_DEPTH: usize = 32;
/// How many shells deep a command is followed, as in `bash -c "..."` or `$(...)`.
const MAX_NESTING: usize = 3;

#[derive(Default)]
pub(super) struct Script {
    pub(super) steps: Vec<Step>,
    /// Part of it was not followed.
    pub(super) has_unknown: bool,
    variables: BTreeMap<String, String>,
    nesting: usize,
    /// The commands being added run only if a test passes.
    is_conditional: bool,
}

pub(super) enum Step {
    Run(Command),
    /// A subshell starts or ends, so a `cd` between the two does not last.
    Open,
    Close,
}

#[derive(Default)]
pub(super) struct Command {
    pub(super) words: Vec<Word>,
    pub(super) input: Input,
    pub(super) output: Output,
    pub(super) is_conditional: bool,
}

#[derive(Clone, Default)]
pub(super) struct Word {
    /// A variable that the line does not set stays as it was written.
    pub(super) text: String,
    pub(super) is_exact: bool,
}

#[derive(Default)]
pub(super) enum Input {
    #[default]
    None,
    Pipe,
    File(Word),
    Text(Word),
}

#[derive(Clone, Default)]
pub(super) enum Output {
    #[default]
    Terminal,
    Pipe,
    /// Into a word, or nowhere.
    Captured,
    File {
        path: Word,
        appends: bool,
    },
}

impl Script {
    pub(super) fn add_line(&mut self, line: &str, output: &Output) {
        let Some(program) = parse(line).filter(|_| self.nesting <= MAX_NESTING) else { return self.has_unknown = true };
        self.nesting += 1;
        program.complete_commands.iter().for_each(|list| self.add_list(list, output));
        self.nesting -= 1;
    }

    pub(super) fn add_command(&mut self, mut command: Command) {
        let is_preamble =
            |word: &&Word| Words("sudo env time command exec nohup").has(&word.text) || word.text.contains('=');
        command.words.drain(..command.words.iter().take_while(is_preamble).count());
        match &command.words[..] {
            _ if self.steps.len() >= MAX_COMMANDS => self.has_unknown = true,
            [shell, flags, line] if Words("bash sh zsh").has(program(&shell.text)) && flags.text.ends_with('c') => {
                self.in_subshell(|script| script.add_line(&line.text, &command.output));
            }
            _ => self.steps.push(Step::Run(command)),
        }
    }

    fn in_subshell(&mut self, add: impl FnOnce(&mut Self)) {
        self.steps.push(Step::Open);
        add(self);
        self.steps.push(Step::Close);
    }

    fn add_list(&mut self, list: &ast::CompoundList, output: &Output) {
        for ast::CompoundListItem(chain, _) in &list.0 {
            let (was_conditional, mut last) = (self.is_conditional, &chain.first);
            self.add_pipeline(last, output);
            for link in &chain.additional {
                match link {
                    ast::AndOr::And(pipeline) => {
                        self.is_conditional |= is_test(std::mem::replace(&mut last, pipeline));
                        self.add_pipeline(pipeline, output);
                    }
                    // It runs only if the command before it failed, which the result does not say.
                    ast::AndOr::Or(pipeline) => {
                        let text = pipeline.to_string();
                        self.has_unknown |= text.contains('>')
                            || !Words("true : echo exit").has(text.split(' ').next().unwrap_or_default());
                    }
                }
            }
            self.is_conditional = was_conditional;
        }
    }

    fn add_pipeline(&mut self, pipeline: &ast::Pipeline, output: &Output) {
        for (place, command) in pipeline.seq.iter().enumerate() {
            let mut own = Command {
                is_conditional: self.is_conditional,
                words: Vec::new(),
                input: if place > 0 { Input::Pipe } else { Input::None },
                output: if place + 1 < pipeline.seq.len() { Output::Pipe } else { output.clone() },
            };
            match command {
                ast::Command::Simple(simple) => {
                    simple.prefix.iter().flat_map(|prefix| &prefix.0).for_each(|item| self.add_item(item, &mut own));
                    own.words.extend(simple.word_or_name.as_ref().map(|name| self.word(&name.value)));
                    simple.suffix.iter().flat_map(|suffix| &suffix.0).for_each(|item| self.add_item(item, &mut own));
                    self.add_command(own);
                }
                ast::Command::Compound(
                    ast::CompoundCommand::Subshell(ast::SubshellCommand { list, .. })
                    | ast::CompoundCommand::BraceGroup(ast::BraceGroupCommand { list, .. }),
                    redirects,
                ) => {
                    self.in_subshell(|script| {
                        script.add_list(list, if redirects.is_some() { &Output::Captured } else { &own.output })
                    });
                    // Several commands write the file together, so nothing says what it holds.
                    if let Some(redirects) = redirects {
                        redirects.0.iter().for_each(|redirect| self.redirect(redirect, &mut own));
                        self.add_command(Command {
                            words: vec![Word { text: "cat".to_owned(), is_exact: true }],
                            ..own
                        });
                    }
                }
                ast::Command::ExtendedTest(..) => {}
                _ => self.has_unknown = true,
            }
        }
    }

    fn add_item(&mut self, item: &ast::CommandPrefixOrSuffixItem, command: &mut Command) {
        use ast::CommandPrefixOrSuffixItem as Item;
        match item {
            Item::IoRedirect(redirect) => self.redirect(redirect, command),
            Item::AssignmentWord(_, word) if command.words.is_empty() => {
                let word = self.word(&word.value);
                let (name, value) = word.text.split_once('=').unwrap_or_default();
                self.variables.remove(name);
                self.variables.extend(word.is_exact.then(|| (name.to_owned(), value.to_owned())));
            }
            Item::Word(word) | Item::AssignmentWord(_, word) => command.words.push(self.word(&word.value)),
            Item::ProcessSubstitution(..) => self.has_unknown = true,
        }
    }

    fn redirect(&mut self, redirect: &ast::IoRedirect, command: &mut Command) {
        use ast::{IoFileRedirectKind as Kind, IoFileRedirectTarget as Target, IoRedirect as Redirect};
        let mut write_to = |path: Word, appends| {
            command.output =
                if path.text.starts_with("/dev/") { Output::Captured } else { Output::File { path, appends } };
        };
        match redirect {
            Redirect::File(
                None | Some(1),
                kind @ (Kind::Write | Kind::Clobber | Kind::Append),
                Target::Filename(path),
            ) => {
                write_to(self.word(&path.value), matches!(kind, Kind::Append));
            }
            Redirect::OutputAndError(path, appends) => write_to(self.word(&path.value), *appends),
            Redirect::File(None | Some(0), Kind::Read, Target::Filename(path)) => {
                command.input = Input::File(self.word(&path.value))
            }
            Redirect::HereDocument(_, document) => {
                let is_exact = !document.requires_expansion || !document.doc.value.contains(['$', '`']);
                command.input = Input::Text(Word { text: document.doc.value.clone(), is_exact });
            }
            Redirect::HereString(_, text) => command.input = Input::Text(self.word(&text.value)),
            Redirect::File(..) => {}
        }
    }

    /// A word without its quotes. The commands inside it become steps.
    fn word(&mut self, written: &str) -> Word {
        if !written.contains(['\'', '"', '\\', '$', '`']) {
            return Word { text: written.to_owned(), is_exact: true };
        }
        let mut word = Word { text: String::new(), is_exact: true };
        let pieces = (expansions(written) <= MAX_EXPANSIONS_IN_A_WORD)
            .then(|| guarded(|| word::parse(written, &ParserOptions::default()).ok()));
        match pieces.flatten() {
            Some(pieces) => self.add_pieces(&pieces, written, &mut word),
            None => (self.has_unknown, word.is_exact) = (true, false),
        }
        word
    }

    fn add_pieces(&mut self, pieces: &[word::WordPieceWithSource], written: &str, word: &mut Word) {
        for piece in pieces {
            let source = written.get(piece.start_index..piece.end_index).unwrap_or_default();
            match &piece.piece {
                WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => word.text.push_str(text),
                WordPiece::EscapeSequence(text) => word.text.extend(text.chars().skip(1).filter(|c| *c != '\n')),
                WordPiece::DoubleQuotedSequence(inner) => self.add_pieces(inner, written, word),
                WordPiece::TildeExpansion(_) => word.text.push_str(source),
                other => {
                    let known = self
                        .variables
                        .get(source.trim_matches(['$', '{', '}']))
                        .filter(|_| word.text.len() < MAX_BYTES);
                    word.is_exact &= known.is_some();
                    word.text.push_str(known.map_or(source, String::as_str));
                    match other {
                        WordPiece::CommandSubstitution(line) | WordPiece::BackquotedCommandSubstitution(line) => {
                            self.in_subshell(|script| script.add_line(line, &Output::Captured));
                        }
                        WordPiece::ArithmeticExpression(sum) if sum.value.contains("$(") => {
                            drop(self.word(&format!("\"{}\"", sum.value)))
                        }
                        _ => {}
                    }
                }
            }
        }
    }
}

fn is_test(pipeline: &ast::Pipeline) -> bool {
    Words("[ [[ ! test grep cmp diff").has(pipeline.to_string().split(' ').next().unwrap_or_default())
}

fn parse(line: &str) -> Option<ast::Program> {
    // The parser takes these for a file descriptor or a place in the folder stack, and panics if they do not fit.
    static LONG_NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9]{10}[<>]|~[+-]?[0-9]{10}").expect("the pattern is valid"));
    let is_within_limits = line.len() <= MAX_BYTES
        && expansions(line) <= MAX_EXPANSIONS
        && bracket_depth(line) <= MAX_BRACKET_DEPTH
        && !LONG_NUMBER.is_match(line);
    let options = is_within_limits.then(ParserOptions::default)?;
    guarded(|| {
        // A here-document needs a line's end after its last word.
        let tokens = brush_parser::uncached_tokenize_str(&format!("{line}\n"), &options.tokenizer_options()).ok()?;
        let opens_a_group =
            |token: &&Token| Words("( { [[ ! if while until for case function coproc").has(token.to_str());
        (tokens.iter().filter(opens_a_group).count() <= MAX_GROUPS)
            .then(|| brush_parser::parse_tokens(&tokens, &options).ok())?
    })
}

/// Any other panic of the parser costs only that line.
fn guarded<T>(parse: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(parse)).ok()?
}

fn bracket_depth(text: &str) -> usize {
    let step = |depth: &mut usize, byte| {
        *depth = match byte {
            b'(' | b'{' | b'[' => *depth + 1,
            b')' | b'}' | b']' => depth.saturating_sub(1),
            _ => *depth,
        };
        Some(*depth)
    };
    text.bytes().scan(0, step).max().unwrap_or(0)
}

fn expansions(text: &str) -> usize {
    text.split('$').skip(1).filter(|rest| rest.starts_with(['(', '{', '['])).count()
}

/// A program's name, without its folder.
pub(super) fn program(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
