//! `ratelimitd test`: holds the rules to the verdicts that their tests expect.

use std::{
    io::{Write, stdout},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::ensure;

use super::{check::print_warnings, explain, terminal::printable};
use crate::{
    cli::replay::{
        coverage::Untested,
        rule_tests::{TestFailure, TestRunner},
    },
    engine::{
        decision::ActiveRules,
        rules::{Files, RuleSet, TestCase},
        stats::LimitRegistry,
    },
    server::settings::{DecisionSettings, RuleSettings},
};

const DEFAULT_RULES: &str = "config";

/// Run the tests of the rules, and exit 0 if they pass
#[derive(clap::Args)]
pub struct TestCommand {
    /// Files or folders with tests [default: those among the rules]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Also fail if no test reaches a route, a plan, or a rule that limits or exempts
    #[arg(long)]
    require_coverage: bool,

    #[command(flatten)]
    rules: RuleSettings,
    #[command(flatten)]
    decision: DecisionSettings,
}

impl TestCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (rules, tests) = self.load()?;
        let rules = Arc::new(ActiveRules::new(rules, &LimitRegistry::default()));
        let mut runner = TestRunner::new(&rules, &self.decision);
        let mut report = Vec::new();
        let mut failed = 0;
        super::block_on(async {
            for test in &tests {
                if let Some(failure) = runner.run(test).await? {
                    failed += 1;
                    write_failure(&mut report, test, &failure)?;
                }
            }
            Ok(())
        })?;

        let untested = runner.coverage().untested(&rules);
        for Untested { kind, name, location } in untested.iter().filter(|_| self.require_coverage) {
            let line = format!("FAILED {location}: no test reaches the {kind} {name}");
            writeln!(report, "{}", printable(&line))?;
        }
        let has_passed = failed == 0 && (untested.is_empty() || !self.require_coverage);
        let outcome = if has_passed { "ok" } else { "failed" };
        write!(report, "{outcome}: {} passed, {failed} failed", tests.len() - failed)?;
        if !untested.is_empty() {
            write!(report, ", {} reached by no test", count_by_kind(&untested))?;
        }
        writeln!(report)?;
        // A closed pipe must not turn a failure into a success.
        let _ = stdout().write_all(&report);
        Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn load(&self) -> anyhow::Result<(RuleSet, Vec<TestCase>)> {
        let options = self.rules.options(&self.decision.calendar);
        let rule_paths = [self.rules.rules.clone()];
        let test_paths = if self.paths.is_empty() { &rule_paths[..] } else { &self.paths };
        let files = if self.paths.is_empty() { self.rules.read()? } else { Files::read(test_paths)? };
        let tests = files.tests()?;
        let names: Vec<_> = test_paths.iter().map(|path| path.display().to_string()).collect();
        ensure!(
            !tests.is_empty(),
            "found no `tests` in {}; name their file, or run `ratelimitd init` in a new folder for an example",
            names.join(", ")
        );
        // `test FOLDER` means the rules in that folder, as `check FOLDER` does.
        let beside_tests = (self.rules.rules == Path::new(DEFAULT_RULES)).then(|| files.compile(options));
        let loaded = match beside_tests.transpose()?.filter(|loaded| loaded.rules.domain_count() > 0) {
            Some(loaded) => loaded,
            None => self.rules.read()?.compile(options)?,
        };
        Ok((print_warnings(loaded), tests))
    }
}

/// Such as `2 rules and 1 route`.
fn count_by_kind(untested: &[Untested]) -> String {
    let counts = ["rule", "plan", "route"].into_iter().filter_map(|kind| {
        match untested.iter().filter(|it| it.kind == kind).count() {
            0 => None,
            1 => Some(format!("1 {kind}")),
            count => Some(format!("{count} {kind}s")),
        }
    });
    counts.collect::<Vec<_>>().join(" and ")
}

fn write_failure(out: &mut Vec<u8>, test: &TestCase, failure: &TestFailure<'_>) -> std::io::Result<()> {
    let TestFailure { call, repeat, time, difference, explanation } = failure;
    writeln!(out, "{}", printable(&format!("FAILED {}: {}", call.location, test.name)))?;
    let which =
        if call.repeat > 1 { format!(" on repeat {repeat} of {}", call.repeat) } else { String::new() };
    writeln!(out, "{}{which}, at {}", printable(difference), time.to_timestamp())?;
    explain::write(out, explanation)?;
    writeln!(out)
}
