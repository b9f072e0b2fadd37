//! Parsing files and building domains, each only once for as long as the files stay the same.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ffi::OsString,
    sync::Arc,
};

use crate::engine::rules::{
    Location, Options, Problems, RuleFile,
    builder::{BuildTotals, Builder, domain_of},
    problem::{Report, Source},
    spec::DomainSpec,
    tree::{Numbering, Tree},
    yaml::{self, ReadTotals},
};

/// Of files that people keep beside their rules.
const OTHER_EXTENSIONS: [&str; 4] = ["md", "txt", "rst", "sh"];

/// How much a loader has had to do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    pub files_parsed: usize,
    pub rules_built: usize,
}

/// What a file says, apart from its rules.
#[derive(Default)]
pub(super) struct Outline {
    /// The domains of the documents that could be read, and where each is first named.
    pub defined: BTreeMap<Arc<str>, Location>,
    /// If it has errors: the domains that it seems to be about.
    pub guessed: Vec<Arc<str>>,
    pub has_manifest: bool,
    pub report: Report,
}

/// What came of building a domain from some files.
pub(super) struct Build {
    tree: Option<Arc<Tree>>,
    is_numbered: bool,
    /// One for each file.
    pub errors: Vec<Problems>,
    pub warnings: Problems,
}

/// A domain, and the digests of its files.
type BuildKey = (Arc<str>, Vec<u128>);

type Documents = Vec<(Arc<Source>, DomainSpec)>;

#[derive(Default)]
pub(super) struct Cache {
    options: Options,
    outlines: HashMap<u128, Arc<Outline>>,
    builds: HashMap<BuildKey, Build>,
    numbering: Numbering,
    pub work: Work,
    this_load: ThisLoad,
}

#[derive(Default)]
struct ThisLoad {
    /// By file and domain, until that is built.
    documents: HashMap<(u128, Arc<str>), Documents>,
    /// By the entry of the rule folder.
    totals: HashMap<OsString, (ReadTotals, BuildTotals)>,
    used_builds: HashSet<BuildKey>,
    /// What parsing each of those may take.
    memory: Option<usize>,
}

impl ThisLoad {
    fn totals_of(&mut self, file: &RuleFile) -> &mut (ReadTotals, BuildTotals) {
        let fresh = || (ReadTotals::within(self.memory), BuildTotals::default());
        self.totals.entry(file.path.top().into()).or_insert_with(fresh)
    }
}

impl Cache {
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// Forgets the failures under each entry of the rule folder that has changed. The files there share their
    /// bounds, so one may have failed for another's size.
    pub fn begin_load(&mut self, files: &[Arc<RuleFile>], earlier: &[Arc<RuleFile>]) {
        let has_several = files.iter().any(|file| file.path.top() != files[0].path.top());
        self.this_load.memory = self.options.memory_to_load.filter(|_| has_several);
        let [now, then] =
            [files, earlier].map(|it| it.iter().map(|file| file.digest).collect::<HashSet<_>>());
        let differs = |file: &&Arc<RuleFile>| now.contains(&file.digest) != then.contains(&file.digest);
        let changed: HashSet<_> =
            files.iter().chain(earlier).filter(differs).map(|it| it.path.top()).collect();
        let beside = files.iter().filter(|file| changed.contains(file.path.top()));
        let beside: HashSet<_> = beside.map(|file| file.digest).collect();
        self.outlines.retain(|digest, outline| {
            now.contains(digest) && (outline.report.errors.is_empty() || !beside.contains(digest))
        });
        self.builds.retain(|(_, digests), build| {
            build.tree.is_some() || !digests.iter().any(|it| beside.contains(it))
        });
    }

    /// Lets go of what this load has not used.
    pub fn end_load(&mut self) {
        let used = std::mem::take(&mut self.this_load).used_builds;
        self.builds.retain(|key, _| used.contains(key));
    }

    pub fn outline(&mut self, file: &Arc<RuleFile>) -> Arc<Outline> {
        if let Some(known) = self.outlines.get(&file.digest) {
            return known.clone();
        }
        let outline = Arc::new(self.parse(file, true));
        // Built at once where no other file can add to it, so that only one file's specs are held at a time.
        for domain in outline.defined.keys() {
            if !super::claims::merges(self.options, file, domain) {
                self.build(domain, std::slice::from_ref(file));
            }
        }
        self.outlines.insert(file.digest, outline.clone());
        outline
    }

    /// A file that is parsed again, for a domain that other files add to, has been counted towards the bounds.
    fn parse(&mut self, file: &RuleFile, is_counted: bool) -> Outline {
        let mut outline = Outline::default();
        let bytes = match file.contents() {
            Ok(bytes) => bytes,
            Err(problems) => {
                outline.report.errors.extend(problems);
                return outline;
            }
        };
        self.work.files_parsed += 1;
        let mut own_totals = ReadTotals::default();
        let shared_totals = &mut self.this_load.totals_of(file).0;
        let totals = if is_counted { shared_totals } else { &mut own_totals };
        let read = yaml::read(&file.name(), bytes, totals, &mut outline.report);
        outline.has_manifest = read.has_manifest;
        let mut by_domain: HashMap<_, Documents> = HashMap::new();
        for (source, spec) in read.documents {
            match domain_of(&spec) {
                Ok(name) => {
                    let domain: Arc<str> = name.as_str().into();
                    outline.defined.entry(domain.clone()).or_insert_with(|| source.locate(name.span));
                    by_domain.entry((file.digest, domain)).or_default().push((source, spec));
                }
                Err(fault) => outline.report.errors.add(&source, fault),
            }
        }
        self.this_load.documents.extend(by_domain);
        if !outline.report.errors.is_empty() {
            outline.guessed = guess_domains(&String::from_utf8_lossy(bytes));
        }
        if file.path.whole.extension().is_some_and(|it| OTHER_EXTENSIONS.iter().any(|other| it == *other)) {
            let remedy = "every file in the rule folder is read; move this one out if it holds no rules";
            outline.report.errors.advise(0, remedy);
        }
        outline
    }

    /// Each of the files has a document of the domain.
    pub fn build(&mut self, domain: &Arc<str>, files: &[Arc<RuleFile>]) -> &Build {
        let key = key_of(domain, files);
        if !self.builds.contains_key(&key) {
            let build = self.build_anew(domain, files);
            self.builds.insert(key.clone(), build);
        }
        self.this_load.used_builds.insert(key.clone());
        &self.builds[&key]
    }

    /// The same for a domain that is to be in force. `None` if it has errors.
    pub fn tree(&mut self, domain: &Arc<str>, files: &[Arc<RuleFile>]) -> Option<Arc<Tree>> {
        self.build(domain, files);
        let build = self.builds.get_mut(&key_of(domain, files))?;
        let tree = build.tree.as_mut()?;
        if !std::mem::replace(&mut build.is_numbered, true) {
            Arc::get_mut(tree).expect("no set has it yet").number(&mut self.numbering);
        }
        Some(tree.clone())
    }

    /// Builds a domain's last good rules, if that is still to do. What broke it takes none of their room.
    pub fn last_good_tree(&mut self, domain: &Arc<str>, files: &[Arc<RuleFile>]) -> Option<Arc<Tree>> {
        self.this_load.totals.remove(files.first()?.path.top());
        self.tree(domain, files)
    }

    fn build_anew(&mut self, domain: &Arc<str>, files: &[Arc<RuleFile>]) -> Build {
        let documents: Vec<_> = files.iter().map(|file| self.take_documents(file, domain)).collect();
        let is_in_parts = documents.iter().map(Vec::len).sum::<usize>() > 1;
        let merge_domains = self.options.merge_domains
            || is_in_parts && super::claims::merges(self.options, &files[0], domain);
        let totals = &mut self.this_load.totals_of(&files[0]).1;
        let mut builder = Builder::new(domain, Options { merge_domains, ..self.options }, totals);
        let mut errors = Vec::new();
        for of_file in documents {
            for (source, spec) in of_file {
                builder.add(&source, spec);
            }
            errors.push(builder.take_errors());
        }
        let (tree, warnings) = builder.finish();
        self.work.rules_built += tree.as_ref().map_or(0, |tree| tree.rules().len());
        Build { tree: tree.map(Arc::new), is_numbered: false, errors, warnings }
    }

    fn take_documents(&mut self, file: &RuleFile, domain: &Arc<str>) -> Documents {
        let key = (file.digest, domain.clone());
        if !self.this_load.documents.contains_key(&key) {
            self.parse(file, false);
        }
        self.this_load.documents.remove(&key).unwrap_or_default()
    }
}

fn key_of(domain: &Arc<str>, files: &[Arc<RuleFile>]) -> BuildKey {
    (domain.clone(), files.iter().map(|file| file.digest).collect())
}

/// The names on the `domain:` lines of text that may not be YAML.
fn guess_domains(text: &str) -> Vec<Arc<str>> {
    let values = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.strip_prefix("domain:"));
    let names = values.filter_map(|value| Some(value.split(" #").next()?.trim().trim_matches(['"', '\''])));
    names.filter(|name| !name.is_empty()).map(Arc::from).collect()
}
