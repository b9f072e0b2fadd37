//! Reads variables, and collects the flags, notes and errors that come of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    error::Error,
    ffi::OsStr,
    mem,
};

use clap::{Arg, Command};

use super::Variables;
use crate::server::settings::values;

pub struct Translation<'a> {
    command: &'a Command,
    own_flags: &'a Variables,
    variables: &'a Variables,
    /// Every variable that was looked for. One that is set but only ever idle has the reason.
    pub(super) consulted: BTreeMap<String, Option<String>>,
    /// Why the variables now being read have no effect, if they have none.
    idle: Option<String>,
    /// The variables that are set and went into the flag now being made.
    sources: BTreeSet<String>,
    flags: Vec<String>,
    notes: Vec<String>,
    errors: Vec<String>,
}

impl<'a> Translation<'a> {
    pub fn new(command: &'a Command, own_flags: &'a Variables, variables: &'a Variables) -> Self {
        let (consulted, idle, sources, flags, notes, errors) = Default::default();
        Self { command, own_flags, variables, consulted, idle, sources, flags, notes, errors }
    }

    /// The flags and the notes, or the errors.
    pub fn finish(mut self) -> Result<(Vec<String>, Vec<String>), Vec<String>> {
        let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, reason) in &self.consulted {
            if let Some(reason) = reason {
                by_reason.entry(reason).or_default().push(name);
            }
        }
        let note = |(reason, names): (_, Vec<_>)| format!("not needed, since {reason}: {}", names.join(", "));
        self.notes.extend(by_reason.into_iter().map(note));
        if self.errors.is_empty() { Ok((self.flags, self.notes)) } else { Err(self.errors) }
    }

    /// The value of one of our flags, if the operator gave it or its variable.
    pub fn own(&self, flag: &str) -> Option<&'a OsStr> {
        let variable = || self.variables.get(self.flag(flag).get_env()?);
        self.own_flags.get(OsStr::new(flag)).or_else(variable).map(|value| &**value)
    }

    /// Runs `read` in any case. Unless `applies`, nothing comes of it but a note with `otherwise`.
    pub fn when<T>(&mut self, applies: bool, otherwise: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.idle.clone();
        self.idle = before.clone().or((!applies).then(|| otherwise.to_owned()));
        let outcome = read(self);
        self.idle = before;
        outcome
    }

    /// Likewise, unless the operator gave this flag of ours.
    pub fn unless_given<T>(&mut self, flag: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        self.when(self.own(flag).is_none(), &format!("--{flag} is given"), read)
    }

    /// Likewise, if this variable is true.
    pub fn when_on<T>(&mut self, name: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        let is_on = self.is_on(name);
        self.when(is_on, &format!("{name} is off"), read)
    }

    /// Gives a flag the values that `read` finds.
    pub fn set<V: IntoIterator<Item = String>>(&mut self, flag: &str, read: impl FnOnce(&mut Self) -> V) {
        self.unless_given(flag, |go| {
            go.sources.clear();
            let values = read(go);
            let sources = Vec::from_iter(mem::take(&mut go.sources)).join(" or ");
            for value in values {
                match validate(go.flag(flag), &value) {
                    Ok(()) if go.idle.is_none() => go.flags.push(format!("--{flag}={value}")),
                    Ok(()) => {}
                    Err(reason) => go.refuse(&sources, &reason),
                }
            }
        });
    }

    pub fn switch(&mut self, flag: &str, read: impl FnOnce(&mut Self) -> bool) {
        self.unless_given(flag, |go| {
            if read(go) && go.idle.is_none() {
                go.flags.push(format!("--{flag}"));
            }
        });
    }

    /// For variables whose text is a flag's value.
    pub fn copy(&mut self, pairs: &[(&str, &str)]) {
        pairs.iter().for_each(|(name, flag)| self.set(flag, |go| go.text(name)));
    }

    /// For variables that turn a switch on.
    pub fn copy_switches(&mut self, pairs: &[(&str, &str)]) {
        pairs.iter().for_each(|(name, flag)| self.switch(flag, |go| go.is_on(name)));
    }

    /// The Go service shows a client certificate only if it also has the key.
    pub fn copy_both(&mut self, pairs: [(&str, &str); 2]) {
        let has_both = pairs.iter().all(|(name, flag)| self.is_set(name) || self.own(flag).is_some());
        self.when(has_both, "a certificate and its key go together", |go| go.copy(&pairs));
    }

    pub fn note(&mut self, note: impl Into<String>) {
        if self.idle.is_none() {
            self.notes.push(note.into());
        }
    }

    /// Stops the start. Values stay out of the message, since some are secrets.
    pub fn refuse(&mut self, name: &str, reason: &str) {
        let error = format!("{name}: {reason}");
        if self.idle.is_none() && !self.errors.contains(&error) {
            self.errors.push(error);
        }
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.variables.get(OsStr::new(name)).is_some_and(|value| !value.is_empty())
    }

    pub fn names_from(&self, prefix: &str) -> Vec<&'a str> {
        let names = self.variables.keys().filter_map(|name| name.to_str());
        names.filter(|name| name.starts_with(prefix) && self.is_set(name)).collect()
    }

    /// Exactly as it is set. An empty variable counts as absent.
    pub fn text(&mut self, name: &str) -> Option<String> {
        let idle = self.idle.clone().filter(|_| self.is_set(name));
        let reason = self.consulted.entry(name.to_owned()).or_insert(idle);
        if self.idle.is_none() {
            *reason = None;
        }
        let value = self.variables.get(OsStr::new(name)).filter(|value| !value.is_empty())?;
        self.sources.insert(name.to_owned());
        if value.to_str().is_none() {
            self.refuse(name, "expected UTF-8 text");
        }
        value.to_str().map(str::to_owned)
    }

    /// For a value of which spaces cannot be a part.
    pub fn word(&mut self, name: &str, default: &str) -> String {
        self.text(name).as_deref().map_or(default, str::trim).to_owned()
    }

    pub fn parsed<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let value = parse(self.text(name)?.trim());
        if value.is_none() {
            self.refuse(name, &format!("expected {expected}"));
        }
        value
    }

    pub fn boolean(&mut self, name: &str) -> Option<bool> {
        self.parsed(name, "true or false", boolean)
    }

    pub fn is_on(&mut self, name: &str) -> bool {
        self.boolean(name).unwrap_or(false)
    }

    pub fn port(&mut self, name: &str, default: u16) -> u16 {
        // For a Service called `statsd`, Kubernetes sets STATSD_PORT=udp://10.0.0.1:8125.
        let is_link =
            self.variables.get(OsStr::new(name)).is_some_and(|it| it.to_string_lossy().contains("://"));
        let port = self.when(!is_link, "Kubernetes set it for a Service", |go| {
            go.parsed(name, "a port, from 0 to 65535", |text| text.parse().ok())
        });
        port.unwrap_or(default)
    }

    /// The Go service takes any number for a ratio.
    pub fn ratio(&mut self, name: &str) -> Option<String> {
        let given: f64 = self.parsed(name, "a number", |text| text.parse().ok())?;
        let used = given.clamp(0.0, 1.0);
        if used != given {
            self.note(format!("{name} is {given}, which is not from 0 to 1: {used} is used"));
        }
        Some(used.to_string())
    }

    /// For a duration of which 0 means that there is none.
    pub fn positive_duration(&mut self, name: &str) -> Option<String> {
        self.text(name).filter(|text| !values::duration(text).is_ok_and(|it| it.is_zero()))
    }

    fn flag(&self, long: &str) -> &'a Arg {
        let flag = self.command.get_arguments().find(|flag| flag.get_long() == Some(long));
        flag.unwrap_or_else(|| panic!("serve has no --{long}"))
    }
}

fn boolean(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    }
}

pub fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// Tries a value on its own, so that the error can name the variable instead of the flag.
fn validate(flag: &Arg, value: &str) -> Result<(), String> {
    let alone = Arg::new("value")
        .long("value")
        .value_parser(flag.get_value_parser().clone())
        .value_delimiter(flag.get_value_delimiter())
        .ignore_case(flag.is_ignore_case_set());
    let outcome = Command::new("").arg(alone).try_get_matches_from(["", &format!("--value={value}")]);
    outcome.map(drop).map_err(|error| {
        let choices: Vec<_> = flag.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        error.source().map_or_else(|| format!("expected one of {}", choices.join(", ")), ToString::to_string)
    })
}
