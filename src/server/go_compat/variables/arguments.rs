//! The Go service reads no arguments, so a Deployment may well pass it some.

use std::ffi::OsString;

use clap::Command;

use super::Variables;

/// Where the flags of `serve` begin. `None` if the arguments ask for something else.
pub fn start_of_serve(command: &Command, arguments: &[OsString]) -> Option<usize> {
    let asks_about_us =
        |argument: &OsString| ["-h", "--help", "-V", "--version"].iter().any(|it| argument == it);
    match arguments.get(1) {
        _ if arguments.is_empty() || arguments.iter().any(asks_about_us) => None,
        Some(first) if first == "serve" => Some(2),
        Some(first) if first == "help" || command.find_subcommand(first).is_some() => None,
        _ => Some(1),
    }
}

#[derive(Default)]
pub struct Arguments {
    pub kept: Vec<OsString>,
    /// Our own flags, without their dashes, and their values.
    pub flags: Variables,
    pub notes: Vec<String>,
}

impl Arguments {
    pub fn sort(command: &Command, arguments: Vec<OsString>, drop_unknown: bool) -> Self {
        let mut sorted = Self::default();
        let mut arguments = arguments.into_iter();
        while let Some(argument) = arguments.next() {
            let text = argument.to_string_lossy().into_owned();
            let (name, value) =
                text.split_once('=').map_or((&*text, None), |(name, value)| (name, Some(value)));
            let long = name.strip_prefix("--");
            match long.zip(command.get_arguments().find(|flag| flag.get_long() == long)) {
                Some((long, flag)) => {
                    let is_apart = value.is_none() && flag.get_action().takes_values();
                    let next = if is_apart { arguments.next() } else { None };
                    sorted
                        .flags
                        .insert(long.into(), next.clone().or(value.map(Into::into)).unwrap_or_default());
                    sorted.kept.extend([argument].into_iter().chain(next));
                }
                None if !drop_unknown => sorted.kept.push(argument),
                // A value may be a secret.
                None if name.starts_with('-') => {
                    sorted.notes.push(format!("ignored the unknown argument {name:?}"))
                }
                None => sorted.notes.push("ignored an argument that is not a flag".to_owned()),
            }
        }
        sorted
    }
}
