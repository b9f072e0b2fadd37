//! Running in the place of envoyproxy/ratelimit: its variables become flags of `serve`.

mod arguments;
mod commands;
mod decisions;
mod listeners;
mod memcached;
mod redis;
mod rules;
mod telemetry;
#[cfg(test)]
mod tests;
mod translation;
mod unneeded;

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::Path,
};

use clap::Command;

pub use self::commands::is_set_up_for_go;
use self::{arguments::Arguments, translation::Translation};

type Variables = BTreeMap<OsString, OsString>;

/// The command line to parse, and what to tell the operator once there is a log.
pub struct Invocation {
    pub arguments: Vec<OsString>,
    pub notes: Vec<String>,
    /// Whether the Go service's variables were read.
    pub is_drop_in: bool,
}

impl Invocation {
    /// `command` is the whole command line, with the flags of `serve` at its top. An error has a
    /// line for each bad variable.
    pub fn new(
        command: &Command,
        mut arguments: Vec<OsString>,
        variables: &Variables,
    ) -> Result<Self, Vec<String>> {
        let is_renamed = is_renamed(&arguments);
        let start = arguments::start_of_serve(command, &arguments);
        if start.is_none() && (is_renamed || is_set_up_for_go(variables)) {
            let flags = commands::rule_flags(command, &arguments, variables)?;
            let end = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
            arguments.splice(end..end, flags.into_iter().map(OsString::from));
        }
        let Some(start) = start.filter(|_| is_drop_in(&arguments, variables)) else {
            return Ok(Self { arguments, notes: Vec::new(), is_drop_in: false });
        };

        let own = Arguments::sort(command, arguments.split_off(start), is_renamed);
        let (flags, notes) = translate(command, &own.flags, variables).finish()?;
        // Ours come first, where no mistake in the others can get a password into a message.
        arguments.extend(flags.into_iter().map(OsString::from).chain(own.kept));
        Ok(Self { arguments, notes: [own.notes, notes].concat(), is_drop_in: true })
    }

    /// Whether this starts a service whose log is JSON. It can be told even if other settings are wrong.
    pub fn logs_json(command: &Command, arguments: &[OsString], variables: &Variables) -> bool {
        let Some(start) = arguments::start_of_serve(command, arguments) else { return false };
        let own = Arguments::sort(command, arguments[start..].to_vec(), false);
        let go_format = variables.get(OsStr::new("LOG_FORMAT")).filter(|_| is_drop_in(arguments, variables));
        let own_format = Translation::new(command, &own.flags, variables).own("log-format");
        let format = own_format.or(go_format.map(OsString::as_os_str));
        format.is_some_and(|format| format.to_string_lossy().trim().eq_ignore_ascii_case("json"))
    }
}

fn is_renamed(arguments: &[OsString]) -> bool {
    arguments.first().is_some_and(|program| Path::new(program).ends_with("ratelimit"))
}

/// Whether `serve` reads the Go service's variables.
fn is_drop_in(arguments: &[OsString], variables: &Variables) -> bool {
    let is_set = |name| variables.get(OsStr::new(name)).is_some_and(|value| !value.is_empty());
    is_renamed(arguments) || is_set("RUNTIME_ROOT") || is_set("CONFIG_TYPE")
}

fn translate<'a>(
    command: &'a Command,
    own_flags: &'a Variables,
    variables: &'a Variables,
) -> Translation<'a> {
    let mut go = Translation::new(command, own_flags, variables);
    for area in [listeners::map, rules::map, redis::map, decisions::map, telemetry::map, unneeded::map] {
        area(&mut go);
    }
    go
}
