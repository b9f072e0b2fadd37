//! Rules, ready for a limiter.

use std::{fmt, path::Path, sync::Arc};

use crate::engine::{
    decision::ActiveRules,
    overrides::{Override, OverrideCause, OverrideChange, OverrideError, RuleNames, check_id},
    rules::{Files, Options, Problems},
    stats::LimitRegistry,
};

/// Rules that have been checked, in the format that the service reads. Clones are cheap.
///
/// There is no queue in the library, so a limit with `on_reject: enqueue` only refuses.
///
/// ```
/// use ratelimitd::Rules;
///
/// let typo = "{domain: shop, descriptors: [{key: user, rate_limit: {unit: minuet}}]}";
/// let error = Rules::from_yaml(typo).unwrap_err();
/// assert!(error.to_string().contains("did you mean `minute`?"));
/// ```
#[derive(Clone)]
pub struct Rules {
    pub(super) active: Arc<ActiveRules>,
    warnings: Arc<[String]>,
}

/// Why rules were refused. It shows each mistake with its line, its cause and a remedy.
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct RulesError(Problems);

impl Rules {
    /// Reads YAML text, which may hold several domains with `---` between them.
    pub fn from_yaml(text: &str) -> Result<Self, RulesError> {
        Self::compile(&Files::of(&[("rules", text)]))
    }

    /// Reads a file, or every rule file in a folder and below it.
    ///
    /// ```
    /// let rules = ratelimitd::Rules::from_path("config")?;
    /// # Ok::<(), ratelimitd::RulesError>(())
    /// ```
    pub fn from_path(path: impl AsRef<Path>) -> Result<Self, RulesError> {
        Self::compile(&Files::read(&[path.as_ref().to_owned()]).map_err(RulesError)?)
    }

    /// What is valid but seldom meant, one line for each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What to write for an override, if these rules have all that it names.
    pub(super) fn checked(
        rules: &ActiveRules,
        id: &str,
        definition: Override,
        go_keys: bool,
    ) -> Result<OverrideChange, OverrideError> {
        let checked =
            check_id(id).and_then(|()| RuleNames::of(rules).with_go_keys(go_keys).check(&definition));
        checked
            .map(|()| (id.to_owned(), Some(definition)))
            .map_err(|cause| OverrideError(OverrideCause::Invalid(cause)))
    }

    fn compile(files: &Files) -> Result<Self, RulesError> {
        let loaded = files.compile(Options::default()).map_err(RulesError)?;
        let no_domain = (loaded.rules.domain_count() == 0 && loaded.warnings.is_empty())
            .then(|| "no domain is defined, so nothing is limited".to_owned());
        Ok(Self {
            warnings: loaded.warnings.lines().chain(no_domain).collect(),
            active: ActiveRules::new(loaded.rules, &LimitRegistry::default()).into(),
        })
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rules").field("rules", &self.active.rules().len()).finish_non_exhaustive()
    }
}

/// The same report, since this is what `unwrap` and a `main` that returns it print.
impl fmt::Debug for RulesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
