//! sqlx's PostgreSQL driver, less the start-up parameter `extra_float_digits`, which PgBouncer refuses by default.
//!
//! `PgConnectOptions` can leave it out, but `Any` takes its options from a URL, which cannot. The only other way in
//! is a driver of our own, so this wraps the connection and forwards everything. It can go once a URL can say so.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Once;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use log::LevelFilter;
use sqlx::any::{AnyArguments, AnyConnectOptions, AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgConnectOptions, PgQueryResult, PgTypeInfo};
use sqlx::{
    Any, ConnectOptions, Connection, Database, Describe, Either, Error, PgConnection, Result, SqlStr, Transaction,
};
use sqlx_core::any::AnyConnectionBackend;
use sqlx_core::any::driver::AnyDriver;
use sqlx_core::transaction::TransactionManager;
use url::Url;

/// Has `Any` use this driver for PostgreSQL, and sqlx's own for SQLite.
pub(super) fn install() {
    static DRIVERS: [AnyDriver; 2] =
        [AnyDriver::without_migrate::<Driver>(), AnyDriver::without_migrate::<sqlx::Sqlite>()];
    static INSTALL: Once = Once::new();
    // A program that embeds racemark may have installed drivers already, and those then serve.
    INSTALL.call_once(|| _ = sqlx::any::install_drivers(&DRIVERS));
}

#[derive(Clone, Debug)]
struct Options(PgConnectOptions);

impl TryFrom<&AnyConnectOptions> for Options {
    type Error = Error;

    fn try_from(options: &AnyConnectOptions) -> Result<Self> {
        options.try_into().map(Self)
    }
}

impl FromStr for Options {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        url.parse().map(Self)
    }
}

impl ConnectOptions for Options {
    type Connection = Wrapper;

    async fn connect(&self) -> Result<Wrapper> {
        // No column holds a float.
        self.0.clone().extra_float_digits(None).connect().await.map(Wrapper)
    }
    fn from_url(url: &Url) -> Result<Self> {
        PgConnectOptions::from_url(url).map(Self)
    }
    fn log_statements(self, level: LevelFilter) -> Self {
        Self(self.0.log_statements(level))
    }
    fn log_slow_statements(self, level: LevelFilter, duration: Duration) -> Self {
        Self(self.0.log_slow_statements(level, duration))
    }
}

#[derive(Debug)]
struct Wrapper(PgConnection);

/// Implements each method of `$trait` by calling the wrapped connection's.
macro_rules! forward {
    ($trait:ident: $(fn $name:ident(&mut self $(, $argument:ident: $type:ty)*) $(-> $output:ty)?;)*) => {
        $(fn $name(&mut self $(, $argument: $type)*) $(-> $output)? {
            $trait::$name(&mut self.0 $(, $argument)*)
        })*
    };
}

impl AnyConnectionBackend for Wrapper {
    forward! { AnyConnectionBackend:
        fn ping(&mut self) -> BoxFuture<'_, Result<()>>;
        fn begin(&mut self, statement: Option<SqlStr>) -> BoxFuture<'_, Result<()>>;
        fn commit(&mut self) -> BoxFuture<'_, Result<()>>;
        fn rollback(&mut self) -> BoxFuture<'_, Result<()>>;
        fn start_rollback(&mut self);
        fn shrink_buffers(&mut self);
        fn flush(&mut self) -> BoxFuture<'_, Result<()>>;
        fn as_migrate(&mut self) -> Result<&mut (dyn sqlx::migrate::Migrate + Send + 'static)>;
        fn describe(&mut self, sql: SqlStr) -> BoxFuture<'_, Result<Describe<Any>>>;
        fn fetch_many(&mut self, sql: SqlStr, persistent: bool, arguments: Option<AnyArguments>)
            -> BoxStream<'_, Result<Either<AnyQueryResult, AnyRow>>>;
        fn fetch_optional(&mut self, sql: SqlStr, persistent: bool, arguments: Option<AnyArguments>)
            -> BoxFuture<'_, Result<Option<AnyRow>>>;
    }
    fn name(&self) -> &str {
        Driver::NAME
    }
    fn close(self: Box<Self>) -> BoxFuture<'static, Result<()>> {
        Box::pin(Connection::close(self.0))
    }
    fn close_hard(self: Box<Self>) -> BoxFuture<'static, Result<()>> {
        Box::pin(Connection::close_hard(self.0))
    }
    fn get_transaction_depth(&self) -> usize {
        self.0.get_transaction_depth()
    }
    fn should_flush(&self) -> bool {
        Connection::should_flush(&self.0)
    }
    fn prepare_with<'c, 'q: 'c>(
        &'c mut self,
        sql: SqlStr,
        types: &[AnyTypeInfo],
    ) -> BoxFuture<'c, Result<AnyStatement>> {
        self.0.prepare_with(sql, types)
    }
}

// `Any` calls nothing below. It is here because a driver has to be a whole `Database`.

#[derive(Debug, Default)]
struct Driver;

/// Rows and their like, of which this driver has none: `Any` has its own.
#[derive(Clone, Debug)]
enum Never {}

impl Database for Driver {
    type Connection = Wrapper;
    type TransactionManager = Self;
    type Arguments = Self;
    type ArgumentBuffer = ();
    type QueryResult = PgQueryResult;
    type TypeInfo = PgTypeInfo;
    type Row = Never;
    type Column = Never;
    type Value = Never;
    type ValueRef<'r> = Never;
    type Statement = Never;

    const NAME: &'static str = sqlx::Postgres::NAME;
    const URL_SCHEMES: &'static [&'static str] = sqlx::Postgres::URL_SCHEMES;
}

#[rustfmt::skip]
impl Connection for Wrapper {
    type Database = Driver;
    type Options = Options;

    forward! { Connection:
        fn ping(&mut self) -> impl Future<Output = Result<()>> + Send + '_;
        fn flush(&mut self) -> impl Future<Output = Result<()>> + Send + '_;
        fn shrink_buffers(&mut self);
    }
    fn begin(&mut self) -> impl Future<Output = Result<Transaction<'_, Driver>>> + Send + '_ { Transaction::begin(self, None) }
    async fn close(self) -> Result<()> { Connection::close(self.0).await }
    async fn close_hard(self) -> Result<()> { Connection::close_hard(self.0).await }
    fn should_flush(&self) -> bool { Connection::should_flush(&self.0) }
}

#[rustfmt::skip]
impl TransactionManager for Driver {
    type Database = Self;
    async fn begin(it: &mut Wrapper, sql: Option<SqlStr>) -> Result<()> { AnyConnectionBackend::begin(it, sql).await }
    async fn commit(it: &mut Wrapper) -> Result<()> { it.commit().await }
    async fn rollback(it: &mut Wrapper) -> Result<()> { it.rollback().await }
    fn start_rollback(it: &mut Wrapper) { it.start_rollback() }
    fn get_transaction_depth(it: &Wrapper) -> usize { it.get_transaction_depth() }
}

#[rustfmt::skip]
impl sqlx::Arguments for Driver {
    type Database = Self;
    fn reserve(&mut self, _: usize, _: usize) {}
    fn add<'t, T: sqlx::Encode<'t, Self>>(&mut self, _: T) -> Result<(), BoxDynError> { Err("bind it through `Any`".into()) }
    fn len(&self) -> usize { 0 }
}
sqlx_core::impl_into_arguments_for_arguments!(Driver);

#[rustfmt::skip]
impl sqlx::Row for Never {
    type Database = Driver;
    fn columns(&self) -> &[Self] { match *self {} }
    fn try_get_raw<I>(&self, _: I) -> Result<Self> { match *self {} }
}

#[rustfmt::skip]
impl sqlx::Column for Never {
    type Database = Driver;
    fn ordinal(&self) -> usize { match *self {} }
    fn name(&self) -> &str { match *self {} }
    fn type_info(&self) -> &PgTypeInfo { match *self {} }
}

#[rustfmt::skip]
impl sqlx::Value for Never {
    type Database = Driver;
    fn as_ref(&self) -> Self { match *self {} }
    fn type_info(&self) -> Cow<'_, PgTypeInfo> { match *self {} }
    fn is_null(&self) -> bool { match *self {} }
}

#[rustfmt::skip]
impl sqlx::ValueRef<'_> for Never {
    type Database = Driver;
    fn to_owned(&self) -> Self { match *self {} }
    fn type_info(&self) -> Cow<'_, PgTypeInfo> { match *self {} }
    fn is_null(&self) -> bool { match *self {} }
}

#[rustfmt::skip]
impl sqlx::Statement for Never {
    type Database = Driver;
    fn into_sql(self) -> SqlStr { match self {} }
    fn sql(&self) -> &SqlStr { match *self {} }
    fn parameters(&self) -> Option<Either<&[PgTypeInfo], usize>> { match *self {} }
    fn columns(&self) -> &[Self] { match *self {} }
    sqlx_core::impl_statement_query!(Driver);
}
