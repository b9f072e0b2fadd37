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
    /// Whether a restart would lose all data although nobody has chosen that: the default folder cannot be written.
    pub would_lose_data: bool,
}

impl Capabilities {
    /// Those of the memory store, which lacks nothing.
    pub const ALL: Self =
        Self { store: "memory", any_limit: true, shared_data: true, go_keys: false, would_lose_data: false };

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

    /// Why `what` cannot be kept, and the remedy, if it cannot.
    pub fn refuses_to_keep(&self, what: &str) -> Option<(String, &'static str)> {
        const REMEDY: &str = "set --state-dir to a folder that can be written, or a Redis --store; --state-dir none accepts the loss";
        let cause =
            || format!("a restart would lose {what}, since the default state folder cannot be written");
        self.would_lose_data.then(|| (cause(), REMEDY))
    }
}

impl Default for Capabilities {
    fn default() -> Self {
        Self::ALL
    }
}
