//! The configuration of somebody who has written none: a private folder, which `serve` fills the first time.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::NamedTempFile;

use crate::service::config::Config;
use crate::service::store::random_key;
use crate::service::web::Service;

/// What `init` writes.
pub(super) const WRITTEN: &str = "racemark.toml";
const FOLDER: &str = "racemark-data";
const USUAL_ADDRESS: &str = "http://127.0.0.1:8080/";

/// The configuration that a command reads when it is given none.
pub(super) fn usual_config() -> PathBuf {
    let generated = Path::new(FOLDER).join(WRITTEN);
    if !Path::new(WRITTEN).exists() && generated.exists() { generated } else { WRITTEN.into() }
}

/// The generated configuration, which is written now unless it has been.
pub(super) fn generated_config() -> anyhow::Result<PathBuf> {
    let path = Path::new(FOLDER).join(WRITTEN);
    if !path.exists() {
        generate(&path)
            .with_context(|| format!("{} cannot be written; run it elsewhere, or give --config", path.display()))?;
    }
    Ok(path)
}

fn generate(path: &Path) -> io::Result<()> {
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(true).create(FOLDER)?;
    // It may well be inside somebody's repository.
    fs::write(Path::new(FOLDER).join(".gitignore"), "*\n")?;

    let mut file = NamedTempFile::new_in(FOLDER)?;
    write!(file, include_str!("local.toml"), address = USUAL_ADDRESS, people = random_key(), agents = random_key())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    Ok(())
}

/// Has links lead to the address that is really listened on, unless the user has chosen another.
pub(super) fn follow(address: SocketAddr, config: &mut Config) {
    if config.public_url.as_ref().and_then(|url| url.join(&[])).is_none_or(|url| url.as_str() == USUAL_ADDRESS) {
        config.public_url = format!("http://{address}").parse().ok();
    }
}

/// What to tell somebody who has just written `path`, if `serve` will now read that in place of the generated one.
pub(super) fn replaced_by(path: &Path) -> Option<String> {
    (path == Path::new(WRITTEN) && Path::new(FOLDER).exists()).then(|| {
        format!("`serve` now reads it, and not {FOLDER}/{WRITTEN}, so it has another database and other tokens. To keep those, copy what you need into that file, and delete this one.")
    })
}

/// The variables that make an agent export to this service.
pub(super) fn agent_variables(config: &Config) -> Option<String> {
    let token = config.access.as_ref()?.credentials().find(|credential| credential.only_ingests())?.secret;
    let endpoint = config.public_url.as_ref()?.join(&["v1", "traces"])?;
    Some(format!(
        "  export OTEL_EXPORTER_OTLP_TRACES_ENDPOINT={endpoint}\n  \
         export OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf\n  \
         export OTEL_EXPORTER_OTLP_TRACES_HEADERS=Authorization=Bearer%20{token}\n"
    ))
}

/// Says how to begin, and leaves the variables in a file for another terminal.
pub(super) fn welcome(service: &Service, variables: &str) -> io::Result<()> {
    let (path, mut file) = (Path::new(FOLDER).join("agent.env"), NamedTempFile::new_in(FOLDER)?);
    file.write_all(variables.replace("  export", "export").as_bytes())?;
    file.persist(&path)?;

    let mut out = io::stdout().lock();
    writeln!(out, "\nGive your agent these variables, or `source {}`:\n\n{variables}", path.display())?;
    if let Some(link) = service.sign_in_link("admin", "") {
        writeln!(out, "Notes appear here. To see the evidence, sign in:\n\n  {link}\n")?;
    }
    writeln!(out, "The data and the tokens are in {FOLDER}/. To add a sender or a sink, edit {WRITTEN} there.")
}
