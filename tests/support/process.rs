//! Running the binary.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::eventually;

pub fn racemark(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_racemark"));
    command.env_clear().args(args).stdin(Stdio::null());
    command
}

/// `racemark serve`, which is killed when this is dropped.
pub struct Server {
    pub process: Child,
    pub url: String,
}

impl Server {
    /// Its log goes to the file `log`, beside `config`.
    pub async fn with_config(config: &Path, variables: &[(&str, &str)]) -> Self {
        let log = config.with_file_name("log");
        // Other replicas keep writing to the old one.
        fs::remove_file(&log).ok();
        let mut command = racemark(&["serve", "--config"]);
        command.arg(config).envs(variables.iter().copied()).stderr(File::create(&log).unwrap());
        let mut server = Self { process: command.spawn().unwrap(), url: String::new() };
        server.url = eventually(async || {
            let log = fs::read_to_string(&log).unwrap();
            Some(log.split_once("listening on ")?.1.split_once([' ', '"'])?.0.to_owned())
        })
        .await;
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}
