//! Loading each domain by itself.
//!
//! A file is broken if it has an error, has been emptied, defines a domain that belongs to another, or closes a
//! circle of routes. Its own domains then stay on their last good rules, and all others load.
//! Only what has changed is parsed and built.

mod attempt;
mod cache;
mod claims;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

pub use self::cache::Work;
use self::{attempt::Attempt, cache::Cache};
use super::{Files, Loaded, Options, Problems, RuleFile, RuleSet};

/// For each domain, the files of its last good rules.
pub type LastGood = BTreeMap<Arc<str>, Vec<Arc<RuleFile>>>;

pub struct Loader {
    options: Options,
    cache: Cache,
    last_good: LastGood,
    /// Those of the load before.
    files: Vec<Arc<RuleFile>>,
}

/// What came of a load.
pub struct Load {
    /// With the last good rules of the broken domains.
    pub rules: RuleSet,
    /// In the order of their names.
    pub broken: Vec<Broken>,
    /// Of all files, in their order. Empty only if no domain is broken.
    pub errors: Problems,
    /// By the domain that they are about, if any.
    pub warnings: BTreeMap<Option<Arc<str>>, Problems>,
    /// Whether a file defines nothing, which is an error if it once did.
    pub has_blank_file: bool,
    pub work: Work,
}

pub struct Broken {
    /// For a file that has no domain of its own, the file's path in the rule folder.
    pub domain: Arc<str>,
    pub errors: Problems,
    /// Whether its last good rules are in force.
    pub has_rules: bool,
    /// Whether limits may be missing for it, so that no service should start.
    pub prevents_start: bool,
}

impl Loader {
    pub fn new(options: Options) -> Self {
        Self { options, cache: Cache::new(options), last_good: LastGood::new(), files: Vec::new() }
    }

    /// With `all_or_nothing`, a load that has errors is to be thrown away, and the last good rules stay as they were.
    pub fn load(&mut self, files: &Files) -> Load {
        self.cache.begin_load(files.all(), &self.files);
        self.files = files.all().to_vec();
        let (load, in_force) = Attempt::new(self.options, &mut self.cache, &self.last_good, files).finish();
        self.cache.end_load();
        if load.errors.is_empty() || !self.options.all_or_nothing {
            self.last_good = in_force;
        }
        load
    }

    /// The files of the rules in force.
    pub fn last_good(&self) -> &LastGood {
        &self.last_good
    }

    /// Takes the last good rules of an earlier process in place of its own, for the next load.
    pub fn remember(&mut self, last_good: LastGood) {
        self.last_good = last_good;
    }
}

/// For a source that loads all or nothing.
impl From<Loaded> for Load {
    fn from(Loaded { rules, warnings }: Loaded) -> Self {
        let warnings = [(None, warnings)].into();
        let errors = Problems::errors();
        Self { rules, broken: Vec::new(), errors, warnings, has_blank_file: false, work: Work::default() }
    }
}

impl Load {
    pub fn prevents_start(&self) -> bool {
        self.broken.iter().any(|broken| broken.prevents_start)
    }

    /// Fails if any domain is broken.
    pub fn whole(self) -> Result<Loaded, Problems> {
        if !self.errors.is_empty() {
            return Err(self.errors);
        }
        let mut warnings = Problems::warnings();
        self.warnings.values().for_each(|of_domain| warnings.extend(of_domain));
        Ok(Loaded { rules: self.rules, warnings })
    }
}
