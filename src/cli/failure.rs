//! Says why a command failed, and gives its exit code.

use std::{io, process::ExitCode};

use serde_json::json;

use crate::{
    engine::{clock, rules::Problems},
    server::telemetry::logs,
};

/// The exit code for a flag or a variable that cannot be parsed.
const BAD_USAGE: u8 = 2;

/// How errors are written.
#[derive(Clone, Copy, PartialEq)]
pub enum ErrorFormat {
    Text,
    /// As lines of the service's JSON log, so that a collector keeps the reason why it did not start.
    Json,
}

impl ErrorFormat {
    fn print(self, message: &str) {
        let line = match self {
            Self::Text => format!("error: {message}"),
            Self::Json => {
                json!({"timestamp": clock::wall().to_timestamp(), "level": "ERROR", "message": message})
                    .to_string()
            }
        };
        logs::print(format!("{line}\n").as_bytes());
    }

    pub fn report(self, error: &anyhow::Error) -> ExitCode {
        // The reader of our output has seen enough, as `head` does.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        match error.downcast_ref::<Problems>() {
            Some(problems) if self == Self::Text => logs::print(format!("{problems}\n").as_bytes()),
            Some(problems) => problems.lines().for_each(|line| self.print(&line)),
            None => self.print(&format!("{error:#}")),
        }
        ExitCode::FAILURE
    }

    pub fn report_variables(self, errors: &[String]) -> ExitCode {
        for error in errors {
            self.print(error);
        }
        ExitCode::from(BAD_USAGE)
    }

    /// Prints help as it is, and a mistake as one line.
    pub fn report_usage(self, error: &clap::Error) -> ExitCode {
        if !error.use_stderr() {
            error.exit();
        }
        // A URL in the wrong place is quoted back, and may have a password in it.
        let login = regex::Regex::new("://[^'\n]*@").expect("a valid regex");
        let text = error.to_string();
        let text = login.replace_all(text.trim_start_matches("error: "), "://…@");
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let cause: Vec<_> =
            lines.take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more")).collect();
        self.print(&format!("{} (see --help)", cause.join(" ").replace(" tip:", ";")));
        ExitCode::from(BAD_USAGE)
    }
}
