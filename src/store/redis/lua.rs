//! The counters' scripts, each put together from files in `lua/`.

use super::job::Script;

macro_rules! files {
    ($($file:literal),*) => { concat!($(include_str!(concat!("lua/", $file, ".lua"))),*) };
}

/// Every kind of counter, and every operation on them.
macro_rules! all_kinds {
    () => {
        files!(
            "numbers",
            "values",
            "windows",
            "fixed_window",
            "fixed_window_kinds",
            "sliding_counter",
            "bucket",
            "bucket_repair",
            "log",
            "main"
        )
    };
}

macro_rules! single {
    ($kind:literal $(, $file:literal)*) => {
        concat!(files!("numbers", "values", $($file,)* $kind), "local kind = ", $kind, "\n", files!("single"))
    };
}

pub static COUNTERS: Script = Script::new(concat!(all_kinds!(), files!("run")));
pub static COUNTERS_WITH_RESTRICTIONS: Script = Script::new(concat!(
    all_kinds!(),
    files!("lockout", "leases", "shares", "reservations", "restrictions", "run")
));

pub static MARKED_COUNTERS: Script = Script::new(concat!(all_kinds!(), files!("marks", "run")));
pub static MARKED_COUNTERS_WITH_RESTRICTIONS: Script = Script::new(concat!(
    all_kinds!(),
    files!("lockout", "leases", "shares", "reservations", "restrictions", "marks", "run")
));
pub static RESET: Script = Script::new(files!("remove", "reset"));

pub static SINGLE_FIXED_WINDOW: Script = Script::new(single!("fixed_window", "windows"));
pub static SINGLE_SLIDING_COUNTER: Script = Script::new(single!("sliding_counter", "windows"));
pub static SINGLE_BUCKET: Script = Script::new(concat!(files!("bucket_shortcut"), single!("bucket")));

pub static REMOVE: Script = Script::new(concat!(files!("remove"), "return {remove(#KEYS)}"));
