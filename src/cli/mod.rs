//! The command line: a file for each subcommand.

mod admin_client;
mod check;
mod dead_letters;
mod entrypoint;
mod explain;
mod failure;
pub mod gateway;
mod help;
mod init;
mod overrides;
mod queue;
#[cfg(test)]
mod reference;
pub mod replay;
mod serve;
mod status;
mod status_tables;
mod terminal;
mod test;
mod usage;

use std::{env, panic::AssertUnwindSafe, process::ExitCode};

use anyhow::anyhow;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use futures_util::FutureExt;

use self::failure::ErrorFormat;
use crate::server::{go_compat::Invocation, telemetry::logs, version};

#[derive(Parser)]
#[command(version = version::version(), about, long_about = None, args_conflicts_with_subcommands = true, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Serve,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Serve>),
    Init(init::Init),
    Check(check::CheckCommand),
    Gateway(Box<gateway::GatewayCommand>),
    Test(test::TestCommand),
    Explain(explain::Explain),
    Replay(Box<replay::Replay>),
    Overrides(Box<overrides::OverridesCommand>),
    Grant(Box<overrides::GrantCommand>),
    Queue(queue::QueueCommand),
    Usage(usage::UsageCommand),
    DeadLetters(dead_letters::DeadLetters),
    #[command(flatten)]
    Status(status::StatusCommand),
}

fn command() -> clap::Command {
    help::shorten(Cli::command())
}

/// The whole program, built from `commit` unless that is empty. It is public only so that `main` can call it.
pub fn run(commit: &str) -> ExitCode {
    version::set_commit(commit);
    if let Some(failure) = entrypoint::run() {
        return failure;
    }
    let program = command();
    let arguments: Vec<_> = env::args_os().collect();
    let variables = env::vars_os().collect();
    let logs_json = Invocation::logs_json(&program, &arguments, &variables);
    let errors = if logs_json { ErrorFormat::Json } else { ErrorFormat::Text };
    let Invocation { arguments, notes, is_drop_in } = match Invocation::new(&program, arguments, &variables) {
        Ok(invocation) => invocation,
        Err(lines) => return errors.report_variables(&lines),
    };
    let cli = match program.try_get_matches_from(arguments).and_then(|it| Cli::from_arg_matches(&it)) {
        Ok(cli) => cli,
        Err(error) => return errors.report_usage(&error),
    };
    let outcome = match cli.command {
        None => cli.serve.run(&notes, is_drop_in),
        Some(Command::Serve(serve)) => serve.run(&notes, is_drop_in),
        Some(Command::Init(init)) => init.run(),
        Some(Command::Check(check)) => check.run(),
        Some(Command::Gateway(gateway)) => gateway.run(),
        Some(Command::Test(test)) => test.run(),
        Some(Command::Replay(replay)) => replay.run(),
        Some(Command::Queue(queue)) => queue.run(),
        Some(Command::DeadLetters(dead_letters)) => dead_letters.run(),
        Some(Command::Overrides(overrides)) => overrides.run(),
        Some(Command::Grant(grant)) => grant.run(),
        Some(Command::Usage(usage)) => usage.run(),
        Some(Command::Explain(explain)) => explain.run(),
        Some(Command::Status(status)) => status.run(),
    };
    let code = outcome.unwrap_or_else(|error| errors.report(&error));
    logs::flush();
    code
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // The hook has logged a panic, and the log must be flushed before the process ends.
    let outcome = runtime.block_on(AssertUnwindSafe(command).catch_unwind());
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("stopped by an internal error")));
    // A name look-up or a read that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}
