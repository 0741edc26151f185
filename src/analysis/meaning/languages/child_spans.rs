//! What the database and HTTP client spans under a call say that it did.

use serde_json::Value;

use super::http::{METHODS, Request, Response};
use super::sql::Connection;
use super::{Languages, Reader};
use crate::analysis::meaning::outcome::outcome;
use crate::analysis::meaning::view::CallView;
use crate::analysis::meaning::{Access, CallMeaning, Effect, System, ToolRule};

impl Languages {
    /// For a tool that is not known otherwise. `None` unless the spans say all that it did.
    pub(in crate::analysis::meaning) fn read_child_spans<'h>(
        &self,
        view: &CallView<'h>,
        index: usize,
        accesses: &mut Vec<Access<'h>>,
    ) -> Option<CallMeaning> {
        let reader = self.child_spans(view, index).filter(|reader| reader.meaning.is_understood())?;
        Some(reader.finish(accesses))
    }

    /// A tool that is named like a setter may add its amount in the database, or check a version there.
    pub(in crate::analysis::meaning) fn correct_guess(&self, view: &CallView, index: usize, accesses: &mut [Access]) {
        let is_guessed_replace =
            |access: &Access| access.rule.is_guess() && matches!(access.effect, Effect::Replace { .. });
        let Some(reader) = accesses.iter().any(is_guessed_replace).then(|| self.child_spans(view, index)).flatten()
        else {
            return;
        };
        let mut updates = reader
            .accesses
            .iter()
            .filter(|access| access.is_mutation() && !access.is_addition() && access.rule.atomic)
            .peekable();
        if updates.peek().is_some() && updates.all(|update| !update.is_replace() || update.version.is_some()) {
            for access in accesses.iter_mut().filter(|access| is_guessed_replace(access)) {
                access.effect = Effect::Patch(Box::default());
                access.rule = ToolRule { atomic: true, blind: Some(true), ..ToolRule::clone(&access.rule) }.into();
            }
        }
    }

    fn child_spans<'a, 'h>(&'a self, view: &'a CallView<'h>, index: usize) -> Option<Reader<'a, 'h>> {
        let statements = view.call.client_requests.as_deref()?;
        let mut reader = self.reader(view, index, outcome(view, &ToolRule::default()));
        for statement in statements {
            match statement.split_once(' ').filter(|(method, url)| METHODS.contains(method) && url.starts_with("http"))
            {
                Some((method, url)) => {
                    let mut request = Request::default();
                    request.set_method(method);
                    url.clone_into(&mut request.url);
                    reader.http(request, Response::default());
                }
                None => {
                    // A span has no parameters, but a named one is usually the tool's argument of that name.
                    let result = Some(view.result()).filter(|result| statements.len() == 1 && **result != Value::Null);
                    reader.sql(
                        statement,
                        &Connection { system: System::Shared, database: None, result, parameters: &view.args },
                    );
                }
            }
        }
        Some(reader)
    }
}
