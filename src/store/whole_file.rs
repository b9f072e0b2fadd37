//! A file of the state folder that is always written whole.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

/// Puts what `write` writes in the place of the file `name`, for good. A failure keeps the previous file.
pub fn replace(folder: &Path, name: &str, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let path = folder.join(name);
    let draft = path.with_added_extension("new");
    // Always a new file, so that its mode is ours: it will hold the secret that keys are hashed with.
    let _ = fs::remove_file(&draft);
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let replaced = write(&file).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&draft, path));
    replaced.inspect_err(|_| drop(fs::remove_file(&draft)))?;
    File::open(folder)?.sync_all()
}
