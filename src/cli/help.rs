//! Keeps `-h` short. Of the service's flags it shows only the common ones, and `--help` shows all.

use std::collections::HashSet;

use clap::{Arg, Command};

/// The flags that most people need. Any other flag of the service is left out of `-h`.
const COMMON_FLAGS: &[&str] = &[
    "rules",
    "grpc",
    "http",
    "admin",
    "tls-cert",
    "tls-key",
    "admin-token-file",
    "shadow-mode",
    "store",
    "state-dir",
    "max-memory",
    "redis-password-file",
    "client-headers",
    "log-level",
    "log-format",
];

const MORE: &str = "These are the flags that most people need. --help lists all of them.";

/// Shortens `-h` of the program, and of each command that takes flags of the service.
pub fn shorten(program: Command) -> Command {
    let rare_flags: HashSet<_> = program
        .get_arguments()
        .filter_map(Arg::get_long)
        .filter(|name| !COMMON_FLAGS.contains(name))
        .map(str::to_owned)
        .collect();
    let program = program.mut_subcommands(|command| hide(command, &rare_flags));
    hide(program, &rare_flags)
}

fn hide(command: Command, rare_flags: &HashSet<String>) -> Command {
    // The service's flags have headings. A command's own flag has none, and stays whatever its name.
    let is_rare = |flag: &Arg| {
        flag.get_help_heading().is_some() && flag.get_long().is_some_and(|name| rare_flags.contains(name))
    };
    if !command.get_arguments().any(is_rare) {
        return command;
    }
    let command = command.mut_args(|flag| if is_rare(&flag) { flag.hide_short_help(true) } else { flag });
    command.after_help(MORE).after_long_help("")
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_LINES: usize = 100;

    /// The program and its commands, at every depth.
    fn commands(command: Command) -> Vec<Command> {
        let below: Vec<_> = command.get_subcommands().cloned().flat_map(commands).collect();
        [vec![command], below].concat()
    }

    fn lists(help: &str, flag: &str) -> bool {
        let flag = format!("--{flag}");
        help.lines().any(|line| line.split_whitespace().take(2).any(|word| word == flag))
    }

    #[test]
    fn the_short_help_fits_two_screens_and_the_long_one_has_every_flag() {
        for command in commands(crate::cli::command()) {
            let mut command = command.term_width(100);
            let name = command.get_name().to_owned();
            let lines = command.render_help().to_string().lines().count();
            assert!(lines <= MAX_LINES, "{name} -h has {lines} lines");

            let long = command.render_long_help().to_string();
            for flag in command.get_arguments().filter(|flag| !flag.is_hide_set()).filter_map(Arg::get_long) {
                assert!(lists(&long, flag), "{name} --help lacks --{flag}");
            }
        }
    }

    #[test]
    fn the_short_help_has_the_commands_and_the_common_flags_only() {
        let mut program = crate::cli::command();
        let short = program.render_help().to_string();
        for command in program.get_subcommands().filter(|command| !command.is_hide_set()) {
            assert!(short.contains(&format!("\n  {} ", command.get_name())), "{short}");
        }
        assert!(["rules", "store", "state-dir"].iter().all(|flag| lists(&short, flag)), "{short}");
        assert!(!lists(&short, "xds-backoff") && short.contains(MORE), "{short}");
    }
}
