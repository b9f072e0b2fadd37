//! Setting a damaged file aside, and keeping what is sound in it.

use std::{
    fs::{self, File},
    io::ErrorKind::{InvalidData, UnexpectedEof},
    path::Path,
};

use redb::{Database, DatabaseError, StorageError};
use tracing::error;

use super::{
    FileFormat, create, format,
    format::{LOST_ROWS_AT, LaterVersion, META, StateTable},
    in_memory,
    pages::{SoundPages, UnknownFormat},
};
use crate::engine::clock;

/// For an error from opening a database.
pub fn is_damage(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(DatabaseError::Storage(StorageError::Io(error))) => {
            matches!(error.kind(), InvalidData | UnexpectedEof)
        }
        Some(DatabaseError::Storage(StorageError::Corrupted(_)) | DatabaseError::UpgradeRequired(_)) => true,
        _ => false,
    }
}

/// Puts a file with the sound rows in the damaged one's place. After an error, the damaged one is still there.
pub fn replace(path: &Path, format: &FileFormat, cause: &anyhow::Error) -> anyhow::Result<Database> {
    let draft = path.with_added_extension("new");
    let aside = path.with_added_extension("damaged");
    let _ = fs::remove_file(&draft);
    let filled =
        create(&draft).and_then(|database| Ok((copy_sound_rows(path, format, &database)?, database)));
    let (lost_rows, database) = filled.inspect_err(|_| drop(fs::remove_file(&draft)))?;
    fs::rename(path, &aside)?;
    fs::rename(&draft, path)?;
    error!(
        file = %path.display(),
        %cause,
        moved_to = %aside.display(),
        lost_rows,
        "a state file is damaged; it is set aside, and what is sound in it is kept"
    );
    Ok(database)
}

/// The sound rows, for a folder that cannot be written.
pub fn read(path: &Path, format: &FileFormat, cause: &anyhow::Error) -> anyhow::Result<Database> {
    let database = in_memory()?;
    let lost_rows = copy_sound_rows(path, format, &database)?;
    error!(file = %path.display(), %cause, lost_rows, "a state file is damaged; what is sound in it is read");
    Ok(database)
}

/// Returns whether any rows were lost.
fn copy_sound_rows(path: &Path, format: &FileFormat, into: &Database) -> anyhow::Result<bool> {
    let mut pages = SoundPages::new(File::open(path)?);
    let found = pages.tables().map_err(|UnknownFormat| LaterVersion)?;
    let transaction = format::begin_write(into)?;
    let mut copy = |table: &dyn StateTable| match found.iter().find(|(name, _)| name == table.name()) {
        Some((_, tree)) => table.restore(&transaction, &mut pages, *tree),
        None => Ok(()),
    };
    // First, since the rows of a later version may be of other types.
    copy(&META)?;
    format.version_in(&transaction)?;
    for table in format.tables {
        copy(*table)?;
    }
    if pages.has_lost_rows {
        transaction.open_table(META)?.insert(LOST_ROWS_AT, clock::wall().0)?;
    }
    transaction.commit()?;
    Ok(pages.has_lost_rows)
}
