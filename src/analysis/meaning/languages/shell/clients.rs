//! Programs that pass a request on: `curl`, and the clients of databases.

use serde_json::Value;

use super::{Shell, operands, option_values};
use crate::analysis::meaning::System;
use crate::analysis::meaning::languages::http::{Request, Response};
use crate::analysis::meaning::languages::sql::Connection;
use crate::analysis::meaning::manifest::template::resolve;
use crate::analysis::meaning::words::Words;

const BODY_OPTIONS: Words = Words("-d --data --data-raw --data-binary --data-urlencode --json");

impl Shell<'_, '_, '_> {
    /// Returns whether `name` is such a program.
    pub(super) fn client(&mut self, name: &str, args: &[&str], input: Option<&str>, printed: Option<&str>) -> bool {
        match name {
            "curl" => self.curl(args, input, printed),
            "redis-cli" => {
                let command = args
                    .iter()
                    .position(|arg| operands(args, Words("-h -p -a -n -u --user --pass")).first() == Some(arg));
                self.reader.redis(&args[command.unwrap_or(args.len())..], printed);
            }
            "sqlite3" => {
                let operands = operands(args, Words("-cmd -separator -init -nullvalue"));
                let Some((file, statements)) = operands.split_first() else { return false };
                self.sql(statements, input, Some(resolve(self.folder.as_deref(), file)), printed);
            }
            "psql" | "mysql" | "mariadb" => {
                let is_command = |flag: &str| {
                    !flag.starts_with("--")
                        && flag.starts_with('-')
                        && flag.ends_with(if name == "psql" { 'c' } else { 'e' })
                };
                let short = args.windows(2).filter(|pair| is_command(pair[0])).map(|pair| pair[1]);
                self.sql(
                    &Vec::from_iter(short.chain(option_values(args, Words("--command --execute")))),
                    input,
                    None,
                    printed,
                );
            }
            _ => return false,
        }
        true
    }

    /// `file` is the database, if it is one on this host.
    fn sql(&mut self, statements: &[&str], input: Option<&str>, file: Option<String>, printed: Option<&str>) {
        let text = Vec::from_iter(statements.iter().copied().chain(input)).join(";\n");
        if text.is_empty() || text.contains('$') {
            return self.cannot_follow();
        }
        let (system, result) = (if file.is_some() { System::Host } else { System::Shared }, printed.map(Value::from));
        let connection =
            Connection { system, database: file.map(Into::into), result: result.as_ref(), parameters: &Value::Null };
        self.reader.sql(&text, &connection);
    }

    fn curl(&mut self, args: &[&str], input: Option<&str>, printed: Option<&str>) {
        let is_url = |arg: &&&str| {
            arg.contains("://") && !arg.contains([' ', '{'])
                || arg.starts_with('$') && arg.contains('/')
                || arg.starts_with("localhost")
        };
        let Some(url) = args.iter().find(is_url) else { return self.cannot_follow() };
        let body = Vec::from_iter(option_values(args, BODY_OPTIONS)).join("&");
        let joined = args.iter().filter_map(|arg| arg.strip_prefix("-X").filter(|method| !method.is_empty()));
        let clustered = args
            .windows(2)
            .filter(|pair| pair[0] == "--request" || pair[0].starts_with('-') && pair[0].ends_with('X'))
            .map(|pair| pair[1]);

        let mut request = Request::default();
        request.set_method(joined.chain(clustered).next().unwrap_or(if body.is_empty() || args.contains(&"-G") {
            "GET"
        } else {
            "POST"
        }));
        (*url).clone_into(&mut request.url);
        option_values(args, Words("-H --header")).for_each(|header| request.add_headers(&header.into()));
        match (body.strip_prefix('@'), input) {
            (Some("-"), Some(input)) => request.set_body(&input.into()),
            (Some(_), _) => self.cannot_follow(),
            (None, _) if body.is_empty() => {}
            (None, _) => request.set_body(&body.into()),
        }
        let mut saved = option_values(args, Words("-o --output")).peekable();
        let response = printed
            .filter(|_| saved.peek().is_none_or(|file| file.starts_with("/dev/")))
            .map(|text| Response::of(&text.into()));
        self.reader.http(request, response.unwrap_or_default());
        saved.filter(|file| !file.starts_with("/dev/")).for_each(|file| self.write(file, None, false));
    }
}
