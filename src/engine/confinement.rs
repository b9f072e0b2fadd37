//! The domains to which an operator is confined.

use std::sync::Arc;

use super::descriptor::notation;

/// The default confines nothing. Clones share the names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Confinement(Option<Arc<[String]>>);

impl Confinement {
    pub fn to(domains: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(Some(domains.into_iter().map(Into::into).collect()))
    }

    /// `None` if all domains are allowed.
    pub fn domains(&self) -> Option<&[String]> {
        self.0.as_deref()
    }

    pub fn is_confined(&self) -> bool {
        self.0.is_some()
    }

    pub fn allows(&self, domain: impl AsRef<[u8]>) -> bool {
        self.any(|allowed| allowed == domain.as_ref())
    }

    /// The same, for a domain as [`notation::write_text`] has written it.
    pub fn allows_written(&self, domain: &str) -> bool {
        self.any(|allowed| notation::write_text(allowed) == domain)
    }

    fn any(&self, is_it: impl Fn(&[u8]) -> bool) -> bool {
        self.domains().is_none_or(|domains| domains.iter().any(|domain| is_it(domain.as_bytes())))
    }
}
