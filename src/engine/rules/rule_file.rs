//! One rule file, as it was read.

use std::{
    ffi::OsStr,
    fs::File,
    hash::Hash,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use siphasher::sip128::{Hasher128, SipHasher13};

use super::{
    Problems,
    problem::{Source, Span},
};

/// Where a rule file is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RulePath {
    pub whole: PathBuf,
    /// From the rule folder down, which is the same on every replica.
    pub within: PathBuf,
}

#[derive(Debug)]
pub struct RuleFile {
    pub path: RulePath,
    /// Or why they cannot be had.
    contents: Result<Vec<u8>, Problems>,
    /// Files with equal digests compile to equal rules.
    pub digest: u128,
}

impl RulePath {
    /// `root` is what was asked for: a folder above the file, or the file itself.
    pub fn under(root: &Path, whole: PathBuf) -> Self {
        let below = whole.strip_prefix(root).ok().filter(|below| !below.as_os_str().is_empty());
        let within = below.map(Path::as_os_str).or(whole.file_name()).unwrap_or_default().into();
        Self { whole, within }
    }

    /// The entry of the rule folder that is this file, or holds it. Each has the bounds on rules to itself.
    pub(super) fn top(&self) -> &OsStr {
        self.within.iter().next().unwrap_or_default()
    }

    /// The names of the folders above it, from the top, and then its own without the extension.
    pub(super) fn names(&self) -> impl Iterator<Item = &OsStr> {
        self.within.parent().into_iter().flatten().chain(self.within.file_stem())
    }

    /// The topmost folder or file on this path that bears a domain's name.
    pub(super) fn place_named(&self, domain: &str) -> Option<&Path> {
        let is_named = |place: &&Path| {
            place.file_name() == Some(domain.as_ref())
                || *place == self.within && place.file_stem() == Some(domain.as_ref())
        };
        self.within.ancestors().filter(is_named).last()
    }
}

impl RuleFile {
    pub fn new(path: RulePath, bytes: Vec<u8>) -> Self {
        Self::holding(path, Ok(bytes))
    }

    pub(super) fn refused(path: RulePath, problems: Problems) -> Self {
        Self::holding(path, Err(problems))
    }

    fn holding(path: RulePath, contents: Result<Vec<u8>, Problems>) -> Self {
        let mut hasher = SipHasher13::new();
        (&path.whole, contents.as_ref().map_err(Problems::to_string)).hash(&mut hasher);
        Self { path, contents, digest: hasher.finish128().as_u128() }
    }

    /// `None` if it has more than `room` bytes.
    pub fn read(path: &RulePath, room: u64) -> Option<Self> {
        let mut bytes = Vec::new();
        let length = File::open(&path.whole).and_then(|file| match file.metadata()?.len() {
            length if length > room => Ok(length),
            length => {
                bytes.reserve_exact(length as usize);
                Ok(file.take(room + 1).read_to_end(&mut bytes)? as u64)
            }
        });
        match length {
            Ok(length) => (length <= room).then(|| Self::new(path.clone(), bytes)),
            Err(error) => Some(Self::refused(path.clone(), unreadable(&path.whole, &error))),
        }
    }

    pub fn contents(&self) -> Result<&[u8], &Problems> {
        self.contents.as_deref()
    }

    pub fn length(&self) -> u64 {
        self.contents().map_or(0, |bytes| bytes.len() as u64)
    }

    /// As messages show it.
    pub(super) fn name(&self) -> Arc<str> {
        name_of(&self.path.whole).into()
    }
}

pub(super) fn name_of(path: &Path) -> String {
    path.to_string_lossy().replace(char::is_control, "\u{fffd}")
}

pub(super) fn refusal(path: &Path, cause: &str, remedy: &str) -> Problems {
    Problems::error(&Source::named(name_of(path)), Span::default().fault(cause, remedy))
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> Problems {
    refusal(path, &format!("cannot be read: {error}"), "check the path and its permissions")
}
