//! Replaces a file, so that a reader never sees half of it.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Without a `mode`, it gets that of any new file.
pub fn replace(path: &Path, text: &str, mode: Option<u32>) -> io::Result<()> {
    let draft = path.with_extension("new");
    // Someone else may have an old draft open.
    let _ = fs::remove_file(&draft);
    let mut options = File::options();
    options.write(true).create_new(true);
    let mut file = options.mode(mode.unwrap_or(0o666)).open(&draft)?;
    if let Some(mode) = mode.filter(|mode| mode & 0o077 != 0) {
        // The umask may have taken away what others are to keep.
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}
