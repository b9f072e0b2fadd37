//! A clock that a test sets for the programs that it starts. Their monotonic clocks stay true.

use std::{ffi::OsString, fs};

use jiff::Timestamp;
use tempfile::TempDir;

use super::{redis::Redis, service::Builder, temp_dir, tool, write_file};

pub struct FakeClock(TempDir);

impl FakeClock {
    /// A clock that runs on from this time.
    pub fn at(time: &str) -> Self {
        let clock = Self(temp_dir());
        clock.step_to(time);
        clock
    }

    #[expect(clippy::disallowed_methods, reason = "it is set by its distance from the real clock")]
    pub fn step_to(&self, time: &str) {
        let seconds = time.parse::<Timestamp>().unwrap().as_second() - Timestamp::now().as_second();
        let draft = self.0.path().join("draft");
        write_file(&draft, format!("{seconds:+}\n"));
        fs::rename(draft, self.0.path().join("offset")).unwrap();
    }

    pub fn service(&self, builder: Builder) -> Builder {
        self.variables().into_iter().fold(builder, |builder, (name, value)| builder.env(name, value))
    }

    pub fn redis(&self) -> Redis {
        let mut redis = Redis::stopped(&[]);
        redis.variables = self.variables();
        redis.restart();
        redis
    }

    fn variables(&self) -> Vec<(&'static str, OsString)> {
        vec![
            // Debian's Redis loads jemalloc, whose start deadlocks with libfaketime's. So libc's malloc goes first.
            ("LD_PRELOAD", format!("{} libc.so.6", tool("libfaketime").get_program().display()).into()),
            ("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset").into()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }
}
