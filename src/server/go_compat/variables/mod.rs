//! Running in the place of envoyproxy/ratelimit: its variables become flags of `serve`.

mod arguments;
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

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use clap::Command;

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
        let is_renamed = arguments.first().is_some_and(|program| Path::new(program).ends_with("ratelimit"));
        let is_set = |name: &str| variables.get(&OsString::from(name)).is_some_and(|value| !value.is_empty());
        let start = arguments::start_of_serve(command, &arguments);
        let Some(start) = start.filter(|_| is_renamed || is_set("RUNTIME_ROOT") || is_set("CONFIG_TYPE"))
        else {
            return Ok(Self { arguments, notes: Vec::new(), is_drop_in: false });
        };

        let own = Arguments::sort(command, arguments.split_off(start), is_renamed);
        let (flags, notes) = translate(command, &own.flags, variables).finish()?;
        // Ours come first, where no mistake in the others can get a password into a message.
        arguments.extend(flags.into_iter().map(OsString::from).chain(own.kept));
        Ok(Self { arguments, notes: [own.notes, notes].concat(), is_drop_in: true })
    }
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
