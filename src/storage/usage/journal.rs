//! A writer's totals in the state folder. A call's line is written before the call is answered, so a process that is
//! killed loses nothing, and the next one sends what it left. This is version 1 of these files, which lie in `usage/`:
//!
//! | File | Holds |
//! |---|---|
//! | `<writer>-<width>.journal` | A writer that has not left. The width is 0 if its ledger is the folder's own |
//! | `….new` | The same, while the journal is written anew without its outdated lines |
//! | `….gap` | Nothing. It says that lines are missing, because the disk refused them |
//! | `….<expires>.sent` | A writer that has left. It is sent again if Redis loses it |
//! | `rosters` | What each shard's roster last was |
//! | `prefix` | That of the keys in Redis which the rosters and the sent journals are of |
//!
//! A line is a checksum, a space, and one of these:
//!
//! ```text
//! ratelimitd-usage <version> <since> <boot id> <name>     the first
//! t <field>⇥<value>⇥<alerts>                              a record with this writer's part
//! l <from> <until> <cause>                                a loss
//! closed                                                  the writer added nothing more
//! s <shard> <line of its roster>                          in `rosters`
//! ```

use std::{
    cmp::Reverse,
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, BufRead, BufReader, BufWriter, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use tracing::{error, info};

use super::{
    events::Alert,
    record::{Record, WriterId, stable_hash},
    roster::Loss,
    writer::{Tallies, Writer},
};
use crate::engine::clock::{self, Moment};

const VERSION: u64 = 1;
const MAGIC: &str = "ratelimitd-usage";

/// A journal is written anew when it has this many lines more than twice its tallies.
const SPARE_LINES: usize = 20_000;
/// Calls wait for the tallies' lock meanwhile.
const COPIED_AT_ONCE: usize = 200;
const KEPT_BUFFER_BYTES: usize = 64 << 10;
/// Of the journals that are kept in case Redis loses them, beside the newest. That is two restarts a day for as long
/// as records are kept by default.
const MAX_SENT_FILES: usize = 256;
const MAX_SENT_BYTES: u64 = 128 << 20;

/// What a process has written but not synced outlives it, unless the machine starts anew.
static BOOT_ID: LazyLock<Option<String>> =
    LazyLock::new(|| Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned()));

/// The folder `usage/`.
#[derive(Clone)]
pub struct Journals(PathBuf);

/// Where a writer's files are.
#[derive(Clone)]
pub struct JournalFile {
    pub writer: WriterId,
    /// 0 for the folder's own ledger.
    pub width: usize,
    pub since: Moment,
    pub name: String,
    /// If it has left, when its last record expires.
    pub sent_until: Option<u64>,
    boot_id: String,
    /// Without an extension.
    stem: PathBuf,
}

/// The journal of a writer that calls still add to.
pub struct Journal {
    pub file: JournalFile,
    appending: Mutex<Appending>,
    /// Held while it is synced, written anew or closed.
    upkeep: Mutex<()>,
}

#[derive(Default)]
struct Appending {
    /// `None` before the first line, and after a failure.
    file: Option<Arc<File>>,
    lines: usize,
    /// Lines that are still to be written.
    buffer: String,
    is_unsynced: bool,
    is_broken: bool,
    is_closed: bool,
}

fn line(body: &str) -> String {
    let mut line = String::new();
    add_line(&mut line, |text| text.push_str(body));
    line
}

fn add_line(lines: &mut String, write_body: impl FnOnce(&mut String)) {
    const NO_SUM: &str = "00000000 ";
    let start = lines.len();
    lines.push_str(NO_SUM);
    write_body(lines);
    let sum = stable_hash(&[&lines[start + NO_SUM.len()..]]) as u32;
    lines.replace_range(start..start + NO_SUM.len(), &format!("{sum:08x} "));
    lines.push('\n');
}

/// The body of a line, without its line feed, if its checksum is right.
fn body(line: &[u8]) -> Option<&str> {
    let (sum, body) = str::from_utf8(line).ok()?.split_once(' ')?;
    (u32::from_str_radix(sum, 16) == Ok(stable_hash(&[body]) as u32)).then_some(body)
}

fn add_record_line(lines: &mut String, record: &Record, alerts: &[Alert]) {
    add_line(lines, |text| {
        text.push_str("t ");
        record.write_field(text);
        text.push('\t');
        record.write_value(text);
        text.push('\t');
        text.push_str(&Alert::encode_all(alerts));
    });
}

fn read_record(text: &str) -> Option<(Record, Vec<Alert>)> {
    let (rest, alerts) = text.rsplit_once('\t')?;
    let (field, value) = rest.rsplit_once('\t')?;
    let record = Record::decode(field, value).filter(|record| record.parts.len() == 1)?;
    Some((record, alerts.split_whitespace().filter_map(Alert::decode).collect()))
}

/// Makes an empty file that only its owner can read: it names callers, and so may hold their keys.
fn create(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

impl Journals {
    pub fn in_folder(state_folder: &Path) -> Self {
        Self(state_folder.join("usage"))
    }

    /// Names the files of a new writer, and makes none.
    pub fn file_for(&self, writer: WriterId, width: usize, since: Moment, name: &str) -> JournalFile {
        let boot_id = BOOT_ID.as_deref().unwrap_or("-").to_owned();
        let stem = self.0.join(format!("{writer:016x}-{width}"));
        JournalFile { writer, width, since, name: name.to_owned(), sent_until: None, boot_id, stem }
    }

    fn paths(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// The writers that have files here, the oldest first.
    pub fn list(&self) -> Vec<JournalFile> {
        let mut files: Vec<_> = self.paths().filter_map(|path| self.identify(&path)).collect();
        files.sort_by_key(|file| (file.writer, file.sent_until.is_none(), Reverse(file.since)));
        files.dedup_by_key(|file| file.writer);
        files.sort_by_key(|file| file.since);
        files
    }

    fn identify(&self, path: &Path) -> Option<JournalFile> {
        let (stem, extension) = path.file_name()?.to_str()?.split_once('.')?;
        let (writer, width) = stem.split_once('-')?;
        let sent_until = match extension {
            "journal" | "new" | "gap" => None,
            _ => Some(extension.strip_suffix(".sent")?.parse().ok()?),
        };
        let writer = WriterId::from_str_radix(writer, 16).ok()?;
        let width = width.parse().ok().filter(|width| *width <= super::redis::SHARDS)?;
        let mut file = self.file_for(writer, width, Moment::default(), "an earlier process");
        file.sent_until = sent_until;
        let first_line = BufReader::new(File::open(path).ok()?).split(b'\n').next().and_then(Result::ok);
        let header = first_line.as_deref().and_then(body).and_then(|body| body.strip_prefix(MAGIC));
        let fields: Vec<_> = header.unwrap_or_default().trim_start().splitn(4, ' ').collect();
        if fields[0].parse().is_ok_and(|version: u64| version > VERSION) {
            error!(file = %path.display(), "a later release of ratelimitd wrote this usage, so it is not read");
            return None;
        }
        if let [_, since, boot_id, name] = fields[..] {
            file.since = Moment(since.parse().ok()?);
            file.boot_id = boot_id.to_owned();
            file.name = name.to_owned();
        }
        Some(file)
    }

    /// Removes the journals of writers that have left, once their records have expired or there are too many.
    pub fn remove_old(&self, now: Moment) {
        let sent = self.list().into_iter().rev().filter(|file| file.sent_until.is_some());
        let mut newer_bytes = 0;
        for (newer, file) in sent.enumerate() {
            if newer > MAX_SENT_FILES || newer_bytes > MAX_SENT_BYTES || file.sent_until < Some(now.seconds())
            {
                file.remove();
            }
            newer_bytes +=
                file.paths_with_lines().iter().flat_map(fs::metadata).map(|it| it.len()).sum::<u64>();
        }
    }

    /// Forgets what Redis was sent under another prefix. A Redis at another address may be a lost one's replacement,
    /// but a new prefix asks for a fresh start.
    pub fn use_prefix(&self, prefix: &str) -> io::Result<()> {
        let path = self.0.join("prefix");
        if fs::read_to_string(&path).unwrap_or_default() == prefix {
            return Ok(());
        }
        self.list().iter().filter(|file| file.sent_until.is_some()).for_each(JournalFile::remove);
        let _ = fs::remove_file(self.0.join("rosters"));
        let mut file = create(&path)?;
        file.write_all(prefix.as_bytes())?;
        file.sync_data()
    }

    /// Gives the files that [`JournalFile::write_moving`] wrote their true names, or else removes them.
    pub fn finish_moving(&self, keep: bool) -> io::Result<()> {
        for path in self.paths().filter(|path| path.extension().is_some_and(|it| it == "moving")) {
            if keep {
                fs::rename(&path, path.with_extension("journal"))?;
            } else {
                fs::remove_file(&path)?;
            }
        }
        Ok(())
    }

    /// The text of each shard's roster.
    pub fn save_rosters(&self, rosters: &[String]) -> io::Result<()> {
        let mut text = line(&format!("{MAGIC} {VERSION}"));
        for (shard, roster) in rosters.iter().enumerate() {
            text.extend(roster.lines().map(|each| line(&format!("s {shard} {each}"))));
        }
        let unfinished = self.0.join("rosters-unfinished");
        let mut file = create(&unfinished)?;
        file.write_all(text.as_bytes())?;
        file.sync_data()?;
        fs::rename(unfinished, self.0.join("rosters"))
    }

    pub fn load_rosters(&self, shards: usize) -> Vec<String> {
        let mut rosters = vec![Vec::new(); shards];
        let text = fs::read(self.0.join("rosters")).unwrap_or_default();
        let lines = text.split(|byte| *byte == b'\n').filter_map(body);
        for (shard, each) in lines.filter_map(|body| body.strip_prefix("s ")?.split_once(' ')) {
            if let Some(roster) = shard.parse().ok().and_then(|shard: usize| rosters.get_mut(shard)) {
                roster.push(each);
            }
        }
        rosters.iter().map(|lines| lines.join("\n")).collect()
    }
}

impl JournalFile {
    fn path(&self, extension: &str) -> PathBuf {
        self.stem.with_extension(extension)
    }

    fn header(&self) -> String {
        line(&format!("{MAGIC} {VERSION} {} {} {}", self.since.0, self.boot_id, self.name))
    }

    fn paths_with_lines(&self) -> Vec<PathBuf> {
        match self.sent_until {
            Some(expires) => vec![self.path(&format!("{expires}.sent"))],
            None => vec![self.path("journal"), self.path("new")],
        }
    }

    pub fn last_written(&self) -> Moment {
        let times = self.paths_with_lines().into_iter().flat_map(|path| fs::metadata(path)?.modified());
        times.map(Moment::from).max().unwrap_or(self.since)
    }

    /// Gives `tallies` all that it holds, and a loss if it may not be whole.
    pub fn load(&self, tallies: &mut Tallies) -> io::Result<()> {
        let mut is_closed = false;
        let mut is_damaged = false;
        let mut last_hit = self.since;
        for path in self.paths_with_lines() {
            let mut file = match File::open(&path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                opened => BufReader::new(opened?),
            };
            let mut bytes = Vec::new();
            while file.read_until(b'\n', &mut bytes)? > 0 {
                match body(bytes.strip_suffix(b"\n").unwrap_or(&bytes)).map(|body| body.split_once(' ')) {
                    Some(Some(("t", text))) => match read_record(text) {
                        Some((record, alerts)) => {
                            last_hit = last_hit.max(Moment(record.last * 1_000));
                            tallies.take_in(record, alerts);
                        }
                        None => is_damaged = true,
                    },
                    Some(Some(("l", text))) => match Loss::decode(text) {
                        Some(loss) => loss.add_to(&mut tallies.loss),
                        None => is_damaged = true,
                    },
                    Some(Some(_)) => {}
                    Some(None) => is_closed = true,
                    // The call whose line was cut off was never answered.
                    None => is_damaged |= bytes.ends_with(b"\n"),
                }
                bytes.clear();
            }
        }
        let (from, cause) = if is_damaged {
            (self.since, "its journal is damaged")
        } else if self.path("gap").exists() {
            (last_hit, "its disk refused them")
        } else if !is_closed && self.sent_until.is_none() && BOOT_ID.as_ref() != Some(&self.boot_id) {
            (last_hit, "its machine stopped")
        } else {
            return Ok(());
        };
        error!(file = %self.stem.display(), cause, "an earlier process may have lost hits, and exports will say so");
        let cause = format!("{} may have lost hits, since {cause}", self.name);
        Loss { from, until: clock::now().max(last_hit), cause }.add_to(&mut tallies.loss);
        Ok(())
    }

    /// Writes a whole journal under a name that [`Journals::list`] passes over.
    pub fn write_moving(&self, records: &[(Record, Vec<Alert>)], loss: Option<&Loss>) -> io::Result<()> {
        let path = self.path("moving");
        let mut file = BufWriter::new(create(&path)?);
        file.write_all(self.header().as_bytes())?;
        let mut text = String::new();
        for (record, alerts) in records {
            text.clear();
            add_record_line(&mut text, record, alerts);
            file.write_all(text.as_bytes())?;
        }
        if let Some(loss) = loss {
            file.write_all(line(&format!("l {loss}")).as_bytes())?;
        }
        file.write_all(line("closed").as_bytes())?;
        file.into_inner()?.sync_data()?;
        sync_folder_of(&path)
    }

    /// Its writer has left. A whole journal of a shared ledger is kept until `expires`, in case that loses it.
    pub fn mark_sent(&self, expires: u64) {
        if self.sent_until.is_some() {
            return;
        }
        if self.width > 0 && !self.path("gap").exists() && !self.path("new").exists() {
            let _ = fs::rename(self.path("journal"), self.path(&format!("{expires}.sent")));
        }
        self.remove();
    }

    /// A file that stays is sent again by the next process, which does no harm.
    fn remove(&self) {
        for path in self.paths_with_lines().into_iter().chain([self.path("gap")]) {
            let _ = fs::remove_file(path);
        }
    }
}

impl Journal {
    pub fn new(file: JournalFile) -> Self {
        Self { file, appending: Mutex::default(), upkeep: Mutex::default() }
    }

    /// Makes the file, so that the next process knows of this writer even if it serves nothing.
    pub fn begin(&self) {
        self.write("");
    }

    /// Adds a line that the next [`Self::flush`] writes.
    pub fn append(&self, record: &Record, alerts: &[Alert]) {
        let mut appending = self.appending.lock();
        add_record_line(&mut appending.buffer, record, alerts);
        appending.lines += 1;
    }

    /// When it returns, every line so far is written, or the journal is broken.
    pub fn flush(&self) {
        let mut appending = self.appending.lock();
        if !appending.buffer.is_empty() {
            self.write_buffer(&mut appending);
        }
    }

    pub fn append_loss(&self, loss: &Loss) {
        self.write(&line(&format!("l {loss}")));
    }

    /// Whether it has every line that it was given.
    pub fn is_whole(&self) -> bool {
        !self.appending.lock().is_broken
    }

    fn write(&self, lines: &str) {
        let mut appending = self.appending.lock();
        appending.buffer.push_str(lines);
        self.write_buffer(&mut appending);
    }

    fn write_buffer(&self, appending: &mut Appending) {
        if !appending.is_closed && (!appending.is_broken || appending.file.is_some()) {
            let file = appending.file.take().map_or_else(|| self.create("journal"), Ok);
            match file.and_then(|file| (&*file).write_all(appending.buffer.as_bytes()).map(|()| file)) {
                Ok(file) => {
                    appending.file = Some(file);
                    appending.is_unsynced = true;
                }
                Err(cause) => self.break_off(appending, &cause),
            }
        }
        appending.buffer.clear();
        appending.buffer.shrink_to(KEPT_BUFFER_BYTES);
    }

    fn create(&self, extension: &str) -> io::Result<Arc<File>> {
        let mut file = create(&self.file.path(extension))?;
        file.write_all(self.file.header().as_bytes())?;
        Ok(Arc::new(file))
    }

    fn break_off(&self, appending: &mut Appending, cause: &io::Error) {
        appending.file = None;
        if !std::mem::replace(&mut appending.is_broken, true) {
            // A full disk usually still has room for a name.
            let _ = create(&self.file.path("gap"));
            error!(file = %self.file.stem.display(), %cause, "usage cannot be written to the state folder");
        }
    }

    /// Syncs it, or writes it anew if it is broken or mostly outdated. Blocks.
    pub fn keep_up(&self, writer: &Writer) {
        let _upkeep = self.upkeep.lock();
        self.flush();
        let tallies = writer.tallies.lock().all.len();
        let appending = self.appending.lock();
        let needs_rewrite = appending.is_broken || appending.lines > 2 * tallies + SPARE_LINES;
        if appending.is_closed {
            return;
        }
        drop(appending);
        if let Err(cause) = if needs_rewrite { self.rewrite(writer) } else { self.sync() } {
            self.break_off(&mut self.appending.lock(), &cause);
        }
    }

    /// Nothing more is added. Blocks.
    pub fn close(&self) {
        let _upkeep = self.upkeep.lock();
        self.flush();
        if self.appending.lock().file.is_some() {
            self.write(&line("closed"));
        }
        let synced = self.sync();
        let mut appending = self.appending.lock();
        if let Err(cause) = synced {
            self.break_off(&mut appending, &cause);
        }
        appending.is_closed = true;
        appending.file = None;
    }

    fn sync(&self) -> io::Result<()> {
        let mut appending = self.appending.lock();
        let is_unsynced = std::mem::take(&mut appending.is_unsynced);
        let Some(file) = appending.file.clone().filter(|_| is_unsynced) else { return Ok(()) };
        drop(appending);
        file.sync_data()?;
        sync_folder_of(&self.file.stem)
    }

    /// Calls go on meanwhile, and write to the new file. Until that has every tally, both files count.
    fn rewrite(&self, writer: &Writer) -> io::Result<()> {
        let file = self.create("new")?;
        {
            let mut appending = self.appending.lock();
            appending.file = Some(file);
            appending.lines = 0;
        }
        let tallies = writer.tallies.lock();
        let count = tallies.all.len();
        if let Some(loss) = &tallies.loss {
            self.append_loss(loss);
        }
        drop(tallies);
        for first in (0..count).step_by(COPIED_AT_ONCE) {
            let tallies = writer.tallies.lock();
            let some = tallies.all[first..count.min(first + COPIED_AT_ONCE)].values();
            let mut lines = String::new();
            some.for_each(|tally| add_record_line(&mut lines, &tally.record, &tally.alerts));
            parking_lot::MutexGuard::unlock_fair(tallies);
            self.write(&lines);
        }
        self.sync()?;
        let mut appending = self.appending.lock();
        if appending.file.is_none() {
            return Ok(());
        }
        fs::rename(self.file.path("new"), self.file.path("journal"))?;
        appending.lines += count;
        appending.is_unsynced = true;
        if std::mem::take(&mut appending.is_broken) {
            let _ = fs::remove_file(self.file.path("gap"));
            info!("usage is written to the state folder again");
        }
        Ok(())
    }
}
