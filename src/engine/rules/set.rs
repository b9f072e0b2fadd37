//! The rules of all domains. Each domain has a tree of its own, which sets share until its files change.

use std::{fmt, iter::FlatMap, ops::Index, slice, sync::Arc};

use super::{
    ByIndex, Domain, Rule,
    by_name::ByName,
    tree::{Numbering, Tree},
};

#[derive(Default)]
pub struct RuleSet {
    all: AllRules,
    /// The place of each domain's tree.
    by_name: ByName<usize>,
}

/// The rules of every domain, which are looked up by [`Rule::index`].
#[derive(Default)]
pub struct AllRules {
    /// In the order of their names.
    trees: Vec<Arc<Tree>>,
    /// The place of each in `trees`, by the indexes of its rules.
    by_index: ByIndex<usize>,
    count: usize,
}

type RulesOf<'a> = fn(&'a Arc<Tree>) -> &'a [Rule];
type RuleIter<'a> = FlatMap<slice::Iter<'a, Arc<Tree>>, &'a [Rule], RulesOf<'a>>;

impl RuleSet {
    /// Numbers the rules from 0. The trees have different names.
    pub fn of(mut trees: Vec<Tree>) -> Self {
        trees.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        let mut numbering = Numbering::default();
        trees.iter_mut().for_each(|tree| tree.number(&mut numbering));
        Self::of_numbered(trees.into_iter().map(Arc::new).collect())
    }

    /// The trees come in the order of their names, and have their indexes from one [`Numbering`].
    pub(super) fn of_numbered(trees: Vec<Arc<Tree>>) -> Self {
        let placed = || trees.iter().zip(0..);
        let by_name = placed().map(|(tree, place)| (tree.name().as_bytes().into(), place)).collect();
        let by_index =
            placed().filter_map(|(tree, place)| Some((tree.rules().first()?.index, place))).collect();
        let count = trees.iter().map(|tree| tree.rules().len()).sum();
        Self { all: AllRules { trees, by_index, count }, by_name }
    }

    pub fn rules(&self) -> &AllRules {
        &self.all
    }

    /// Only for a set that shares no tree with another.
    pub(super) fn rules_mut(&mut self) -> impl Iterator<Item = &mut Rule> {
        self.all
            .trees
            .iter_mut()
            .flat_map(|tree| Arc::get_mut(tree).expect("no other set has it").rules_mut())
    }

    pub fn domain_count(&self) -> usize {
        self.all.trees.len()
    }

    /// In the order of their names, those without rules too.
    pub fn domains(&self) -> impl Iterator<Item = Domain<'_>> {
        self.all.trees.iter().map(|tree| tree.as_domain())
    }

    #[inline]
    pub fn domain(&self, name: &[u8]) -> Option<Domain<'_>> {
        self.by_name.get(name).map(|&place| self.all.trees[place].as_domain())
    }

    /// Whether this set has that very tree, so that nothing of the domain differs.
    pub fn shares(&self, domain: Domain<'_>) -> bool {
        self.domain(domain.name().as_bytes()).is_some_and(|own| own.is(domain))
    }
}

impl AllRules {
    /// Domain by domain. A parent comes before its children, and siblings are in file order.
    pub fn iter<'a>(&'a self) -> RuleIter<'a> {
        let rules_of: RulesOf<'a> = |tree| tree.rules();
        self.trees.iter().flat_map(rules_of)
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn get(&self, index: usize) -> Option<&Rule> {
        let (&place, offset) = self.by_index.find(index)?;
        self.trees[place].rules().get(offset)
    }
}

impl Index<usize> for AllRules {
    type Output = Rule;

    fn index(&self, index: usize) -> &Rule {
        self.get(index).expect("the index of a rule of this set")
    }
}

impl<'a> IntoIterator for &'a AllRules {
    type Item = &'a Rule;
    type IntoIter = RuleIter<'a>;

    fn into_iter(self) -> RuleIter<'a> {
        self.iter()
    }
}

impl fmt::Debug for AllRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}
