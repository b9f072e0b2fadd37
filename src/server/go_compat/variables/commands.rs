//! In a pod of the Go service, the commands that read rule files read the same ones as the service.

use std::{ffi::OsString, path::Path};

use clap::{Arg, Command, parser::ValueSource};

use super::{Variables, decisions, rules, translation::Translation};

/// The Go service has no rules unless one of these is set, or the folder exists.
const RULE_VARIABLES: [&str; 4] =
    ["CONFIG_TYPE", "RUNTIME_ROOT", "RUNTIME_SUBDIRECTORY", "RUNTIME_WATCH_ROOT"];
const RULE_FOLDER: &str = "/srv/runtime_data";

/// The flags that say where the rules are and what they mean. The store is never among them.
const RULE_FLAGS: [&str; 10] = [
    "rules",
    "rules-named",
    "dot-files",
    "merge-domains",
    "keep-mapped-addresses",
    "calendar-months",
    "week-start",
    "year-start",
    "count-rejected",
    "quota-mode",
];

/// Whether this container was written for the Go service. Names such as REDIS_URL and LOG_LEVEL prove
/// nothing: many platforms set them for every container.
pub fn is_set_up_for_go(variables: &Variables) -> bool {
    let is_set = |name| variables.get(&OsString::from(name)).is_some_and(|value| !value.is_empty());
    RULE_VARIABLES.into_iter().any(is_set) || Path::new(RULE_FOLDER).is_dir()
}

/// The flags to add to a command that reads rules and names none. An error has a line for each bad variable.
pub fn rule_flags(
    program: &Command,
    arguments: &[OsString],
    variables: &Variables,
) -> Result<Vec<String>, Vec<String>> {
    // A mistake is reported when the arguments are parsed for use.
    let Ok(all_matches) = program.clone().try_get_matches_from(arguments) else { return Ok(Vec::new()) };
    let mut command = program;
    let mut matches = &all_matches;
    while let Some((name, below)) = matches.subcommand() {
        command = command.find_subcommand(name).unwrap_or(command);
        matches = below;
    }
    let is_given = |flag: &Arg| {
        matches.value_source(flag.get_id().as_str()).is_some_and(|source| source != ValueSource::DefaultValue)
    };
    let is_open = |long| command.get_arguments().any(|flag| flag.get_long() == Some(long) && !is_given(flag));
    let has_rule_paths = command.get_name() == "check" && command.get_positionals().any(is_given);
    if all_matches.subcommand().is_none() || !is_open("rules") || has_rule_paths {
        return Ok(Vec::new());
    }

    let no_flags = Variables::new();
    let mut go = Translation::new(program, &no_flags, variables);
    rules::map(&mut go);
    decisions::map(&mut go);
    let (mut flags, _notes) = go.finish()?;
    let sets = |flag: &str, long: &str| flag.trim_start_matches('-').split('=').next() == Some(long);
    if !flags.iter().any(|flag| sets(flag, "rules")) {
        return Err(vec!["this service takes its rules over xDS; name rule files with --rules".to_owned()]);
    }
    flags.retain(|flag| RULE_FLAGS.into_iter().any(|long| sets(flag, long) && is_open(long)));
    Ok(flags)
}
