//! Finds and reads rule files.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    fs,
    hash::Hash,
    io::{self, ErrorKind},
    path::{self, Path, PathBuf},
    sync::Arc,
};

use siphasher::sip128::{Hasher128, SipHasher13};
use walkdir::WalkDir;

use super::{
    Loaded, Loader, Options, Problems, RuleFile, RulePath,
    problem::{Source, Span},
    rule_file::{name_of, refusal, unreadable},
    yaml,
};

/// For each file or folder in the rule folder, so that none can take all of `MAX_BYTES_IN_ALL`.
const MAX_BYTES: u64 = 64 << 20;
const MAX_BYTES_IN_ALL: u64 = 256 << 20;
const MAX_ENTRIES: usize = 200_000;

const MAX_NAMES_SHOWN: usize = 10;

const BACKUP_ENDINGS: [&str; 10] =
    ["~", "#", ".bak", ".orig", ".rej", ".swo", ".swp", ".tmp", "___jb_old___", "___jb_tmp___"];

/// The bytes of every rule file.
#[derive(Clone, Debug, Default)]
pub struct Files {
    /// In the order of their paths. Some may not have been readable.
    contents: Vec<Arc<RuleFile>>,
    /// Those that are still to be read.
    found: Vec<RulePath>,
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
        let files = Self::find(paths, selection)?.fill(|path, room| RuleFile::read(path, room).map(Arc::new));
        match files.contents.iter().find_map(|file| file.contents().err()) {
            Some(problems) => Err(problems.clone()),
            None => Ok(files),
        }
    }

    /// Finds the files, and reads none yet.
    pub fn find(paths: &[PathBuf], selection: &Selection) -> Result<Self, Problems> {
        let mut finder = FileFinder::default();
        paths.iter().try_for_each(|path| finder.walk(path, selection))?;
        finder.files.found.sort();
        finder.files.roots = paths.to_vec();
        Ok(finder.files)
    }

    /// Reads the files that were found. `read` is as [`RuleFile::read`], but may know a file already.
    pub fn fill(mut self, mut read: impl FnMut(&RulePath, u64) -> Option<Arc<RuleFile>>) -> Self {
        let mut room_in_all = MAX_BYTES_IN_ALL;
        let mut rooms = HashMap::new();
        for path in std::mem::take(&mut self.found) {
            let room = rooms.entry(path.top().to_owned()).or_insert(MAX_BYTES);
            let file = read(&path, room_in_all.min(*room)).unwrap_or_else(|| {
                let cause = if *room <= room_in_all {
                    format!(
                        "a rule file, or a folder in the rule folder, is limited to {} MiB",
                        MAX_BYTES >> 20
                    )
                } else {
                    format!("rule files are limited to {} MiB in all", MAX_BYTES_IN_ALL >> 20)
                };
                let remedy = "move out what is not a rule file, or use patterns for fewer rules";
                Arc::new(RuleFile::refused(path.clone(), refusal(&path.whole, &cause, remedy)))
            });
            *room -= file.length();
            room_in_all -= file.length();
            self.contents.push(file);
        }
        self.contents.sort_by(|a, b| a.path.cmp(&b.path));
        self
    }

    pub fn all(&self) -> &[Arc<RuleFile>] {
        &self.contents
    }

    /// These files, but one that has changed since `just_before` is as it was in `earlier`, or is left out.
    pub fn settled(&self, just_before: &Self, earlier: &Self) -> Self {
        let steady: HashSet<_> = just_before.contents.iter().map(|file| file.digest).collect();
        let earlier: HashMap<_, _> = earlier.contents.iter().map(|file| (&file.path.whole, file)).collect();
        let settled = |file| Some(file).filter(|file: &&Arc<RuleFile>| steady.contains(&file.digest));
        let contents =
            self.contents.iter().filter_map(|file| settled(file).or(earlier.get(&file.path.whole).copied()));
        Self { contents: contents.cloned().collect(), ..self.clone() }
    }

    /// Files with equal hashes compile to equal rules. An editor's swap file, which comes and goes, is no change.
    pub fn hash(&self) -> u128 {
        let mut hasher = SipHasher13::new();
        self.contents.iter().for_each(|file| file.digest.hash(&mut hasher));
        self.skipped.hash(&mut hasher);
        hasher.finish128().as_u128()
    }

    pub fn is_empty(&self) -> bool {
        self.contents.is_empty()
    }

    /// Fails if any domain is broken.
    pub fn compile(&self, options: Options) -> Result<Loaded, Problems> {
        Loader::new(options).load(self).whole()
    }

    /// Those about no one domain.
    pub(super) fn warnings(&self, define_nothing: bool) -> Problems {
        let mut warnings = Problems::warnings();
        for (path, cause) in &self.skipped {
            let fault = Span::default().fault(*cause, "it is left out; mend or remove it");
            warnings.add(&Source::named(name_of(path)), fault);
        }
        if let Some(root) = self.roots.first().filter(|_| define_nothing) {
            let fault =
                Span::default().fault("no domain is defined, so nothing is limited", self.what_was_read());
            warnings.add(&Source::named(name_of(root)), fault);
        }
        warnings
    }

    pub fn tests(&self) -> Result<Vec<super::TestCase>, Problems> {
        let mut totals = yaml::ReadTotals::default();
        let mut report = super::problem::Report::default();
        let read = |file: &Arc<RuleFile>| {
            yaml::read_tests(&file.name(), file.contents().unwrap_or_default(), &mut totals, &mut report)
        };
        let tests = self.contents.iter().flat_map(read).collect();
        if report.errors.is_empty() { Ok(tests) } else { Err(report.errors) }
    }

    /// For someone who expected rules, and got none.
    pub fn what_was_read(&self) -> String {
        let roots =
            self.roots.iter().map(|root| name_of(&path::absolute(root).unwrap_or_else(|_| root.clone())));
        let mut text = match list(self.contents.iter().map(|file| name_of(&file.path.whole))) {
            none if none.is_empty() => format!("found no rule files in {}", list(roots)),
            names => format!("read {} and found no rules in {names}", list(roots)),
        };
        if !self.passed_over.is_empty() {
            text += "; passed over ";
            text += &list(self.passed_over.iter().map(|(path, why)| format!("{} ({why})", name_of(path))));
        }
        text
    }

    /// The names are taken to lie in a rule folder.
    pub fn of(files: &[(&str, impl AsRef<[u8]>)]) -> Self {
        let file = |name: &str, bytes: &[u8]| {
            RuleFile::new(RulePath::under(Path::new(""), name.into()), bytes.into())
        };
        let contents = files.iter().map(|(name, bytes)| Arc::new(file(name, bytes.as_ref()))).collect();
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
                Ok(entry) if entry.file_type().is_file() => {
                    self.add_file(RulePath::under(root, entry.into_path()))
                }
                Ok(entry) => self.files.skipped.push((entry.into_path(), "this is not a regular file")),
                Err(error) => {
                    let path = error.path().unwrap_or(root);
                    if path
                        .file_name()
                        .is_none_or(|name| selection.passes_over(name, error.depth()).is_none())
                    {
                        self.note_unreadable(root, path, &error)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Only a rule folder that cannot be read itself is an error of all rules.
    fn note_unreadable(&mut self, root: &Path, path: &Path, error: &walkdir::Error) -> Result<(), Problems> {
        // A link back to a folder above leads only to files that are read anyway.
        let Some(error) = error.io_error() else {
            return Ok(());
        };
        if path == root {
            return Err(unreadable(path, error));
        }
        if error.kind() == ErrorKind::PermissionDenied || !path.is_symlink() || path.exists() {
            self.refuse(RulePath::under(root, path.to_owned()), error);
        } else {
            self.files.skipped.push((path.to_owned(), "this link leads nowhere"));
        }
        Ok(())
    }

    fn add_file(&mut self, path: RulePath) {
        match fs::canonicalize(&path.whole) {
            Ok(real) => self.files.found.extend(self.seen.insert(real).then_some(path)),
            Err(error) => self.refuse(path, &error),
        }
    }

    fn refuse(&mut self, path: RulePath, error: &io::Error) {
        let problems = unreadable(&path.whole, error);
        self.files.contents.push(Arc::new(RuleFile::refused(path, problems)));
    }
}

fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(MAX_NAMES_SHOWN);
    let first = items.take(MAX_NAMES_SHOWN).collect::<Vec<_>>().join(", ");
    if more == 0 { first } else { format!("{first} and {more} more") }
}
