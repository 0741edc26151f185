//! Files that hold trace data or a key, and so are not for every user of the machine.

use std::fs::OpenOptions;
use std::path::Path;

/// Options that create a file for its owner alone.
pub fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// If the file is open to everyone, leaves it to its owner. One that is shared with its group alone is so on purpose.
///
/// It goes by the path, since closing a file would drop the locks that SQLite holds on it in this process.
#[cfg(unix)]
pub fn restrict(path: &Path) {
    use std::os::unix::fs::PermissionsExt;

    let Ok(metadata) = path.metadata() else { return };
    let mode = metadata.permissions().mode();
    if !metadata.is_file() || mode & 0o007 == 0 {
        return;
    }
    // Some file systems have no modes, and a file may belong to another user. Neither is worth losing findings over.
    if let Err(error) = std::fs::set_permissions(path, PermissionsExt::from_mode(mode & 0o700)) {
        tracing::warn!(%error, "{} is open to every user, and could not be made private", path.display());
    }
}

/// On Windows a file has the access list of its folder.
#[cfg(not(unix))]
pub fn restrict(_path: &Path) {}
