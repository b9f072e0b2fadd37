//! `ratelimitd check`: validates rules without serving them.

use std::{
    io::{Write, stdout},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, ensure};

use super::gateway::{self, check::GatewayReport};
use crate::{
    engine::{
        decision::Block,
        rules::{Files, Loaded, Loader, Options, Problems, RuleSet},
    },
    server::settings::{CalendarSettings, FileSettings},
    store::{KeyLayout, MemoryStore, StoreUrl},
};

/// Check rule files, and exit 0 if they are valid
#[derive(clap::Args)]
pub struct CheckCommand {
    /// Rule files, Kubernetes manifests or folders, which are checked as one set
    #[arg(value_name = "PATH", env = "RATELIMITD_RULES", default_value = "config")]
    paths: Vec<PathBuf>,

    /// The same, as the other commands take them
    #[arg(long, value_name = "PATH", hide = true, conflicts_with = "paths")]
    rules: Vec<PathBuf>,

    /// Also check that this Envoy configuration, config dump or EnvoyFilter fits the rules; - is the standard input
    #[arg(long, value_name = "FILE")]
    gateway: Vec<PathBuf>,

    /// Let several files or documents add rules to one domain
    #[arg(long, env = "RATELIMITD_MERGE_DOMAINS", value_parser = clap::builder::BoolishValueParser::new())]
    merge_domains: bool,

    #[command(flatten)]
    files: FileSettings,

    /// Refuse what this store cannot serve; it is not contacted
    // Kept as text: a parser's error would print a password.
    #[arg(
        long,
        env = "RATELIMITD_STORE",
        hide_env_values = true,
        value_name = "memory|URL",
        default_value = "memory"
    )]
    store: String,

    #[command(flatten)]
    calendar: CalendarSettings,

    /// Warn of sliding logs that are too long for a service with this many counters
    #[arg(long, env = "RATELIMITD_MAX_COUNTERS", value_name = "N", default_value = "2000000")]
    max_counters: usize,
}

impl CheckCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let store: StoreUrl = self.store.parse().context("--store")?;
        let paths = if self.rules.is_empty() { &self.paths } else { &self.rules };
        let files = match Files::read_selected(paths, &self.files.selection()) {
            Ok(files) => files,
            Err(errors) => return Ok(fail(&errors)),
        };
        let options = Options {
            merge_domains: self.merge_domains,
            calendar: self.calendar.calendar(),
            max_log_entries: Some(MemoryStore::max_log_entries(self.max_counters)),
            capabilities: store.capabilities(KeyLayout::Native),
            ..Options::default()
        };
        let Loaded { rules, warnings } = match files.compile(options) {
            Ok(loaded) => loaded,
            Err(errors) => return Ok(fail(&errors)),
        };
        ensure!(
            !files.is_empty(),
            "{}; correct the path, or run `ratelimitd init` for examples",
            files.what_was_read()
        );
        // A service only warns of these, so that a team that removes its file stops nobody else.
        if let Err(errors) = Problems::refuse(&rules.missing_targets()) {
            return Ok(fail(&errors));
        }
        if !warnings.is_empty() {
            eprintln!("{warnings}\n");
        }
        let mut warning_count = warnings.count();
        if !self.gateway.is_empty() {
            let GatewayReport { problems, summary } = match gateway::check::check(&self.gateway, &rules) {
                Ok(report) => report,
                Err(error) => return error.downcast().map(|errors| fail(&errors)),
            };
            if !problems.warnings.is_empty() {
                eprintln!("{}\n", problems.warnings);
            }
            if !problems.errors.is_empty() {
                return Ok(fail(&problems.errors));
            }
            warning_count += problems.warnings.count();
            writeln!(stdout(), "{}", summary.join("\n"))?;
        }
        let limits = rules.rules().iter().map(|rule| rule.all_limits().count()).sum();
        let counts = [
            (rules.domain_count(), "domain"),
            (rules.rules().len(), "rule"),
            (limits, "limit"),
            (warning_count, "warning"),
        ];
        let counts =
            counts.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
        writeln!(stdout(), "ok: {}", counts.join(", "))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// For the commands that go on to use the rules, whose warnings may explain their results.
pub fn load_rules(files: &Files, options: Options) -> Result<RuleSet, Problems> {
    files.compile(options).map(print_warnings)
}

pub fn print_warnings(Loaded { rules, warnings }: Loaded) -> RuleSet {
    warnings.lines().for_each(|warning| eprintln!("warning: {warning}"));
    rules
}

/// The same for a command about one domain. Another may be broken, unless this one's routes lead to it.
pub fn load_rules_for(domain: &[u8], files: &Files, options: Options) -> Result<RuleSet, Problems> {
    let load = Loader::new(options).load(files);
    let rules = &load.rules;
    let is_whole = rules.domain(domain).is_some_and(|domain| {
        let reachable = Block::Requests.reachable_from(rules, domain);
        let mut targets = reachable.into_iter().flat_map(|(_, requests)| requests.targets());
        targets.all(|(name, _)| rules.domain(name.as_bytes()).is_some())
    });
    if !load.errors.is_empty() && (options.all_or_nothing || !is_whole) {
        return Err(load.errors);
    }
    let mut warnings = Problems::warnings();
    load.warnings.values().for_each(|of_domain| warnings.extend(of_domain));
    load.errors.lines().for_each(|error| eprintln!("warning: a broken file is left out: {error}"));
    warnings.lines().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(load.rules)
}

fn fail(errors: &Problems) -> ExitCode {
    eprintln!("{errors}");
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_valid_rules_even_with_warnings_and_fails_the_rest() {
        let dir = tempfile::tempdir().unwrap();
        let check = |merge_domains| {
            CheckCommand {
                max_counters: 2_000_000,
                paths: vec![dir.path().into()],
                rules: Vec::new(),
                gateway: Vec::new(),
                store: "memory".to_owned(),
                merge_domains,
                files: FileSettings::default(),
                calendar: CalendarSettings::default(),
            }
            .run()
        };
        assert!(check(false).unwrap_err().to_string().contains("no rule files"));

        std::fs::write(dir.path().join("a.yaml"), "domain: d\ndescriptors: [{key: 'k*'}]").unwrap();
        assert_eq!(check(false).unwrap(), ExitCode::SUCCESS);

        std::fs::write(dir.path().join("b.yaml"), "domain: d").unwrap();
        assert_eq!(check(false).unwrap(), ExitCode::FAILURE);
        assert_eq!(check(true).unwrap(), ExitCode::SUCCESS);
    }
}
