//! Noticing that rule files have changed. Contents are compared, since file events miss the
//! symlink swap by which a ConfigMap is updated.

use std::{
    collections::HashMap,
    fs::File,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{signal::unix::Signal, sync::watch, time::timeout};

use super::{last_good::InForce, reload::Reloader};
use crate::engine::{
    clock::{self, Moment},
    rules::{Files, LastGood, Load, Loader, Options, Problems, RuleFile, RulePath, Selection},
};

/// A change is taken once two polls in a row agree, so within twice this.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// After this many polls that all differ, the files that stay the same no longer wait for the others.
const MAX_RESTLESS_POLLS: u32 = 4;

/// Large rules are read this often even if they look the same, in case their file system keeps no true times.
const MAX_TIME_UNREAD: Duration = Duration::from_secs(30);

/// Reading less than this in all at every poll costs next to nothing.
const LARGE: u64 = 1 << 20;

/// Some file systems keep whole seconds, so a second write within this time may leave the same stamp.
const MIN_AGE_SECONDS: u64 = 3;

type Poll = Result<Files, Problems>;

pub struct Watcher {
    paths: [PathBuf; 1],
    selection: Selection,
    all_or_nothing: bool,
    loader: Loader,
    reader: Reader,
    /// What was last loaded or refused.
    handled: Poll,
    /// A change that has been seen once, and how many polls in a row have differed.
    pending: Option<(Poll, u32)>,
    /// The domains that the last load found broken. `None` if no files have been loaded.
    broken: Option<Vec<Arc<str>>>,
    in_force: watch::Sender<InForce>,
}

impl Watcher {
    pub fn new(path: PathBuf, selection: Selection, options: Options) -> Self {
        Self {
            paths: [path],
            selection,
            all_or_nothing: options.all_or_nothing,
            loader: Loader::new(options),
            reader: Reader::default(),
            handled: Ok(Files::default()),
            pending: None,
            broken: None,
            in_force: watch::Sender::default(),
        }
    }

    /// Loads the files if `forced`, or if they have changed and then stayed the same for two polls:
    /// a file that is half written may well be valid, and have fewer limits.
    pub fn poll(&mut self, forced: bool) -> Option<Result<Load, Problems>> {
        let found = Files::find(&self.paths, &self.selection);
        let now = found.map(|found| self.reader.fill(found, forced, clock::wall()));
        let pending = self.pending.take();
        self.handled = match (&now, pending, &self.handled) {
            _ if forced => now,
            _ if are_same(&now, &self.handled) => return None,
            (_, Some((before, _)), _) if are_same(&now, &before) => now,
            (Ok(files), Some((Ok(before), MAX_RESTLESS_POLLS..)), Ok(handled)) if !self.all_or_nothing => {
                let settled = Ok(files.settled(&before, handled));
                self.pending = Some((now, MAX_RESTLESS_POLLS));
                Some(settled).filter(|settled| !are_same(settled, &self.handled))?
            }
            (_, pending, _) => {
                self.pending = Some((now, pending.map_or(1, |(_, polls)| polls.saturating_add(1))));
                return None;
            }
        };
        Some(self.load())
    }

    /// Loads the same files again, with the last good rules of an earlier process.
    pub fn load_with(&mut self, last_good: LastGood) -> Option<Result<Load, Problems>> {
        self.loader.remember(last_good);
        Some(self.load())
    }

    fn load(&mut self) -> Result<Load, Problems> {
        let load = self.loader.load(self.handled.as_ref().map_err(Problems::clone)?);
        if self.all_or_nothing && !load.errors.is_empty() {
            return Err(load.errors);
        }
        self.broken = Some(load.broken.iter().map(|broken| broken.domain.clone()).collect());
        Ok(load)
    }

    /// Hears of each [`Self::announce`].
    pub fn in_force(&self) -> watch::Receiver<InForce> {
        self.in_force.subscribe()
    }

    /// Says that the last load is in force.
    pub fn announce(&self) {
        let _ =
            self.in_force.send(self.broken.clone().map(|broken| (self.loader.last_good().clone(), broken)));
    }

    /// Reloads when the files change, and on SIGHUP.
    pub async fn watch(mut self, reloader: Arc<Reloader>, mut hangups: Signal) {
        loop {
            let forced = timeout(POLL_INTERVAL, hangups.recv()).await.is_ok();
            let poll = reloader.run(move |reloader| {
                if let Some(attempt) = self.poll(forced) {
                    self.announce();
                    reloader.reload(attempt);
                    // Parsing takes several times the memory that the rules keep.
                    mimalloc::collect(true);
                }
                self
            });
            let Ok(returned) = poll.await else { return };
            self = returned;
        }
    }
}

fn are_same(a: &Poll, b: &Poll) -> bool {
    let identity = |poll: &Poll| poll.as_ref().map(Files::hash).map_err(Problems::to_string);
    identity(a) == identity(b)
}

/// Reads files, but among large rules only those that look different.
#[derive(Default)]
struct Reader(HashMap<PathBuf, ReadFile>);

struct ReadFile {
    file: Arc<RuleFile>,
    /// How it looked just before it was read.
    stamp: Option<FileStamp>,
    read_at: Instant,
}

impl Reader {
    fn fill(&mut self, found: Files, forced: bool, now: Moment) -> Files {
        let mut known = std::mem::take(&mut self.0);
        let is_large = known.values().map(|read| read.file.length()).sum::<u64>() >= LARGE;
        found.fill(|path: &RulePath, room| {
            let stamp = is_large.then(|| FileStamp::at(&path.whole, now)).flatten();
            let is_current = |old: &ReadFile| {
                !forced && stamp.is_some() && old.stamp == stamp && old.read_at.elapsed() < MAX_TIME_UNREAD
            };
            let read = match known.remove(&path.whole) {
                Some(old) if is_current(&old) && old.file.length() <= room => old,
                old => {
                    let file = RuleFile::read(path, room)?;
                    let stamp = stamp.filter(|_| file.contents().is_ok());
                    // A ConfigMap's swap makes every file look new. The copy that the rules came from is kept.
                    let same = old.map(|old| old.file).filter(|old| old.digest == file.digest);
                    ReadFile { file: same.unwrap_or_else(|| Arc::new(file)), stamp, read_at: Instant::now() }
                }
            };
            Some(self.0.entry(path.whole.clone()).insert_entry(read).get().file.clone())
        })
    }
}

/// A file's metadata, which tells that it need not be read again.
#[derive(Clone, Copy, PartialEq)]
struct FileStamp([u64; 3], [i64; 4]);

impl FileStamp {
    /// `None` if the file should be read in any case.
    fn at(path: &Path, now: Moment) -> Option<Self> {
        let newest_trusted = now.seconds().checked_sub(MIN_AGE_SECONDS)?;
        // NFS asks its server when a file is opened, and not for every `stat`.
        let file = File::open(path).and_then(|file| file.metadata()).ok()?;
        let times = [file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec()];
        (file.ctime() <= newest_trusted as i64).then(|| Self([file.dev(), file.ino(), file.len()], times))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn among_large_rules_only_a_file_that_is_young_or_swapped_is_read_again() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        let later = Moment::from_seconds(clock::wall().seconds() + 3_600);
        let mut reader = Reader::default();
        let mut read_anew = |now| {
            let started = Instant::now();
            reader.fill(Files::find(&[folder.path().into()], &Selection::default()).unwrap(), false, now);
            ["a", "b"].map(|name| reader.0[&at(name)].read_at >= started)
        };
        fs::write(at("a"), "a").unwrap();
        fs::write(at("b"), "b").unwrap();
        assert_eq!([later; 3].map(&mut read_anew), [[true; 2]; 3]);

        fs::write(at("a"), vec![b'a'; LARGE as usize]).unwrap();
        assert_eq!([later; 3].map(&mut read_anew)[2], [false; 2]);

        fs::write(at(".draft"), "c").unwrap();
        let modified = at("b").metadata().unwrap().modified().unwrap();
        File::options().write(true).open(at(".draft")).unwrap().set_modified(modified).unwrap();
        fs::rename(at(".draft"), at("b")).unwrap();
        assert_eq!(read_anew(later), [false, true]);
        assert_eq!(read_anew(Moment(0)), [true; 2]);
    }

    #[test]
    fn a_file_that_never_rests_does_not_hold_up_the_others() {
        let folder = tempfile::tempdir().unwrap();
        let write = |domain: &str, key: u32| {
            fs::write(
                folder.path().join(domain),
                format!("{{domain: {domain}, descriptors: [key: k{key}]}}"),
            )
            .unwrap();
        };
        let mut watcher = Watcher::new(folder.path().into(), Selection::default(), Options::default());
        write("calm", 0);
        write("restless", 0);
        watcher.poll(true);
        write("calm", 1);
        let loads: Vec<_> = (1..10)
            .filter_map(|key| {
                write("restless", key);
                Some(watcher.poll(false)?.unwrap())
            })
            .collect();
        let [load] = &loads[..] else { panic!("{} loads", loads.len()) };
        assert_eq!(load.rules.rules().iter().map(|rule| &*rule.path).collect::<Vec<_>>(), ["k1", "k0"]);
    }
}
