//! The command line: a file for each subcommand.

mod admin_client;
mod check;
mod dead_letters;
mod entrypoint;
mod explain;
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

use std::{env, io, panic::AssertUnwindSafe, process::ExitCode};

use anyhow::anyhow;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use futures_util::FutureExt;

use crate::{
    engine::rules::Problems,
    server::{go_compat::Invocation, telemetry::logs, version},
};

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
    Test(test::TestCommand),
    Explain(explain::Explain),
    Replay(Box<replay::Replay>),
    Overrides(Box<overrides::OverridesCommand>),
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
    let invocation = Invocation::new(&Cli::command(), env::args_os().collect(), &env::vars_os().collect());
    let Invocation { arguments, notes, is_drop_in } = match invocation {
        Ok(invocation) => invocation,
        Err(errors) => {
            errors.iter().for_each(|error| eprintln!("error: {error}"));
            return ExitCode::from(2);
        }
    };
    let cli =
        match command().try_get_matches_from(arguments).and_then(|matches| Cli::from_arg_matches(&matches)) {
            Ok(cli) => cli,
            Err(error) => return report_usage(&error),
        };
    let outcome = match cli.command {
        None => cli.serve.run(&notes, is_drop_in),
        Some(Command::Serve(serve)) => serve.run(&notes, is_drop_in),
        Some(Command::Init(init)) => init.run(),
        Some(Command::Check(check)) => check.run(),
        Some(Command::Test(test)) => test.run(),
        Some(Command::Replay(replay)) => replay.run(),
        Some(Command::Queue(queue)) => queue.run(),
        Some(Command::DeadLetters(dead_letters)) => dead_letters.run(),
        Some(Command::Overrides(overrides)) => overrides.run(),
        Some(Command::Usage(usage)) => usage.run(),
        Some(Command::Explain(explain)) => explain.run(),
        Some(Command::Status(status)) => status.run(),
    };
    let code = outcome.unwrap_or_else(|error| report(&error));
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

fn report(error: &anyhow::Error) -> ExitCode {
    // The reader of our output has seen enough, as `head` does.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let text = match error.downcast_ref::<Problems>() {
        Some(problems) => format!("{problems}\n"),
        None => format!("error: {error:#}\n"),
    };
    logs::print(text.as_bytes());
    ExitCode::FAILURE
}

/// Prints help as it is, and a mistake as one line.
fn report_usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        error.exit();
    }
    // A URL in the wrong place is quoted back, and may have a password in it.
    let login = regex::Regex::new("://[^'\n]*@").expect("a valid regex");
    let text = error.to_string();
    let text = login.replace_all(&text, "://…@");
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let cause: Vec<_> =
        lines.take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more")).collect();
    eprintln!("{} (see --help)", cause.join(" ").replace(" tip:", ";"));
    ExitCode::from(2)
}
