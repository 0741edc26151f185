//! What SQL statements do, and to which rows.

mod plan;
mod rows;
mod shape;
mod transaction;

use std::sync::Arc;

use serde_json::{Map, Value};

use self::plan::{Assigned, Condition, Query, Statement, Target};
use self::shape::Parameters;
pub(in crate::analysis::meaning) use self::transaction::{Transaction, end_transactions};
use super::{Cache, Reader, request};
use crate::analysis::meaning::guess::is_version;
use crate::analysis::meaning::identity::is_bookkeeping;
use crate::analysis::meaning::outcome::outcome_of_text;
use crate::analysis::meaning::record::is_scalar;
use crate::analysis::meaning::words::{Words, singular, squashed, stems};
use crate::analysis::meaning::{
    Access, Assurance, CanonicalValue, Effect, Failure, Fields, Op, Outcome, Patch, System, ToolRule, guess,
};
use crate::analysis::trace::Name;

/// By the shape of their text. `None` if that does not parse.
pub(super) type Plans = Cache<Option<Arc<[Statement]>>>;

/// Where some SQL ran, and what came back.
pub(super) struct Connection<'a> {
    pub(super) system: System,
    pub(super) database: Option<Name>,
    /// `None` if the output is not only this SQL's.
    pub(super) result: Option<&'a Value>,
    pub(super) parameters: &'a Value,
}

/// One statement's surroundings.
#[derive(Clone, Copy)]
struct Run<'a> {
    connection: &'a Connection<'a>,
    /// What the statement's slots hold.
    values: &'a [Option<Value>],
}

impl<'h> Reader<'_, 'h> {
    pub(super) fn sql_argument(&mut self, statements: &Value) {
        let args = &*self.view.args;
        let is_database =
            |(name, _): &(&String, &Value)| Words("database db connection dsn project").has_any(&stems(name));
        let database = args.as_object().into_iter().flatten().filter(is_database).filter(|(_, it)| *it != statements);
        let database = database.filter_map(|(_, value)| value.as_str());
        let server = self.view.call.tool.rsplit_once("__").map(|(server, _)| server);
        let database = Vec::from_iter(server.into_iter().chain(database)).join("/");
        // The parameters are the one argument that is a list or an object, whatever it is called.
        let is_parameters = |value: &&Value| (value.is_array() || value.is_object()) && *value != statements;
        let parameters = args.as_object().into_iter().flat_map(Map::values).find(is_parameters).unwrap_or(args);
        let texts = statements
            .as_array()
            .map_or(std::slice::from_ref(statements), Vec::as_slice)
            .iter()
            .filter_map(Value::as_str);
        let connection = Connection {
            system: System::Shared,
            database: (!database.is_empty()).then(|| database.into()),
            result: Some(self.view.result()),
            parameters,
        };
        self.sql(&Vec::from_iter(texts).join(";\n"), &connection);
    }

    pub(super) fn sql(&mut self, text: &str, connection: &Connection) {
        let Some((statements, values)) =
            shape::parse(text, Parameters::new(connection.parameters), &self.languages.plans)
        else {
            return self.meaning.unchecked = true;
        };
        let (run, mut undone_from) = (Run { connection, values: &values }, self.accesses.len());
        let selects = statements.iter().filter(|statement| matches!(statement, Statement::Select(_))).count();
        for statement in statements.iter() {
            match statement {
                Statement::Select(query) => self.select(query, run, connection.result.filter(|_| selects == 1)),
                Statement::Insert { table, rows, on_conflict } => {
                    rows.iter().for_each(|row| self.insert(table, row, on_conflict.as_ref(), run));
                }
                Statement::Update(target, assignments) => self.change(target, Some(assignments), run),
                Statement::Delete(target) => self.change(target, None, run),
                Statement::Transaction(step) => {
                    // PostgreSQL answers so to the commit of a transaction that has failed.
                    let is_refused = connection.result.is_some_and(|result| result == "ROLLBACK");
                    let step = if *step == Transaction::Commit && is_refused { Transaction::Rollback } else { *step };
                    self.accesses[undone_from..].iter_mut().for_each(|access| step.apply(access));
                    (undone_from, self.meaning.transaction) = (self.accesses.len(), Some(step));
                }
                Statement::Harmless => {}
                Statement::Unknown => self.meaning.unchecked = true,
            }
        }
    }

    fn select(&mut self, query: &Query, run: Run, result: Option<&Value>) {
        let Query { target, columns, is_aggregate } = query;
        let rows =
            result.filter(|_| self.outcome == Outcome::Ok).and_then(|result| rows::rows(result, columns.as_deref()));
        let keys = key_columns(target, &[]);
        let named = key_values(&keys, run);
        for key in named.iter().map(Vec::as_slice).chain(named.is_empty().then_some(&[][..])) {
            let is_of_key = |row: &&Value| {
                named.len() < 2
                    || key.iter().all(|(name, key)| row.get(name).is_some_and(|own| is_scalar(own, &key.to_string())))
            };
            let own: Option<Vec<Value>> = rows.as_ref().map(|rows| rows.iter().filter(is_of_key).cloned().collect());
            let is_row = !key.is_empty() && !is_aggregate && own.as_ref().is_none_or(|rows| rows.len() <= 1);
            let effect =
                if is_row { Effect::Read { partial: false } } else { Effect::List { partial: key.is_empty() } };
            let access = self.push_row(("SELECT", Op::Read), target, key, effect, run);
            access.request = request(&conditions(target, key, &[], run));
            access.value = own.and_then(|rows| match rows.first() {
                None => Some(CanonicalValue::Null),
                Some(row) if *is_aggregate => rows::total(row),
                Some(_) => Some(CanonicalValue::from(&Value::from(rows))),
            });
            access.fields = columns.clone().filter(|_| is_row).map_or_else(Fields::default, |mut names| {
                names.sort_unstable();
                Fields::Several(Arc::new(names))
            });
        }
    }

    fn insert(&mut self, table: &str, row: &[(Name, plan::Operand)], on_conflict: Option<&plan::OnConflict>, run: Run) {
        let is_key = |name: &str| is_primary(table, name) || guess::is_identifier(name);
        let first_key = row.iter().filter(|(name, _)| is_key(name)).min_by_key(|(name, _)| !is_primary(table, name));
        let first_key = first_key.or(row.first().filter(|_| on_conflict.is_some()));
        let is_target = |name: &Name| match on_conflict.filter(|it| !it.columns.is_empty()) {
            Some(on_conflict) => on_conflict.columns.contains(name),
            None => first_key.is_some_and(|(key, _)| key == name),
        };
        let keys = row.iter().filter(|(name, _)| is_target(name));
        let conditions = keys.map(|(column, value)| Condition { column: column.clone(), values: vec![value.clone()] });
        let target = Target {
            table: table.to_owned(),
            conditions: conditions.collect(),
            is_own: false,
            predicates: 0,
            has_returning: false,
        };
        if let Some(on_conflict) = on_conflict.filter(|it| !it.assignments.is_empty()) {
            return self.change(&target, Some(&on_conflict.with_row(row, &target)), run);
        }
        let key = key_values(&key_columns(&target, &[]), run).pop().unwrap_or_default();
        let appends = !key.iter().any(|(name, _)| is_primary(table, name));
        let record: Map<String, Value> =
            row.iter().filter_map(|(name, value)| Some((name.to_string(), value.of(run.values)?))).collect();
        let access = self.push_row(("INSERT", Op::Create), &target, &key, Effect::Create { appends }, run);
        access.request = request(&record);
        if on_conflict.is_some() {
            // The store takes it once, and says nothing of the second time but that no row changed.
            access.idempotency_key = Some(Box::new((&Value::Object(record)).into()));
            access.version.clone_from(&access.idempotency_key);
        }
        if changed_nothing(access, &target, run) {
            access.outcome = Outcome::Failed(Failure::AlreadyExists);
        }
    }

    /// An update, or with no assignments a delete.
    fn change(&mut self, target: &Target, assignments: Option<&[(Name, Assigned)]>, run: Run) {
        let assigned: Vec<&Name> = assignments.into_iter().flatten().map(|(name, _)| name).collect();
        let keys = key_columns(target, &assigned);
        let is_guard = |it: &&Condition| {
            assigned.contains(&&it.column)
                || is_version(&it.column)
                || is_bookkeeping(&it.column)
                || assignments.is_none()
        };
        let guards =
            target.conditions.iter().filter(|it| !keys.iter().any(|key| key.column == it.column)).filter(is_guard);
        let guard = guards
            .filter_map(|guard| Some((&guard.column, guard.values.first()?.of(run.values).unwrap_or_default())))
            .next();
        // A condition on one column of several says nothing of what became of the others.
        let is_partial = |column: &Name| {
            let is_meant = |name: &Name| !is_version(name) && !is_bookkeeping(name);
            is_meant(column) && assigned.iter().any(|name| *name != column && is_meant(name))
        };
        let (guards_part, guard) = (guard.as_ref().is_some_and(|(column, _)| is_partial(column)), guard.map(|it| it.1));
        let is_conditional = target.predicates > keys.len();
        let named = key_values(&keys, run);
        self.meaning.untied |= named.is_empty();
        for key in &named {
            let (effect, fields, value) =
                assignments.map_or((Effect::Delete, Fields::default(), None), |it| effect(it, run));
            let operation = if assignments.is_some() { ("UPDATE", Op::Update) } else { ("DELETE", Op::Delete) };
            let access = self.push_row(operation, target, key, effect, run);
            (access.fields, access.value) = (fields, value);
            access.version = guard.as_ref().map(|guard| Box::new(guard.into()));
            access.request = request(&conditions(target, key, assignments.unwrap_or_default(), run));
            let result = run.connection.result.filter(|_| access.is_ok()).unwrap_or(&Value::Null);
            if rows::changed_some(result, target.has_returning) {
                access.assurance = Assurance::Stated;
                access.version.take_if(|_| guards_part);
            } else if !is_conditional && rows::may_count_returned_rows(result) {
                access.assurance = Assurance::Doubtful;
            } else if changed_nothing(access, target, run) {
                // A claim that finds its row taken has done its job. A count that has moved on must be written again.
                let must_be_redone = access.is_replace() && guard.as_ref().is_some_and(Value::is_number);
                access.outcome = if must_be_redone {
                    Outcome::Refused
                } else {
                    Outcome::Failed(if guard.is_some() { Failure::Other } else { Failure::NotFound })
                };
            } else if let Some(outcome) = result.as_str().filter(|_| !target.has_returning).and_then(outcome_of_text) {
                access.outcome = outcome;
            } else if is_conditional {
                access.assurance = Assurance::Doubtful;
            }
        }
    }

    /// Named `orders/7` by its primary key, and else like `stock/sku=A/site=B`.
    fn push_row(
        &mut self,
        (verb, op): (&str, Op),
        target: &Target,
        key: &[(&str, CanonicalValue)],
        effect: Effect,
        run: Run,
    ) -> &mut Access<'h> {
        let Target { table, is_own, .. } = target;
        let label = |name: &str| if is_primary(table, name) { "/".to_owned() } else { format!("/{name}=") };
        let pattern = key.iter().fold(table.clone(), |pattern, (name, _)| format!("{pattern}{}*", label(name)));
        let mut resource = self.languages.resource(run.connection.system, &pattern);
        resource.name.push_str(table);
        for (name, value) in key {
            resource.name.push_str(&label(name));
            resource.push_key(&value.to_string());
        }
        resource.scope = if *is_own { Some(self.view.call.session.clone()) } else { run.connection.database.clone() };
        let rule = self.languages.operation(
            &format!("{verb} {table}"),
            "SQL",
            ToolRule { op: Some(op), atomic: true, ..ToolRule::default() },
        );
        self.push(&rule, resource, effect)
    }
}

fn is_primary(table: &str, column: &str) -> bool {
    let column = squashed(column);
    column.strip_suffix("id").is_some_and(|owner| {
        owner.is_empty() || owner == squashed(&singular(table.rsplit('.').next().unwrap_or(table)))
    })
}

/// The conditions that say which row is meant, as against what state it must be in.
fn key_columns<'t>(target: &'t Target, assigned: &[&Name]) -> Vec<&'t Condition> {
    let names_a_row = |it: &&Condition| {
        !it.values.is_empty()
            && !it.values.iter().any(plan::Operand::is_constant)
            && !assigned.contains(&&it.column)
            && !is_version(&it.column)
            && !is_bookkeeping(&it.column)
    };
    let mut keys: Vec<&Condition> = target.conditions.iter().filter(names_a_row).collect();
    if let Some(primary) = keys.iter().find(|it| is_primary(&target.table, &it.column)) {
        return vec![primary];
    }
    if keys.iter().any(|it| guess::is_identifier(&it.column)) {
        keys.retain(|it| !Words("status state").has(&it.column));
    }
    keys.sort_by_key(|it| &it.column);
    keys
}

/// The key of each row that is named. None is, if a value is not known.
fn key_values<'t>(keys: &[&'t Condition], run: Run) -> Vec<Vec<(&'t str, CanonicalValue)>> {
    let mut rows = vec![Vec::new(); usize::from(!keys.is_empty())];
    for Condition { column, values } in keys {
        let values: Option<Vec<_>> =
            values.iter().map(|value| Some(CanonicalValue::from(&value.of(run.values)?))).collect();
        let values = values.filter(|values| values.len() == 1 || rows.len() == 1).unwrap_or_default();
        let extended = |row: &Vec<_>| {
            Vec::from_iter(values.iter().map(|value| [row.as_slice(), &[(column.as_str(), value.clone())]].concat()))
        };
        rows = rows.iter().flat_map(extended).collect();
    }
    rows
}

/// What a statement asks of a row, and then what it gives it.
fn conditions(
    target: &Target,
    key: &[(&str, CanonicalValue)],
    assignments: &[(Name, Assigned)],
    run: Run,
) -> Map<String, Value> {
    let asked =
        target.conditions.iter().filter_map(|it| Some((it.column.to_string(), it.values.first()?.of(run.values)?)));
    let key = key.iter().map(|(name, value)| ((*name).to_owned(), value.to_json()));
    let given = assignments.iter().filter_map(|(name, assigned)| match assigned {
        Assigned::Value(value) | Assigned::Delta(value) | Assigned::Appended(value) => {
            Some((name.to_string(), value.of(run.values)?))
        }
        Assigned::Computed | Assigned::Inserted(_) => None,
    });
    asked.chain(key).chain(given).collect()
}

fn effect(assignments: &[(Name, Assigned)], run: Run) -> (Effect, Fields, Option<CanonicalValue>) {
    let mut meant: Vec<_> = assignments.iter().filter(|(name, _)| !is_version(name) && !is_bookkeeping(name)).collect();
    if meant.is_empty() {
        meant.extend(assignments);
    }
    let chosen = meant.iter().filter_map(|(name, assigned)| {
        if let Assigned::Value(value) = assigned { Some((name, value.of(run.values))) } else { None }
    });
    let names = Fields::named(meant.iter().map(|(name, _)| name.clone()));
    let patch = |new| Effect::Patch(Box::new(Patch { new, ..Patch::default() }));
    match (chosen.clone().next(), &meant[..]) {
        (Some(_), _) => {
            let record =
                chosen.clone().map(|(name, value)| Some((name.to_string(), value?))).collect::<Option<Map<_, _>>>();
            let (fields, value) =
                record.map_or_else(|| (Fields::named(chosen.map(|(name, _)| name.clone())), None), Fields::of_record);
            (Effect::Replace { overwrote: false }, fields, value)
        }
        (None, [(_, Assigned::Delta(amount))]) => (Effect::Delta(amount.number(run.values)), names, None),
        (None, [(_, Assigned::Appended(text))]) => {
            (patch(Vec::from_iter(text.of(run.values).and_then(|text| text.as_str().map(str::to_owned)))), names, None)
        }
        (None, _) => (patch(Vec::new()), names, None),
    }
}

fn changed_nothing(access: &Access, target: &Target, run: Run) -> bool {
    access.is_ok() && run.connection.result.is_some_and(|result| rows::changed_none(result, target.has_returning))
}
