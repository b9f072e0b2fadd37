//! Noticing that rule files have changed. Contents are compared, since file events miss the
//! symlink swap by which a ConfigMap is updated.

use std::{
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{signal::unix::Signal, time::timeout};

use super::reload::Reloader;
use crate::engine::{
    clock::{self, Moment},
    rules::{Files, Loaded, Options, Problems, Selection},
};

/// A change is taken once two polls in a row agree, so within twice this.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Large files are read this often even if they look the same, in case their file system keeps no true times.
const MAX_TIME_UNREAD: Duration = Duration::from_secs(30);

/// Reading less than this at every poll costs next to nothing.
const LARGE: u64 = 1 << 20;

/// Some file systems keep whole seconds, so a second write within this time may leave the same stamp.
const MIN_AGE_SECONDS: u64 = 3;

/// What a poll found: the files' hash, or why they could not be read.
type ReadResult = Result<u128, String>;

pub struct Watcher {
    paths: [PathBuf; 1],
    selection: Selection,
    options: Options,
    /// What was last loaded or refused.
    handled: ReadResult,
    /// A change that has been seen once.
    pending: Option<ReadResult>,
    /// How the files looked just before they were last read, and when that was.
    last_read: Option<(FileStamp, Instant)>,
    has_domains: bool,
}

impl Watcher {
    pub fn new(path: PathBuf, selection: Selection, options: Options) -> Self {
        Self {
            paths: [path],
            selection,
            options,
            handled: Ok(Files::default().hash()),
            last_read: None,
            pending: None,
            has_domains: false,
        }
    }

    /// Loads the files if `forced`, or if they have changed and then stayed the same for two polls:
    /// a file that is half written may well be valid, and have fewer limits.
    pub fn poll(&mut self, forced: bool) -> Option<Result<Loaded, Problems>> {
        let found = Files::find(&self.paths, &self.selection);
        let stamp = found.as_ref().ok().and_then(FileStamp::of);
        let is_unchanged =
            |(old, at): (FileStamp, Instant)| Some(old) == stamp && at.elapsed() < MAX_TIME_UNREAD;
        if !forced && self.pending.is_none() && self.last_read.is_some_and(is_unchanged) {
            return None;
        }
        let files = found.and_then(Files::fill);
        self.last_read = stamp.filter(|_| files.is_ok()).map(|stamp| (stamp, Instant::now()));
        let read = files.as_ref().map(Files::hash).map_err(Problems::to_string);
        let seen_before = self.pending.take().is_some_and(|pending| pending == read);
        if !forced && !seen_before {
            self.pending = Some(read).filter(|read| *read != self.handled);
            // No poll will reuse the memory of large files soon.
            if stamp.is_some() {
                drop(files);
                mimalloc::collect(true);
            }
            return None;
        }
        self.handled = read;
        let attempt = files.and_then(|files| self.compile(&files));
        // Parsing takes several times the memory that the rules keep.
        mimalloc::collect(true);
        Some(attempt)
    }

    fn compile(&mut self, files: &Files) -> Result<Loaded, Problems> {
        let loaded = files.compile(self.options)?;
        let has_domains = loaded.rules.domain_count() > 0;
        // A generator that fails behind `>` leaves an empty file, which would lift every limit.
        if let Some(problems) = files.refuse_as_blank().filter(|_| self.has_domains && !has_domains) {
            return Err(problems);
        }
        self.has_domains = has_domains;
        Ok(loaded)
    }

    /// Reloads when the files change, and on SIGHUP.
    pub async fn watch(mut self, reloader: Arc<Reloader>, mut hangups: Signal) {
        loop {
            let forced = timeout(POLL_INTERVAL, hangups.recv()).await.is_ok();
            let poll = reloader.run(move |reloader| {
                if let Some(attempt) = self.poll(forced) {
                    reloader.reload(attempt);
                }
                self
            });
            let Ok(returned) = poll.await else { return };
            self = returned;
        }
    }
}

/// A hash of the files' metadata, which tells that large ones need not be read again.
#[derive(Clone, Copy, Debug, PartialEq)]
struct FileStamp(u64);

impl FileStamp {
    /// `None` if the files should be read in any case.
    fn of(files: &Files) -> Option<Self> {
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
