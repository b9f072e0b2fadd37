//! An access log's replay, from its files to its report.

use std::{
    env,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{
    Percentage, RunConfig,
    against::OldRun,
    log::{FieldNames, MergedLog, Template, Templates, request_fields},
    record_file::RecordFile,
    report::{OldResults, ReplayReport, ReplayResults},
    run::ReplayRun,
    stats::KeptCallers,
    suggest::Suggester,
};
use crate::engine::{
    algorithm::Algorithm,
    decision::Block,
    rules::{Files, RuleSet},
};

pub struct LogReplay<'a> {
    pub files: &'a [PathBuf],
    pub domain: Option<&'a str>,
    pub descriptors: &'a [Template],
    pub field_names: FieldNames<'a>,
    pub reorder_window: Duration,
    pub compare: bool,
    /// The old rules, and where they came from.
    pub against: Option<(&'a Path, &'a Files)>,
    pub suggest: Option<Percentage>,
}

impl LogReplay<'_> {
    pub async fn run(&self, config: &RunConfig) -> anyhow::Result<ReplayReport> {
        let rules = &*config.rules;
        let domain = choose_domain(rules, self.domain)?;
        let old_rules = self.against.map(|(_, files)| files.compile(config.options)).transpose()?;
        let old_rules = old_rules.map(|loaded| Arc::new(loaded.rules));
        let (descriptors, templates) = self.templates(domain, rules, old_rules.as_deref())?;
        let mut log = self.open_log(&templates)?;
        let mut copy = self.suggest.map(|_| RecordFile::new()).transpose().with_context(cannot_copy)?;

        let mut compared_runs = Vec::new();
        for algorithm in Algorithm::ALL.into_iter().filter(|_| self.compare) {
            compared_runs.push((
                algorithm,
                config.variant(config.fresh_rules()?.under(algorithm), KeptCallers::Refused).await?,
            ));
        }
        let mut old_run = None;
        if let Some(old_rules) = old_rules.clone() {
            old_run = Some(OldRun::new(config.variant(old_rules, KeptCallers::Refused).await?));
        }
        let mut run = config.start_run().await?;
        let played =
            play(&mut log, &templates, &mut run, &mut compared_runs, old_run.as_mut(), copy.as_mut()).await;
        // Even after a failure, the keys in Redis are removed.
        let stats = played.and(run.finish().await)?;
        let summary = log.finish()?;
        let mut comparison = Vec::new();
        for (algorithm, compared) in compared_runs {
            comparison.push((algorithm, compared.finish().await?));
        }

        let mut old = None;
        if let Some((((path, _), rules), old_run)) = self.against.zip(old_rules).zip(old_run) {
            old = Some(OldResults { path, rules, changes: old_run.finish().await? });
        }

        let mut suggestions = None;
        if let Some((share, copy)) = self.suggest.zip(copy) {
            let progress = &progress_bar("{spinner} searching for limits, pass {pos}");
            let suggester = Suggester { config, templates: &templates, records: copy, share, progress };
            suggestions = Some(suggester.suggest(&stats).await?);
        }
        Ok(ReplayReport::new(ReplayResults {
            rules,
            domain,
            descriptors: &descriptors,
            is_request: templates.is_request,
            overrides: config.overrides.count(),
            log: summary,
            stats,
            comparison,
            old,
            suggestions,
        }))
    }

    /// What to take from each line: the `--descriptor`s, or else the fields that the rules make theirs of.
    fn templates(
        &self,
        name: &str,
        rules: &RuleSet,
        old_rules: Option<&RuleSet>,
    ) -> anyhow::Result<(Vec<Template>, Templates)> {
        if !self.descriptors.is_empty() {
            return Ok((self.descriptors.to_vec(), Templates::new(name, self.descriptors, 0)));
        }
        let domain = rules.domain(name.as_bytes());
        let [new, old] = [Some(rules), old_rules].map(|rules| {
            let first = rules.and_then(|rules| Some((rules, rules.domain(name.as_bytes())?)));
            first.map(|(rules, domain)| Block::Either.reachable_from(rules, domain)).unwrap_or_default()
        });
        ensure!(
            !new.is_empty(),
            "give a --descriptor, such as 'ip={{client_ip}}', or add `requests` to the domain"
        );
        let fields = request_fields(new.into_iter().chain(old));
        let trusted_hops = domain.and_then(|it| it.forward_auth()).map_or(0, |it| it.trusted_hops);
        let templates = Templates::of_request(name, &fields, trusted_hops);
        Ok((fields, templates))
    }

    fn open_log<'t>(&'t self, templates: &'t Templates) -> anyhow::Result<MergedLog<'t>> {
        let size = |path: &PathBuf| path.metadata().ok().filter(|it| it.is_file() && !is_stdin(path));
        let total: Option<u64> = self.files.iter().map(|path| Some(size(path)?.len())).sum();
        let progress = progress_bar(match total {
            Some(_) => "{wide_bar} {bytes} of {total_bytes}, {eta} left",
            None => "{spinner} {bytes}",
        });
        progress.set_length(total.unwrap_or(u64::MAX));

        let mut inputs: Vec<(_, Box<dyn Read>)> = Vec::new();
        for (place, path) in self.files.iter().enumerate() {
            let name = if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() };
            ensure!(!self.files[..place].contains(path), "{name} is named twice, and would count twice");
            inputs.push((name, Box::new(progress.wrap_read(open(path)?))));
        }
        MergedLog::open(inputs, templates, self.field_names, self.reorder_window)
    }
}

async fn play(
    log: &mut MergedLog<'_>,
    templates: &Templates,
    run: &mut ReplayRun,
    compared_runs: &mut [(Algorithm, ReplayRun)],
    mut old_run: Option<&mut OldRun>,
    mut copy: Option<&mut RecordFile>,
) -> anyhow::Result<()> {
    while let Some(record) = log.read()? {
        if let Some(copy) = &mut copy {
            copy.push(&record).with_context(cannot_copy)?;
        }
        let time = record.time;
        let duration = record.duration;
        let request = templates.request(record);
        for (_, compared) in &mut *compared_runs {
            compared.play(request.clone(), time, duration).await?;
        }
        match &mut old_run {
            Some(old_run) => old_run.play_beside(run, request, time, duration).await?,
            None => drop(run.play(request, time, duration).await?),
        }
    }
    Ok(())
}

fn choose_domain<'a>(rules: &'a RuleSet, wanted: Option<&str>) -> anyhow::Result<&'a str> {
    let names: Vec<_> = rules.domains().map(|domain| domain.name()).collect();
    match (wanted, names.as_slice()) {
        (_, []) => bail!("the rules have no domain"),
        (None, [only]) => Ok(only),
        (None, _) => bail!("the rules have several domains; choose one with --domain: {}", names.join(", ")),
        (Some(wanted), _) => (names.iter().copied().find(|name| *name == wanted))
            .with_context(|| format!("the rules have no domain `{wanted}`, only {}", names.join(", "))),
    }
}

fn cannot_copy() -> String {
    format!("--suggest cannot write its copy of the log in {}; set TMPDIR", env::temp_dir().display())
}

/// It is drawn only on a terminal, and cleared when it is dropped.
fn progress_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn open(path: &Path) -> anyhow::Result<Box<dyn Read>> {
    if is_stdin(path) {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?))
}
