//! One load: which files are broken, and which rules each domain then has.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    path::Path,
    slice,
    sync::Arc,
};

use super::{
    Broken, LastGood, Load,
    cache::{Cache, Outline},
    claims::{self, Claim},
};
use crate::engine::rules::{
    Files, Options, Problems, RuleFile, RuleSet,
    builder::already_defined,
    handing::targets_of,
    quoted,
    rule_file::{name_of, refusal},
    yaml::foreign,
};

type Name = Arc<str>;

pub(super) struct Attempt<'a> {
    options: Options,
    cache: &'a mut Cache,
    last_good: &'a LastGood,
    files: &'a Files,
    /// One for each of the files.
    entries: Vec<Entry<'a>>,
    /// The places of the files that each domain belongs to.
    owners: BTreeMap<Name, Vec<usize>>,
}

struct Entry<'a> {
    file: &'a Arc<RuleFile>,
    outline: Arc<Outline>,
    errors: Problems,
    /// The domains whose last good rules came from it.
    former: Vec<&'a Name>,
    /// The domains that it speaks of, but that belong to other files.
    lost: BTreeSet<Name>,
}

impl<'a> Attempt<'a> {
    pub fn new(options: Options, cache: &'a mut Cache, last_good: &'a LastGood, files: &'a Files) -> Self {
        // By each folder above it too, since a whole folder may be unreadable.
        let mut former: HashMap<&Path, Vec<&Name>> = HashMap::new();
        for (domain, of_domain) in last_good {
            for path in of_domain.iter().flat_map(|file| file.path.within.ancestors()) {
                former.entry(path).or_default().push(domain);
            }
        }
        let entries = files.all().iter().map(|file| {
            let outline = cache.outline(file);
            let errors = outline.report.errors.clone();
            let former = former.remove(&*file.path.within).unwrap_or_default();
            Entry { file, outline, errors, former, lost: BTreeSet::new() }
        });
        let entries = entries.collect();
        Self { options, cache, last_good, files, entries, owners: BTreeMap::new() }
    }

    /// Also gives the files of the rules that are then in force.
    pub fn finish(mut self) -> (Load, LastGood) {
        self.refuse_manifest_without_rules();
        self.refuse_emptied_files();
        self.find_owners();
        self.build();
        let (held, rules, in_force) = loop {
            let held = self.held_back();
            let (rules, in_force) = self.assemble(&held);
            if !self.refuse_circles(&rules, &held) {
                break (held, rules, in_force);
            }
        };
        let mut errors = Problems::errors();
        self.entries.iter().for_each(|entry| errors.extend(&entry.errors));
        let load = Load {
            broken: self.broken(held, &in_force),
            errors,
            warnings: self.warnings(&rules, &in_force),
            has_blank_file: self.entries.iter().any(Entry::is_blank),
            work: mem::take(&mut self.cache.work),
            rules,
        };
        (load, in_force)
    }

    /// Other manifests may lie among rule files, but someone who gives only those expects rules in them.
    fn refuse_manifest_without_rules(&mut self) {
        if !self.entries.iter().all(Entry::is_blank) {
            return;
        }
        let Some(entry) = self.entries.iter_mut().rfind(|entry| entry.outline.has_manifest) else { return };
        let path = &entry.file.path.whole;
        let text = String::from_utf8_lossy(entry.file.contents().unwrap_or_default());
        entry.errors = match foreign::recognise(&text) {
            Some(fault) => refusal(path, &fault.cause, &fault.remedy),
            None => refusal(
                path,
                "this is a Kubernetes manifest, but no ConfigMap in it holds rules",
                "a rule file is an entry under `data` that has a `domain`",
            ),
        };
    }

    /// A generator that fails behind `>` leaves an empty file, which would lift the limits that it had.
    fn refuse_emptied_files(&mut self) {
        const REMEDY: &str = "if a write was cut short, write it again; to limit nothing, leave a `domain:` line or remove the file";
        if self.options.all_or_nothing {
            if !self.last_good.is_empty()
                && self.entries.iter().all(Entry::is_blank)
                && let Some(entry) = self.entries.first_mut()
            {
                entry.errors =
                    refusal(&entry.file.path.whole, "no rule file defines a domain any more", REMEDY);
            }
            return;
        }
        // Rules that have moved to another file are not lost.
        let moved: BTreeSet<Name> = self.entries.iter().flat_map(Entry::newly_defined).collect();
        for entry in self.entries.iter_mut().filter(|entry| entry.is_blank()) {
            if let Some(domain) = entry.former.iter().find(|domain| !moved.contains(**domain)) {
                let cause = format!("this file no longer defines the domain {}", quoted(domain));
                entry.errors = refusal(&entry.file.path.whole, &cause, REMEDY);
            }
        }
    }

    fn find_owners(&mut self) {
        let outlines: Vec<_> = self.entries.iter().map(|entry| entry.outline.clone()).collect();
        let mut all_claims: BTreeMap<Name, Vec<Claim<'_>>> = BTreeMap::new();
        for (place, (entry, outline)) in self.entries.iter().zip(&outlines).enumerate() {
            let defined = outline.defined.iter().map(|(domain, location)| (domain.clone(), Some(location)));
            let presumed = self.presumed_domains(entry).into_iter().map(|domain| (domain, None));
            for (domain, location) in defined.chain(presumed) {
                let claims = all_claims.entry(domain).or_default();
                if claims.last().is_none_or(|last| last.place != place) {
                    claims.push(Claim { place, file: entry.file, location });
                }
            }
        }
        for (domain, claims) in all_claims {
            let claimants: Vec<_> = claims.iter().map(|claim| claim.place).collect();
            let ruling = claims::settle(self.options, &domain, claims);
            for conflict in ruling.conflicts {
                let (cause, remedy) = already_defined(&domain, &conflict.rival);
                self.entries[conflict.place].errors.add_at(conflict.location, cause, remedy);
            }
            let owners: Vec<_> = ruling.upheld.iter().map(|claim| claim.place).collect();
            for place in claimants.into_iter().filter(|place| owners.binary_search(place).is_err()) {
                self.entries[place].lost.insert(domain.clone());
            }
            self.owners.insert(domain, owners);
        }
    }

    /// The domains that a file which cannot be read to its end may well have.
    fn presumed_domains(&self, entry: &Entry<'_>) -> Vec<Name> {
        if entry.errors.is_empty() {
            return Vec::new();
        }
        // A new name in a file that had others may be the very mistake.
        let is_likely = |name: &&Name| entry.former.is_empty() || self.last_good.contains_key(*name);
        let guessed = entry.outline.guessed.iter().filter(is_likely);
        let mut domains: Vec<_> = guessed.chain(entry.former.iter().copied()).cloned().collect();
        if domains.is_empty() && entry.outline.defined.is_empty() {
            domains.push(self.name_borne_by(entry.file));
        }
        domains
    }

    /// The known domain that a file or a folder above it is named for, or else the file's own name.
    fn name_borne_by(&self, file: &RuleFile) -> Name {
        let name = self.known_domain_of(file).map(str::to_owned);
        name.unwrap_or_else(|| name_of(file.path.names().last().unwrap_or_default().as_ref())).into()
    }

    fn known_domain_of<'f>(&self, file: &'f RuleFile) -> Option<&'f str> {
        file.path.names().filter_map(|name| name.to_str()).find(|name| self.last_good.contains_key(*name))
    }

    /// Also builds what is left of broken files, so that one load reports all that is wrong.
    fn build(&mut self) {
        for (domain, owners) in &self.owners {
            let mut places = owners.clone();
            places.retain(|place| self.entries[*place].defines(domain));
            let Some(&first) = places.first() else { continue };
            if !claims::merges(self.options, self.entries[first].file, domain) {
                places.truncate(1);
            }
            let files: Vec<_> = places.iter().map(|place| self.entries[*place].file.clone()).collect();
            for (place, errors) in places.into_iter().zip(&self.cache.build(domain, &files).errors) {
                self.entries[place].errors.extend(errors);
            }
        }
    }

    /// The domains of the broken files, each with the places of those files.
    fn held_back(&self) -> BTreeMap<Name, BTreeSet<usize>> {
        let mut held: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        let owned =
            self.owners.iter().flat_map(|(domain, places)| places.iter().map(move |it| (domain, *it)));
        let former = self.entries.iter().enumerate().flat_map(|(place, entry)| {
            entry.former.iter().filter(|domain| !entry.lost.contains(**domain)).map(move |it| (*it, place))
        });
        for (domain, place) in owned.chain(former).filter(|(_, place)| self.entries[*place].is_broken()) {
            held.entry(domain.clone()).or_default().insert(place);
        }
        held
    }

    fn assemble(&mut self, held: &BTreeMap<Name, BTreeSet<usize>>) -> (RuleSet, LastGood) {
        let mut trees = Vec::new();
        let mut in_force = LastGood::new();
        for domain in self.owners.keys().chain(held.keys()).collect::<BTreeSet<_>>() {
            let (tree, files) = if held.contains_key(domain) {
                let files = self.last_good.get(domain).cloned().unwrap_or_default();
                (self.cache.last_good_tree(domain, &files), files)
            } else {
                let files: Vec<_> =
                    self.owners[domain].iter().map(|it| self.entries[*it].file.clone()).collect();
                (self.cache.tree(domain, &files), files)
            };
            if let Some(tree) = tree {
                trees.push(tree);
                in_force.insert(domain.clone(), files);
            }
        }
        (RuleSet::of_numbered(trees), in_force)
    }

    /// Breaks the files whose new routes have closed a circle, and returns whether there were any.
    fn refuse_circles(&mut self, rules: &RuleSet, held: &BTreeMap<Name, BTreeSet<usize>>) -> bool {
        let faults = rules.circles();
        let on_circle: BTreeSet<_> = faults.iter().map(|fault| fault.domain).collect();
        let mut has_refused = false;
        for fault in faults.iter().filter(|fault| !held.contains_key(fault.domain)) {
            let old = self.last_good.get_key_value(fault.domain);
            let old = old.and_then(|(domain, files)| self.cache.last_good_tree(domain, files));
            let known: BTreeSet<_> =
                old.iter().flat_map(|it| targets_of(it.as_domain())).map(|it| it.0).collect();
            let mut targets = rules.domain(fault.domain.as_bytes()).into_iter().flat_map(targets_of);
            if targets.any(|(target, _)| on_circle.contains(target) && !known.contains(target)) {
                let owners = &self.owners[fault.domain];
                let has_route = |place: &&usize| self.entries[**place].file.name() == fault.location.source;
                let place = *owners.iter().find(has_route).unwrap_or(&owners[0]);
                self.entries[place].errors.add_faults(slice::from_ref(fault));
                has_refused = true;
            }
        }
        has_refused
    }

    fn broken(&self, mut held: BTreeMap<Name, BTreeSet<usize>>, in_force: &LastGood) -> Vec<Broken> {
        // A team that has rules keeps nobody from starting by adding a broken domain beside them.
        let stands_for_another = |place: &usize| self.known_domain_of(self.entries[*place].file);
        let lacking: BTreeSet<_> = held
            .iter()
            .filter(|(domain, places)| {
                let is_covered =
                    |place| stands_for_another(place).is_some_and(|it| in_force.contains_key(it));
                !in_force.contains_key(*domain) && !places.iter().all(is_covered)
            })
            .map(|(domain, _)| domain.clone())
            .collect();
        let listed: BTreeSet<_> = held.values().flatten().copied().collect();
        for (place, entry) in self.entries.iter().enumerate() {
            if entry.is_broken() && !listed.contains(&place) {
                // Its name may be that of the domain that it lost, which is not broken.
                let own = self.known_domain_of(entry.file).filter(|name| !entry.lost.contains(*name));
                let name = own.map_or_else(|| name_of(&entry.file.path.within), str::to_owned);
                held.entry(name.into()).or_default().insert(place);
            }
        }
        let broken = held.into_iter().map(|(domain, places)| {
            let mut errors = Problems::errors();
            places.into_iter().for_each(|place| errors.extend(&self.entries[place].errors));
            let has_rules = in_force.contains_key(&domain);
            Broken { errors, has_rules, prevents_start: lacking.contains(&domain), domain }
        });
        broken.collect()
    }

    /// About the rules in force.
    fn warnings(&mut self, rules: &RuleSet, in_force: &LastGood) -> BTreeMap<Option<Name>, Problems> {
        let mut all = BTreeMap::new();
        let mut add = |domain: Option<&Name>, warnings: &Problems| {
            if !warnings.is_empty() {
                all.entry(domain.cloned()).or_insert_with(Problems::warnings).extend(warnings);
            }
        };
        add(None, &self.files.warnings(in_force.is_empty() && !self.entries.iter().any(Entry::is_broken)));
        for entry in self.entries.iter().filter(|entry| !entry.is_broken()) {
            add(entry.outline.defined.keys().next(), &entry.outline.report.warnings);
        }
        for (domain, files) in in_force {
            add(Some(domain), &self.cache.build(domain, files).warnings);
        }
        for fault in rules.missing_targets().into_iter().chain(rules.detours()) {
            all.entry(Some(fault.domain.into())).or_insert_with(Problems::warnings).add_faults(&[fault]);
        }
        all
    }
}

impl Entry<'_> {
    fn is_broken(&self) -> bool {
        !self.errors.is_empty()
    }

    fn is_blank(&self) -> bool {
        !self.is_broken() && self.outline.defined.is_empty()
    }

    fn defines(&self, domain: &str) -> bool {
        self.outline.defined.contains_key(domain)
    }

    /// The domains that it defines, and did not before. `former` is in the order of the names.
    fn newly_defined(&self) -> impl Iterator<Item = Name> {
        self.outline.defined.keys().filter(|domain| self.former.binary_search(domain).is_err()).cloned()
    }
}
