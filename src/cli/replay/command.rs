use std::{
    fs,
    io::{self, BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};

use super::{
    Percentage, Player, RunConfig, decisions,
    log::{FieldNames, Template},
    log_replay::{LogReplay, open},
    report::HtmlReport,
};
use crate::{
    cli::explain::OverrideFileArgument,
    engine::rules::Files,
    server::{
        settings::{DecisionSettings, LogSettings, RuleSettings, StoreSettings, values},
        telemetry::logs,
    },
    store::StoreConfig,
};

/// Try the rules on an access log, on the log's own time
#[derive(clap::Args)]
pub struct Replay {
    /// Logs, plain or gzipped, in any order; - or none for standard input
    #[arg(value_name = "FILE", required_if_eq("decisions", "true"))]
    files: Vec<PathBuf>,

    /// A descriptor to make of each request, such as 'ip={client_ip}' or 'tier=free,path={path}'; repeats
    ///
    /// The fields are client_ip, method, path, path_without_query, protocol, status, user_agent, host,
    /// referer, user, forwarded_for, first_forwarded_ip, header.NAME, and any field of a JSON log. Without
    /// this flag, the domain's `requests` make the descriptors.
    #[arg(long = "descriptor", value_name = "KEY=VALUE,...")]
    descriptors: Vec<Template>,

    /// The domain of the calls [default: the only one in the rules]
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,

    /// The JSON field that has each request's time, such as meta.time [default: a usual name]
    #[arg(long, value_name = "FIELD", value_parser = field_name)]
    time_field: Option<String>,

    /// The JSON field that has each request's hits, such as its tokens [default: 1 hit each]
    #[arg(long, value_name = "FIELD", value_parser = field_name)]
    hits_field: Option<String>,

    /// Also run the traffic under each of the five algorithms
    #[arg(long)]
    compare: bool,

    /// Also run the traffic under these older rules, and show who is newly refused or newly admitted
    #[arg(long, value_name = "OLD_RULES")]
    against: Option<PathBuf>,

    /// Find the smallest limits that would have admitted this share of requests, such as 99.9
    #[arg(long, value_name = "PERCENT")]
    suggest: Option<Percentage>,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    /// Also write the report, with plots, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// How far out of order lines may be
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = values::duration)]
    reorder_window: Duration,

    /// Instead of a log, read a call from each line as JSON, and print each answer
    #[arg(long, conflicts_with_all = ["descriptors", "domain", "time_field", "hits_field", "compare", "against", "suggest", "json", "html", "reorder_window"])]
    decisions: bool,

    #[command(flatten)]
    overrides: OverrideFileArgument,
    #[command(flatten)]
    rules: RuleSettings,
    #[command(flatten)]
    decision: DecisionSettings,
    #[command(flatten)]
    store: StoreSettings,
    #[command(flatten)]
    logs: LogSettings,
}

impl Replay {
    fn store_config(&self) -> anyhow::Result<StoreConfig> {
        Ok(StoreConfig { for_replay: true, ..self.store.config()? })
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        logs::init(&self.logs);
        let files = self.rules.read()?;
        let options = self.rules.options(&self.decision.calendar);
        let store = self.store_config()?;
        let rules = Arc::new(crate::cli::check::load_rules(&files, options)?);
        let overrides = self.overrides.table(&rules)?.into();
        let config = RunConfig { rules, files, options, overrides, decision: self.decision.clone(), store };
        if self.decisions {
            crate::cli::block_on(self.answer(&config))
        } else {
            crate::cli::block_on(self.report(&config))
        }
    }

    async fn answer(&self, config: &RunConfig) -> anyhow::Result<()> {
        let [file] = self.files.as_slice() else { bail!("--decisions reads one file") };
        let rules = config.rules.clone();
        let input = open(file)?;
        let mut player =
            Player::new(rules, config.overrides.clone(), &self.decision, &self.store_config()?, Vec::new())
                .await?;
        let played = decisions::replay(&mut player, input, BufWriter::new(io::stdout().lock())).await;
        played.and(player.finish().await)
    }

    async fn report(&self, config: &RunConfig) -> anyhow::Result<()> {
        ensure!(!self.files.is_empty() || !io::stdin().is_terminal(), "name a log, or pipe one in");
        self.html.as_deref().map_or(Ok(()), check_page_path)?;
        let standard_input = [PathBuf::from("-")];
        let old_files =
            self.against.as_ref().map(|path| Files::read(std::slice::from_ref(path))).transpose()?;
        let log_replay = LogReplay {
            files: if self.files.is_empty() { &standard_input } else { &self.files },
            domain: self.domain.as_deref(),
            descriptors: &self.descriptors,
            field_names: FieldNames { time: self.time_field.as_deref(), hits: self.hits_field.as_deref() },
            reorder_window: self.reorder_window,
            compare: self.compare,
            against: self.against.as_deref().zip(old_files.as_ref()),
            suggest: self.suggest,
        };
        let report = log_replay.run(config).await?;

        // Neither output is lost for a failure of the other.
        let saved = self.html.as_ref().map_or(Ok(()), |path| {
            fs::write(path, HtmlReport(&report).to_string())
                .with_context(|| format!("cannot write {}", path.display()))
        });
        let text = if self.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
        let printed = io::stdout().write_all(text.as_bytes());
        saved.and(printed.map_err(Into::into))
    }
}

/// With or without the braces that it has in a descriptor, or the dot that it has in jq.
fn field_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().trim_start_matches(['{', '.']).trim_end_matches('}');
    if name.is_empty() { Err("expected a field's name, such as usage.tokens") } else { Ok(name.to_owned()) }
}

/// `--html *.log`, with the page's name forgotten, must not cost a log.
fn check_page_path(path: &Path) -> anyhow::Result<()> {
    let is_page =
        path.extension().is_some_and(|it| it.eq_ignore_ascii_case("html") || it.eq_ignore_ascii_case("htm"));
    let has_contents = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
    ensure!(is_page || !has_contents, "--html would overwrite {}, which is not named .html", path.display());
    Ok(())
}
