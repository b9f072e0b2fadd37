//! Telling from their metadata that large rule files need not be read again.

use std::{
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
};

use crate::engine::{clock, clock::Moment, rules::Files};

/// Reading less than this at every poll costs next to nothing.
const LARGE: u64 = 1 << 20;

/// Some file systems keep whole seconds, so a second write within this time may leave the same stamp.
const MIN_AGE_SECONDS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileStamp(u64);

impl FileStamp {
    /// `None` if the files should be read in any case.
    pub fn of(files: &Files) -> Option<Self> {
        Self::at(files, clock::wall())
    }

    fn at(files: &Files, now: Moment) -> Option<Self> {
        let newest_trusted = now.seconds().checked_sub(MIN_AGE_SECONDS)?;
        let mut hasher = DefaultHasher::new();
        let mut bytes = 0;
        files.hash().hash(&mut hasher);
        for path in files.paths() {
            // NFS asks its server when a file is opened, and not for every `stat`.
            let file = File::open(path).and_then(|file| file.metadata()).ok()?;
            if file.ctime() > newest_trusted as i64 {
                return None;
            }
            let times = [file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec()];
            (file.dev(), file.ino(), file.len(), times).hash(&mut hasher);
            bytes = file.len().saturating_add(bytes);
        }
        (bytes >= LARGE).then(|| Self(hasher.finish()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::engine::rules::Selection;

    #[test]
    fn only_large_and_old_files_have_a_stamp_and_a_swap_changes_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rules.yaml");
        let draft = folder.path().join(".draft");
        let now = clock::wall();
        let later = Moment::from_seconds(clock::wall().seconds() + 3_600);
        let stamp =
            |at| FileStamp::at(&Files::find(&[folder.path().into()], &Selection::default()).unwrap(), at);
        fs::write(&path, "domain: d").unwrap();
        assert_eq!(stamp(later), None);

        fs::write(&path, vec![b'a'; LARGE as usize]).unwrap();
        assert_eq!(stamp(now), None);
        let before = stamp(later).unwrap();
        fs::write(&draft, vec![b'b'; LARGE as usize]).unwrap();
        assert_eq!(stamp(later), Some(before));

        let modified = path.metadata().unwrap().modified().unwrap();
        File::options().write(true).open(&draft).unwrap().set_modified(modified).unwrap();
        fs::rename(&draft, &path).unwrap();
        assert_ne!(stamp(later).unwrap(), before);
    }
}
