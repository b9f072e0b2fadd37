//! What a store can do. It is known before the store connects, so that rules can be checked without it.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capabilities {
    /// The store, as sentences name it.
    pub store: &'static str,
    /// Whether it can count any limit, and not only one plain fixed window for each rule.
    pub any_limit: bool,
    /// Whether all who share its counters can also share overrides and records of usage.
    pub shared_data: bool,
    /// Whether it keeps plain windows under the Go service's keys, which cannot follow an anchor.
    pub go_keys: bool,
}

impl Capabilities {
    /// Those of the memory store, which lacks nothing.
    pub const ALL: Self = Self { store: "memory", any_limit: true, shared_data: true, go_keys: false };

    /// Why the store cannot count a limit that has `what`, if it cannot.
    pub fn refuses_limit_with(&self, what: &str) -> Option<String> {
        let store = self.store;
        (!self.any_limit).then(|| format!("{store} keeps only plain fixed windows, and cannot serve {what}"))
    }

    /// Why the store cannot serve `what`, which every replica must see, if it cannot.
    pub fn refuses_shared(&self, what: &str) -> Option<String> {
        let store = self.store;
        (!self.shared_data)
            .then(|| format!("{store} keeps only counters, so replicas could not share {what}"))
    }
}

impl Default for Capabilities {
    fn default() -> Self {
        Self::ALL
    }
}
