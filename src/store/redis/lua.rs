//! The counters' scripts, each put together from files in `lua/`. Redis builds every function of a script anew for
//! each run, so a job's script has only the files that it needs.

use std::{ops::BitOr, sync::OnceLock};

use super::job::Script;

macro_rules! files {
    ($($file:literal),*) => { concat!($(include_str!(concat!("lua/", $file, ".lua"))),*) };
}

macro_rules! single {
    ($kind:literal $(, $file:literal)*) => {
        concat!(
            files!("numbers", "times", "kinds", "values", $($file,)* $kind),
            "local kind = ", $kind, "\n",
            files!("single")
        )
    };
}

pub static SINGLE_FIXED_WINDOW: Script = Script::new(single!("fixed_window", "windows"));
pub static SINGLE_SLIDING_COUNTER: Script = Script::new(single!("sliding_counter", "windows"));
pub static SINGLE_BUCKET: Script = Script::new(concat!(files!("bucket_shortcut"), single!("bucket")));

pub static RESET: Script = Script::new(files!("remove", "reset"));
pub static REMOVE: Script = Script::new(concat!(files!("remove"), "return {remove(#KEYS)}"));

/// What a job of `main.lua` needs. Each includes those that it builds on.
#[derive(Clone, Copy)]
pub struct Parts(u16);

impl Parts {
    pub const NONE: Self = Self(0);
    const STRINGS: Self = Self(1);
    pub const FIXED_WINDOW: Self = Self(1 << 1).and(Self::STRINGS);
    pub const OTHER_WINDOWS: Self = Self(1 << 2).and(Self::FIXED_WINDOW);
    pub const BUCKET: Self = Self(1 << 3).and(Self::STRINGS);
    pub const LOG: Self = Self(1 << 4);
    pub const OPERATIONS: Self = Self(1 << 5).and(Self::STRINGS);
    pub const MARKS: Self = Self(1 << 6).and(Self::STRINGS);
    pub const RESTRICTIONS: Self = Self(1 << 7);
    pub const LOCKOUT: Self = Self(1 << 8).and(Self::RESTRICTIONS).and(Self::STRINGS);
    pub const LEASES: Self = Self(1 << 9).and(Self::RESTRICTIONS);
    pub const SHARES: Self = Self(1 << 10).and(Self::RESTRICTIONS);
    pub const RESERVATIONS: Self = Self(1 << 11).and(Self::RESTRICTIONS);
    const COMBINATIONS: usize = 1 << 12;

    /// In the order in which a script has them.
    const FILES: &[(Self, &str)] = &[
        (Self::NONE, files!("numbers", "times", "kinds")),
        (Self::STRINGS, files!("values")),
        (Self::FIXED_WINDOW, files!("windows", "fixed_window")),
        (Self::OTHER_WINDOWS, files!("fixed_window_kinds", "sliding_counter")),
        (Self::BUCKET, files!("bucket")),
        (Self::BUCKET.and(Self::OPERATIONS), files!("bucket_repair")),
        (Self::LOG, files!("log")),
        (Self::NONE, files!("main")),
        (Self::OPERATIONS, files!("operations")),
        (Self::LOCKOUT, files!("lockout")),
        (Self::LEASES, files!("leases")),
        (Self::SHARES, files!("shares")),
        (Self::RESERVATIONS, files!("reservations")),
        (Self::RESTRICTIONS, files!("restrictions")),
        (Self::MARKS, files!("marks")),
        (Self::NONE, files!("run")),
    ];

    const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn script(self) -> &'static Script {
        static SCRIPTS: [OnceLock<Box<Script>>; Parts::COMBINATIONS] =
            [const { OnceLock::new() }; Parts::COMBINATIONS];
        SCRIPTS[usize::from(self.0)].get_or_init(|| {
            let files = Self::FILES.iter().filter(|(parts, _)| self.0 & parts.0 == parts.0);
            Box::new(Script::new(files.map(|(_, text)| *text).collect::<String>().leak()))
        })
    }
}

impl BitOr for Parts {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.and(other)
    }
}
