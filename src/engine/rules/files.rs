//! Finds and reads rule files.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, File},
    hash::Hash,
    io::{self, ErrorKind, Read},
    path::{self, Path, PathBuf},
};

use siphasher::sip128::{Hasher128, SipHasher13};
use walkdir::WalkDir;

use super::{
    Loaded, Options, Problems,
    builder::Builder,
    problem::{Source, Span},
    yaml,
};

const MAX_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 200_000;

const MAX_NAMES_SHOWN: usize = 10;

const BACKUP_ENDINGS: [&str; 10] =
    ["~", "#", ".bak", ".orig", ".rej", ".swo", ".swp", ".tmp", "___jb_old___", "___jb_tmp___"];

/// Of files that people keep beside their rules.
const OTHER_EXTENSIONS: [&str; 4] = ["md", "txt", "rst", "sh"];

/// The bytes of every rule file.
#[derive(Debug, Default)]
pub struct Files {
    contents: Vec<(PathBuf, Vec<u8>)>,
    /// What a folder holds that cannot be read as a file, and why.
    skipped: Vec<(PathBuf, &'static str)>,
    /// The files and folders that were asked for.
    roots: Vec<PathBuf>,
    /// The entries that were left out for their names, and why.
    passed_over: Vec<(PathBuf, &'static str)>,
}

/// Which of a folder's entries hold rules.
#[derive(Default)]
pub struct Selection {
    /// Of the folder's own entries, only the one of this name and those that add an extension to it.
    pub named: Option<String>,
    pub dot_files: bool,
}

impl Selection {
    /// Why an entry is not read, if it is not.
    fn passes_over(&self, name: &OsStr, depth: usize) -> Option<&'static str> {
        let name = name.to_string_lossy();
        let has_name = |wanted: &str| format!("{name}.").starts_with(&format!("{wanted}."));
        let reasons = [
            // A ConfigMap keeps its versions in `..data` and beside it.
            (name.starts_with(".."), "its name starts with two dots"),
            (name.starts_with('.') && !self.dot_files, "its name starts with a dot"),
            (name == "lost+found", "it is the file system's own"),
            (BACKUP_ENDINGS.iter().any(|ending| name.ends_with(ending)), "its name is a backup's"),
            (
                depth == 1 && !self.named.as_deref().is_none_or(has_name),
                "--rules-named or RUNTIME_APPDIRECTORY names another",
            ),
        ];
        reasons.into_iter().find(|(applies, _)| *applies && depth > 0).map(|(_, why)| why)
    }
}

impl Files {
    pub fn read(paths: &[PathBuf]) -> Result<Self, Problems> {
        Self::read_selected(paths, &Selection::default())
    }

    pub fn read_selected(paths: &[PathBuf], selection: &Selection) -> Result<Self, Problems> {
        Self::find(paths, selection)?.fill()
    }

    /// Finds the files, and leaves them empty.
    pub fn find(paths: &[PathBuf], selection: &Selection) -> Result<Self, Problems> {
        let mut finder = FileFinder::default();
        paths.iter().try_for_each(|path| finder.walk(path, selection))?;
        finder.files.contents.sort();
        finder.files.roots = paths.to_vec();
        Ok(finder.files)
    }

    /// Reads the files that were found.
    pub fn fill(mut self) -> Result<Self, Problems> {
        let mut room = MAX_BYTES;
        for (path, bytes) in &mut self.contents {
            let read = File::open(&path).and_then(|file| {
                bytes.reserve_exact(file.metadata()?.len().min(room + 1) as usize);
                file.take(room + 1).read_to_end(bytes)
            });
            let length = read.map_err(|error| unreadable(path, &error))?;
            room = room.checked_sub(length as u64).ok_or_else(|| {
                let cause = format!("rule files are limited to {} MiB in all", MAX_BYTES >> 20);
                refusal(path, &cause, "move out what is not a rule file, or use patterns for fewer rules")
            })?;
        }
        Ok(self)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.contents.iter().map(|(path, _)| &**path)
    }

    /// Files with equal hashes compile to equal rules. An editor's swap file, which comes and goes, is no change.
    pub fn hash(&self) -> u128 {
        let mut hasher = SipHasher13::new();
        (&self.contents, &self.skipped).hash(&mut hasher);
        hasher.finish128().as_u128()
    }

    pub fn is_empty(&self) -> bool {
        self.contents.is_empty()
    }

    pub fn compile(&self, options: Options) -> Result<Loaded, Problems> {
        let mut builder = Builder::new(options);
        for (path, cause) in &self.skipped {
            let fault = Span::default().fault(*cause, "it is left out; mend or remove it");
            builder.report.warnings.add(&Source::named(name_of(path)), fault);
        }
        let mut totals = yaml::ReadTotals::default();
        let mut with_manifest = None;
        for (path, bytes) in &self.contents {
            let errors_before = builder.report.errors.count();
            if yaml::load(&name_of(path), bytes, &mut totals, &mut builder) {
                with_manifest = Some((path, bytes));
            }
            if path.extension().is_some_and(|it| OTHER_EXTENSIONS.iter().any(|other| it == *other)) {
                let remedy = "every file in the rule folder is read; move this one out if it holds no rules";
                builder.report.errors.advise(errors_before, remedy);
            }
        }
        let mut loaded = builder.finish()?;
        Problems::refuse(&loaded.rules.circles())?;
        loaded.warnings.add_faults(&loaded.rules.missing_targets());
        if loaded.rules.domain_count() == 0 {
            if let Some((path, bytes)) = with_manifest {
                if let Some(fault) = yaml::foreign::recognise(&String::from_utf8_lossy(bytes)) {
                    return Err(refusal(path, &fault.cause, &fault.remedy));
                }
                let cause = "this is a Kubernetes manifest, but no ConfigMap in it holds rules";
                return Err(refusal(path, cause, "a rule file is an entry under `data` that has a `domain`"));
            }
            if let Some(root) = self.roots.first() {
                let fault = Span::default()
                    .fault("no domain is defined, so nothing is limited", self.what_was_read());
                loaded.warnings.add(&Source::named(name_of(root)), fault);
            }
        }
        Ok(loaded)
    }

    pub fn tests(&self) -> Result<Vec<super::TestCase>, Problems> {
        let mut totals = yaml::ReadTotals::default();
        let mut report = super::problem::Report::default();
        let read = |(path, bytes): &(PathBuf, Vec<u8>)| {
            yaml::read_tests(&name_of(path), bytes, &mut totals, &mut report)
        };
        let tests = self.contents.iter().flat_map(read).collect();
        if report.errors.is_empty() { Ok(tests) } else { Err(report.errors) }
    }

    /// For someone who expected rules, and got none.
    pub fn what_was_read(&self) -> String {
        let roots =
            self.roots.iter().map(|root| name_of(&path::absolute(root).unwrap_or_else(|_| root.clone())));
        let mut text = match list(self.contents.iter().map(|(path, _)| name_of(path))) {
            none if none.is_empty() => format!("found no rule files in {}", list(roots)),
            names => format!("read {} and found no rules in {names}", list(roots)),
        };
        if !self.passed_over.is_empty() {
            text += "; passed over ";
            text += &list(self.passed_over.iter().map(|(path, why)| format!("{} ({why})", name_of(path))));
        }
        text
    }

    /// For files that are there, but define nothing.
    pub fn refuse_as_blank(&self) -> Option<Problems> {
        let remedy = "if a write was cut short, write it again; to limit nothing, leave a `domain:` line";
        self.contents.first().map(|(path, _)| refusal(path, "no rule file defines a domain any more", remedy))
    }

    pub fn of(files: &[(&str, impl AsRef<[u8]>)]) -> Self {
        let contents = files.iter().map(|(name, bytes)| (name.into(), bytes.as_ref().to_vec())).collect();
        Self { contents, ..Self::default() }
    }
}

#[derive(Default)]
struct FileFinder {
    files: Files,
    /// Real paths, so that a file with several names is read once.
    seen: HashSet<PathBuf>,
    entries: usize,
}

impl FileFinder {
    fn walk(&mut self, root: &Path, selection: &Selection) -> Result<(), Problems> {
        let kind = fs::metadata(root).map_err(|error| match error.kind() {
            ErrorKind::NotFound => refusal(
                root,
                "no such rule file or folder",
                "correct the path, or run `ratelimitd init` for examples",
            ),
            _ => unreadable(root, &error),
        })?;
        if !kind.is_dir() && !kind.is_file() {
            return Err(refusal(root, "this is neither a file nor a folder", "save the rules in a file"));
        }
        let mut walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
        while let Some(entry) = walk.next() {
            self.entries += 1;
            if self.entries > MAX_ENTRIES {
                let cause = format!("rule folders are limited to {MAX_ENTRIES} entries");
                return Err(refusal(root, &cause, "give a folder that holds only rules"));
            }
            if let Ok(entry) = &entry
                && let Some(why) = selection.passes_over(entry.file_name(), entry.depth())
            {
                if entry.file_type().is_dir() {
                    walk.skip_current_dir();
                }
                self.files.passed_over.push((entry.path().to_owned(), why));
                continue;
            }
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) if entry.file_type().is_file() => self.add_file(entry.into_path())?,
                Ok(entry) => self.files.skipped.push((entry.into_path(), "this is not a regular file")),
                Err(error) => {
                    let path = error.path().unwrap_or(root);
                    if path
                        .file_name()
                        .is_none_or(|name| selection.passes_over(name, error.depth()).is_none())
                    {
                        self.skip_broken_link(path, &error)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn skip_broken_link(&mut self, path: &Path, error: &walkdir::Error) -> Result<(), Problems> {
        // A link back to a folder above leads only to files that are read anyway.
        let Some(error) = error.io_error() else {
            return Ok(());
        };
        if error.kind() == ErrorKind::PermissionDenied || !path.is_symlink() || path.exists() {
            return Err(unreadable(path, error));
        }
        self.files.skipped.push((path.to_owned(), "this link leads nowhere"));
        Ok(())
    }

    fn add_file(&mut self, path: PathBuf) -> Result<(), Problems> {
        if self.seen.insert(fs::canonicalize(&path).map_err(|error| unreadable(&path, &error))?) {
            self.files.contents.push((path, Vec::new()));
        }
        Ok(())
    }
}

fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(MAX_NAMES_SHOWN);
    let first = items.take(MAX_NAMES_SHOWN).collect::<Vec<_>>().join(", ");
    if more == 0 { first } else { format!("{first} and {more} more") }
}

fn name_of(path: &Path) -> String {
    path.to_string_lossy().replace(char::is_control, "\u{fffd}")
}

fn refusal(path: &Path, cause: &str, remedy: &str) -> Problems {
    Problems::error(&Source::named(name_of(path)), Span::default().fault(cause, remedy))
}

fn unreadable(path: &Path, error: &io::Error) -> Problems {
    refusal(path, &format!("cannot be read: {error}"), "check the path and its permissions")
}
