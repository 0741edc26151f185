//! The little of a statement's tree that says what it touches.

use rust_decimal::Decimal;
use serde_json::Value;
use sqlparser::ast::{self, BinaryOperator, Expr, SetExpr, UnaryOperator};

use super::Transaction;
use crate::analysis::meaning::CanonicalValue;
use crate::analysis::meaning::words::Words;
use crate::analysis::trace::Name;

pub(in crate::analysis::meaning::languages) enum Statement {
    Select(Query),
    Insert {
        table: String,
        rows: Vec<Vec<(Name, Operand)>>,
        on_conflict: Option<OnConflict>,
    },
    Update(Target, Vec<(Name, Assigned)>),
    Delete(Target),
    Transaction(Transaction),
    /// It touches no row.
    Harmless,
    Unknown,
}

pub(in crate::analysis::meaning::languages) struct Query {
    pub(super) target: Target,
    /// `None` for `*`.
    pub(super) columns: Option<Vec<Name>>,
    pub(super) is_aggregate: bool,
}

/// The rows that a statement is about.
pub(in crate::analysis::meaning::languages) struct Target {
    pub(super) table: String,
    /// All of these hold of each, and perhaps more.
    pub(super) conditions: Vec<Condition>,
    /// They are those of whoever is connected.
    pub(super) is_own: bool,
    /// How many conditions it has, understood or not.
    pub(super) predicates: usize,
    pub(super) has_returning: bool,
}

/// The column is one of these values.
pub(super) struct Condition {
    pub(super) column: Name,
    pub(super) values: Vec<Operand>,
}

pub(in crate::analysis::meaning::languages) struct OnConflict {
    pub(super) columns: Vec<Name>,
    /// Empty if it does nothing.
    pub(super) assignments: Vec<(Name, Assigned)>,
}

#[derive(Clone)]
pub(in crate::analysis::meaning::languages) enum Assigned {
    Value(Operand),
    Delta(Operand),
    Appended(Operand),
    /// In an upsert: what would have been inserted in this column.
    Inserted(Name),
    /// The database works it out.
    Computed,
}

#[derive(Clone)]
pub(in crate::analysis::meaning::languages) enum Operand {
    Slot(usize),
    /// A flag or null.
    Constant(Value),
    Negated(Box<Self>),
    Sum(Box<[Self; 2]>),
    List(Vec<Self>),
    Unknown,
}

impl Operand {
    fn parse(expr: &Expr) -> Option<Self> {
        Some(match bare(expr) {
            Expr::Value(value) | Expr::TypedString(ast::TypedString { value, .. }) => match &value.value {
                ast::Value::Number(slot, _) | ast::Value::SingleQuotedString(slot) => Self::Slot(slot.parse().ok()?),
                ast::Value::Boolean(flag) => Self::Constant((*flag).into()),
                ast::Value::Null => Self::Constant(Value::Null),
                _ => Self::Unknown,
            },
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Self::parse(expr)?.negated_if(true),
            Expr::BinaryOp { left, op: op @ (BinaryOperator::Plus | BinaryOperator::Minus), right } => {
                Self::Sum(Box::new([Self::parse(left)?, Self::parse(right)?.negated_if(*op == BinaryOperator::Minus)]))
            }
            Expr::Array(array) => Self::List(array.elem.iter().map(Self::parse).collect::<Option<_>>()?),
            // A function of one literal, such as `json(?)`, puts it in another form.
            Expr::Function(ast::Function { args: ast::FunctionArguments::List(list), .. }) => {
                let [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(only))] = &list.args[..] else { return None };
                Self::parse(only)?
            }
            _ => return None,
        })
    }

    fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Self::Negated(Box::new(self)) } else { self }
    }

    pub(super) fn is_constant(&self) -> bool {
        matches!(self, Self::Constant(_))
    }

    pub(super) fn of(&self, slots: &[Option<Value>]) -> Option<Value> {
        let number = match self {
            Self::Slot(slot) => return slots.get(*slot)?.clone(),
            Self::Constant(value) => return Some(value.clone()),
            Self::List(members) => return members.iter().map(|member| member.of(slots)).collect(),
            Self::Unknown => return None,
            Self::Negated(inner) => -inner.number(slots)?,
            Self::Sum(terms) => terms[0].number(slots)?.checked_add(terms[1].number(slots)?)?,
        };
        Some(CanonicalValue::Number(number).to_json())
    }

    pub(super) fn number(&self, slots: &[Option<Value>]) -> Option<Decimal> {
        CanonicalValue::from(&self.of(slots)?).number()
    }
}

impl Statement {
    pub(super) fn of(statement: &ast::Statement) -> Self {
        use ast::Statement as Parsed;
        let plan = match statement {
            Parsed::Query(query) => select(query),
            Parsed::Insert(statement) => insert(statement),
            Parsed::Update(ast::Update { table, assignments, selection, returning, from: None, .. }) => {
                Target::of(&table.relation, selection.as_ref(), returning.is_some())
                    .zip(assigned(assignments))
                    .map(|(target, all)| Self::Update(target, all))
            }
            Parsed::Delete(ast::Delete { from, selection, returning, using: None, .. }) => {
                let (ast::FromTable::WithFromKeyword(tables) | ast::FromTable::WithoutKeyword(tables)) = from;
                tables
                    .first()
                    .and_then(|table| Target::of(&table.relation, selection.as_ref(), returning.is_some()))
                    .map(Self::Delete)
            }
            Parsed::StartTransaction { statements, .. } if statements.is_empty() => {
                Some(Self::Transaction(Transaction::Begin))
            }
            Parsed::Commit { .. } => Some(Self::Transaction(Transaction::Commit)),
            Parsed::Rollback { savepoint: None, .. } => Some(Self::Transaction(Transaction::Rollback)),
            Parsed::Rollback { .. } => Some(Self::Transaction(Transaction::RollbackToSavepoint)),
            Parsed::Set(_)
            | Parsed::Pragma { .. }
            | Parsed::Savepoint { .. }
            | Parsed::ExplainTable { .. }
            | Parsed::Explain { analyze: false, .. }
            | Parsed::ShowTables { .. }
            | Parsed::ShowColumns { .. }
            | Parsed::ShowVariable { .. } => Some(Self::Harmless),
            _ => None,
        };
        plan.unwrap_or(Self::Unknown)
    }
}

fn select(query: &ast::Query) -> Option<Statement> {
    let only_reads = |query: &ast::Query| matches!(*query.body, SetExpr::Select(_) | SetExpr::SetOperation { .. });
    if !only_reads(query) || !query.with.iter().flat_map(|with| &with.cte_tables).all(|table| only_reads(&table.query))
    {
        return None;
    }
    let SetExpr::Select(select) = &*query.body else { return Some(Statement::Harmless) };
    let expressions = select.projection.iter().map(|item| match item {
        ast::SelectItem::UnnamedExpr(expr) => Some((expr, None)),
        ast::SelectItem::ExprWithAlias { expr, alias } => Some((expr, Some(Name::from(alias.value.to_lowercase())))),
        _ => None,
    });
    let expressions: Option<Vec<_>> = expressions.collect();
    let Some(from) = select.from.first().filter(|_| select.into.is_none()) else {
        let [(Expr::Exists { subquery, .. } | Expr::Subquery(subquery), _)] = expressions?[..] else { return None };
        let Statement::Select(inner) = self::select(subquery)? else { return None };
        return Some(Statement::Select(Query { columns: Some(vec!["exists".into()]), is_aggregate: true, ..inner }));
    };
    // Of joined tables, it is about the one whose rows it asks for.
    let tables = std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation));
    let targets = tables.filter_map(|table| Target::of(table, select.selection.as_ref(), false));
    let Some(target) = targets.min_by_key(|target| target.conditions.is_empty()) else {
        return Some(Statement::Harmless);
    };
    let is_total = |(expr, _): &(&Expr, _)| {
        ["COUNT(", "SUM(", "MAX(", "MIN("].iter().any(|name| expr.to_string().to_uppercase().contains(name))
    };
    let name = |(expr, alias): &(&Expr, Option<Name>)| {
        alias.clone().or_else(|| column(expr)).unwrap_or_else(|| expr.to_string().to_lowercase().into())
    };
    let is_aggregate = expressions.iter().flatten().next().is_some_and(is_total);
    Some(Statement::Select(Query {
        target,
        columns: expressions.map(|all| all.iter().map(name).collect()),
        is_aggregate,
    }))
}

fn insert(insert: &ast::Insert) -> Option<Statement> {
    let ast::TableObject::TableName(table) = &insert.table else { return None };
    let SetExpr::Values(values) = &*insert.source.as_ref()?.body else { return None };
    let name = |place: usize| {
        insert.columns.get(place).and_then(last_name).unwrap_or_else(|| format!("column{}", place + 1).into())
    };
    let cell = |(place, expr)| (name(place), Operand::parse(expr).unwrap_or(Operand::Unknown));
    let rows = values.rows.iter().map(|row| row.content.iter().enumerate().map(cell).collect()).collect();

    let replaces_all =
        || (0..insert.columns.len()).map(|place| (name(place), Assigned::Inserted(name(place)))).collect();
    let (columns, assignments) = match (&insert.on, &insert.or) {
        (Some(ast::OnInsert::DuplicateKeyUpdate(assignments)), _) => (Vec::new(), Some(assigned(assignments)?)),
        (Some(ast::OnInsert::OnConflict(ast::OnConflict { conflict_target, action })), _) => {
            let columns = match conflict_target {
                Some(ast::ConflictTarget::Columns { columns, .. }) => {
                    columns.iter().map(|it| it.value.to_lowercase().into()).collect()
                }
                _ => Vec::new(),
            };
            match action {
                ast::OnConflictAction::DoUpdate(ast::DoUpdate { assignments, selection: None }) => {
                    (columns, Some(assigned(assignments)?))
                }
                // With a condition of its own, it is as safe as doing nothing.
                _ => (columns, Some(Vec::new())),
            }
        }
        (_, or) if insert.replace_into || *or == Some(ast::SqliteOnConflict::Replace) => {
            (Vec::new(), Some(replaces_all()))
        }
        (_, or) => (Vec::new(), (insert.ignore || *or == Some(ast::SqliteOnConflict::Ignore)).then(Vec::new)),
    };
    let on_conflict = assignments.map(|assignments| OnConflict { columns, assignments });
    Some(Statement::Insert { table: table_name(table)?, rows, on_conflict })
}

impl OnConflict {
    /// Its assignments for one row.
    pub(super) fn with_row(&self, row: &[(Name, Operand)], target: &Target) -> Vec<(Name, Assigned)> {
        let filled = |(name, assigned): &(Name, Assigned)| {
            let Assigned::Inserted(column) = assigned else { return (name.clone(), assigned.clone()) };
            (
                name.clone(),
                row.iter()
                    .find(|(own, _)| own == column)
                    .map_or(Assigned::Computed, |(_, value)| Assigned::Value(value.clone())),
            )
        };
        self.assignments
            .iter()
            .filter(|(name, _)| target.conditions.iter().all(|key| key.column != *name))
            .map(filled)
            .collect()
    }
}

impl Target {
    fn of(table: &ast::TableFactor, selection: Option<&Expr>, has_returning: bool) -> Option<Self> {
        let ast::TableFactor::Table { name, alias, .. } = table else { return None };
        let mut target =
            Self { table: table_name(name)?, conditions: Vec::new(), is_own: false, predicates: 0, has_returning };
        let qualifier =
            alias.as_ref().map(|alias| alias.name.value.to_lowercase().into()).or_else(|| last_name(name))?;
        let own_column = |expr: &Expr| match bare(expr) {
            Expr::CompoundIdentifier(parts)
                if !parts.iter().any(|part| part.value.eq_ignore_ascii_case(&qualifier)) =>
            {
                None
            }
            _ => column(expr),
        };
        let constant = |value: Value| Some(vec![Operand::Constant(value)]);
        let mut pending = Vec::from_iter(selection);
        while let Some(expr) = pending.pop() {
            let (column, values) = match bare(expr) {
                Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                    pending.extend([&**right, &**left]);
                    continue;
                }
                Expr::BinaryOp { left, op: BinaryOperator::Eq, right } | Expr::IsNotDistinctFrom(left, right) => {
                    let (column, value) = if Operand::parse(left).is_some() { (right, left) } else { (left, right) };
                    target.is_own |= Words("current_user session_user current_user() user() auth.uid()")
                        .has(&value.to_string().to_lowercase());
                    (&**column, Operand::parse(value).map(|value| vec![value]))
                }
                Expr::In { expr, target: ast::InTarget::List(list), negated: false, .. } => {
                    (&**expr, list.iter().map(Operand::parse).collect())
                }
                Expr::IsNull(column) => (&**column, constant(Value::Null)),
                Expr::IsFalse(column) | Expr::UnaryOp { op: UnaryOperator::Not, expr: column } => {
                    (&**column, constant(false.into()))
                }
                Expr::IsTrue(column) => (&**column, constant(true.into())),
                column => (column, constant(true.into())),
            };
            target.predicates += 1;
            target
                .conditions
                .extend(own_column(column).zip(values).map(|(column, values)| Condition { column, values }));
        }
        Some(target)
    }
}

fn assigned(assignments: &[ast::Assignment]) -> Option<Vec<(Name, Assigned)>> {
    let one = |ast::Assignment { target, value }: &ast::Assignment| {
        let ast::AssignmentTarget::ColumnName(name) = target else { return None };
        let name = last_name(name)?;
        let is_itself = |expr: &Expr| column(expr).as_ref() == Some(&name);
        let assigned = match bare(value) {
            value if Operand::parse(value).is_some() => Operand::parse(value).map(Assigned::Value),
            Expr::BinaryOp { left, op: op @ (BinaryOperator::Plus | BinaryOperator::Minus), right }
                if is_itself(left) =>
            {
                Some(Assigned::Delta(
                    Operand::parse(right).unwrap_or(Operand::Unknown).negated_if(*op == BinaryOperator::Minus),
                ))
            }
            Expr::BinaryOp { op: BinaryOperator::StringConcat, right, .. } => {
                Operand::parse(right).map(Assigned::Appended)
            }
            Expr::CompoundIdentifier(parts) if parts[0].value.eq_ignore_ascii_case("excluded") => {
                column(value).map(Assigned::Inserted)
            }
            Expr::Function(function) if last_name(&function.name).is_some_and(|name| name == "values") => {
                Some(Assigned::Inserted(name.clone()))
            }
            _ => None,
        };
        Some((name, assigned.unwrap_or(Assigned::Computed)))
    };
    assignments.iter().map(one).collect()
}

/// Without brackets and casts.
fn bare(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) | Expr::Cast { expr: inner, .. } = expr {
        expr = inner;
    }
    expr
}

fn column(expr: &Expr) -> Option<Name> {
    match bare(expr) {
        Expr::Identifier(name) => Some(name.value.to_lowercase().into()),
        Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.to_lowercase().into()),
        _ => None,
    }
}

fn last_name(name: &ast::ObjectName) -> Option<Name> {
    Some(name.0.last()?.as_ident()?.value.to_lowercase().into())
}

/// With its schema, unless that is a default one.
fn table_name(name: &ast::ObjectName) -> Option<String> {
    let parts = name.0.iter().map(|part| Some(part.as_ident()?.value.to_lowercase())).collect::<Option<Vec<_>>>()?;
    let (table, schemas) = parts.split_last()?;
    Some(
        Vec::from_iter(schemas.iter().filter(|schema| !Words("public dbo main").has(schema)).chain([table]).cloned())
            .join("."),
    )
}
