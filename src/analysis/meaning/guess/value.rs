//! Where in a result the value, the version and a new thing's id are.

use super::argument::{Argument, is_id_of, is_version};
use super::tool::Tool;
use super::vocabulary::WORDS;
use crate::analysis::meaning::path::child;
use crate::analysis::meaning::signature::Shape;
use crate::analysis::meaning::words::{Words, stems};

struct Field<'s> {
    path: String,
    key: &'s str,
    shape: &'s Shape,
}

/// The fields of a result, then those inside its wrapper, such as `data` or `order`.
fn fields<'s>(tool: &Tool<'s>) -> Vec<Field<'s>> {
    let inside = |parent: &str, shape: &'s Shape| {
        let field = |(key, shape): (&'s String, &'s Shape)| Some(Field { path: child(parent, key)?, key, shape });
        shape.fields.iter().filter(|_| !shape.list).filter_map(field).collect::<Vec<_>>()
    };
    let mut found = inside("result", &tool.signature.result);
    let is_wrapper = |field: &&Field| {
        let words = stems(field.key);
        WORDS.result_wrappers.has_last(&words) || words.last().map(String::as_str) == tool.head()
    };
    let wrapped: Vec<Field> =
        found.iter().filter(is_wrapper).flat_map(|field| inside(&field.path, field.shape)).collect();
    found.extend(wrapped);
    found
}

fn find(tool: &Tool, holds: impl Fn(&Field) -> bool) -> Option<String> {
    fields(tool).into_iter().find(holds).map(|field| field.path)
}

pub(super) fn version_field(read: &Tool) -> Option<String> {
    find(read, |field| is_version(field.key))
}

pub(super) fn id_field(tool: &Tool, thing: &str) -> Option<String> {
    let is_id = |field: &&Field| is_id_of(field.key, thing) && field.shape.fields.is_empty();
    let fields = fields(tool);
    // `order_id` is surer than `id`, and `id` than `number`.
    let doubt = |field: &&Field| (stems(field.key).len() == 1, !field.key.eq_ignore_ascii_case("id"));
    fields.iter().filter(is_id).min_by_key(doubt).map(|field| field.path.clone())
}

/// Whether each call gets an id of its own.
pub(super) fn returns_a_receipt(tool: &Tool) -> bool {
    let is_echo = |field: &Field| tool.arguments.iter().any(|argument| argument.key == field.key);
    let is_receipt = |words: &[String]| words.len() > 1 && words[0] != "request" && Words("id receipt").has_last(words);
    find(tool, |field| is_receipt(&stems(field.key)) && !is_echo(field)).is_some()
}

/// The one number that a read returns, or the one that it is named for.
pub(super) fn number_field(read: &Tool) -> Option<String> {
    if read.signature.result.is_number() {
        return Some("result".to_owned());
    }
    let is_quantity = |field: &Field| {
        let is_echo = read.arguments.iter().any(|argument| argument.key == field.key);
        let is_bookkeeping =
            Words("id code status at time timestamp").has_last(&stems(field.key)) || is_version(field.key);
        field.shape.is_number() && !is_echo && !is_bookkeeping
    };
    let numbers: Vec<Field> = fields(read).into_iter().filter(is_quantity).collect();
    let only = |holds: &dyn Fn(&[String]) -> bool| {
        let mut found = numbers.iter().filter(|field| holds(&stems(field.key)));
        found.next().filter(|_| found.next().is_none()).map(|field| field.path.clone())
    };
    only(&|_| true)
        .or_else(|| only(&|words| words.iter().any(|word| read.name.nouns.contains(word))))
        .or_else(|| only(&|words| WORDS.totals.has_any(words)))
}

/// The field of a read's result that shows what `written` wrote.
pub(super) fn field_like(read: &Tool, written: &Argument) -> Option<String> {
    let bare = |key: &str| {
        stems(key).into_iter().filter(|word| !Words("new current target desired updated").has(word)).collect::<Vec<_>>()
    };
    let wanted = bare(written.key);
    let by_type =
        || written.shape.is_number().then(|| number_field(read)).flatten().filter(|_| !has_several_numbers(read));
    find(read, |field| bare(field.key) == wanted).or_else(by_type)
}

fn has_several_numbers(read: &Tool) -> bool {
    let is_number = |field: &&Field| field.shape.is_number() && !is_version(field.key) && !is_id_of(field.key, "");
    fields(read).iter().filter(is_number).filter(|field| read.arguments.iter().all(|own| own.key != field.key)).count()
        > 1
}

/// Whether an edit's text would be in this read's result, if the edit had lasted.
pub(super) fn shows_content(read: &Tool) -> bool {
    let is_extract = Words("info metadata summary status preview title outline stat").has_any(&read.name.nouns);
    let result = &read.signature.result;
    let has_content = find(read, |field| WORDS.contents.has_last(&stems(field.key))).is_some();
    !is_extract && (result.fields.is_empty() || result.list || has_content)
}
