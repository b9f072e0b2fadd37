//! The last good rules of the domains that have the same files. It is named for the first of them.
//!
//! It is packed as JSON, compressed with gzip. A later release may add fields, and never changes one.

use std::{
    borrow::Cow,
    hash::Hasher,
    io::{BufReader, BufWriter, Read},
    path::{Component, Path},
    sync::Arc,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::engine::{
    clock::Moment,
    rules::{RuleFile, RulePath},
};

const VERSION: u32 = 1;

/// Twice what all rule files may have, since JSON escapes some of it.
const MAX_JSON_BYTES: u64 = 512 << 20;

pub struct Record {
    pub(super) loaded_at: Moment,
    pub(super) packed: Vec<u8>,
    /// Of `packed`.
    pub(super) digest: u64,
    /// The domains and the digests of the files, if this process packed it.
    made_of: (Vec<Arc<str>>, Vec<u128>),
}

#[derive(Serialize, Deserialize)]
struct Contents<'a> {
    version: u32,
    domains: Vec<String>,
    files: Vec<StoredFile<'a>>,
}

#[derive(Serialize, Deserialize)]
struct StoredFile<'a> {
    /// From the rule folder down.
    path: Cow<'a, str>,
    text: Cow<'a, str>,
}

impl Record {
    pub(super) fn stored(loaded_at: Moment, packed: Vec<u8>) -> Self {
        let mut hasher = SipHasher13::new();
        hasher.write(&packed);
        Self { loaded_at, digest: hasher.finish(), packed, made_of: Default::default() }
    }

    pub(super) fn pack(
        loaded_at: Moment,
        domains: Vec<Arc<str>>,
        files: &[Arc<RuleFile>],
    ) -> anyhow::Result<Self> {
        let stored = files.iter().map(|file| StoredFile {
            path: file.path.within.to_string_lossy(),
            text: String::from_utf8_lossy(file.contents().unwrap_or_default()),
        });
        let names = domains.iter().map(|domain| domain.to_string()).collect();
        let mut writer = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
        serde_json::to_writer(
            &mut writer,
            &Contents { version: VERSION, domains: names, files: stored.collect() },
        )?;
        let packed = writer.into_inner().map_err(|error| error.into_error())?.finish()?;
        Ok(Self { made_of: (domains, super::digests(files)), ..Self::stored(loaded_at, packed) })
    }

    pub(super) fn is_of(&self, domains: &[Arc<str>], sources: &[u128]) -> bool {
        self.made_of.0 == domains && self.made_of.1 == sources
    }

    /// The domains, and the files as if they lay under `root`. Nothing is ever read from those paths.
    pub(super) fn unpack(&self, root: &Path) -> Option<(Vec<String>, Vec<Arc<RuleFile>>)> {
        let json = BufReader::new(GzDecoder::new(&*self.packed).take(MAX_JSON_BYTES));
        let contents =
            serde_json::from_reader(json).ok().filter(|it: &Contents<'_>| it.version == VERSION)?;
        let folder = if root.is_file() { root.parent()? } else { root };
        let files = contents.files.into_iter().map(|StoredFile { path, text }| {
            let within =
                Path::new(&*path).components().filter(|it| matches!(it, Component::Normal(_))).collect();
            let path = RulePath { whole: folder.join(&within), within };
            Arc::new(RuleFile::new(path, text.into_owned().into_bytes()))
        });
        Some((contents.domains, files.collect()))
    }
}
