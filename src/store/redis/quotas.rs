//! Tells the script how each check bears on a call's verdict.

use crate::engine::checks::{Check, Checks, HandedTo};

const CANNOT_REFUSE: u32 = 0;
const ORDINARY: u32 = 1;

/// A call's descriptors in quota mode. Those of one domain refuse the call only all together.
#[derive(Default)]
pub struct Quotas<'a> {
    pub count: usize,
    domains: Vec<DomainQuotas<'a>>,
}

struct DomainQuotas<'a> {
    handed_to: HandedTo<'a>,
    /// In order.
    descriptors: Vec<usize>,
    /// False if one of them enforces nothing, and so always has room.
    can_refuse: bool,
}

impl<'a> Quotas<'a> {
    pub fn of(checks: &Checks<'a>) -> Self {
        let mut quotas = Self::default();
        let descriptors = checks.chunk_by(|a, b| a.request.descriptor == b.request.descriptor);
        for limits in descriptors.filter(|limits| limits.iter().any(|check| check.request.quota)) {
            let request = &limits[0].request;
            let place = quotas.place_of(request.handed_to).unwrap_or(quotas.domains.len());
            if place == quotas.domains.len() {
                let handed_to = request.handed_to;
                quotas.domains.push(DomainQuotas { handed_to, descriptors: Vec::new(), can_refuse: true });
            }
            quotas.domains[place].descriptors.push(request.descriptor);
            quotas.domains[place].can_refuse &= limits.iter().any(|check| check.request.enforced());
            quotas.count += 1;
        }
        quotas
    }

    /// A quota's role is above `ORDINARY`. Each domain has a range of `count` such numbers.
    pub fn role(&self, check: &Check<'_>) -> u32 {
        let request = &check.request;
        if !request.enforced() {
            return CANNOT_REFUSE;
        }
        match self.place_of(request.handed_to).filter(|_| request.quota) {
            None => ORDINARY,
            Some(place) if !self.domains[place].can_refuse => CANNOT_REFUSE,
            Some(place) => {
                let number = self.domains[place].descriptors.partition_point(|&it| it < request.descriptor);
                ORDINARY + 1 + (place * self.count + number) as u32
            }
        }
    }

    fn place_of(&self, handed_to: HandedTo<'_>) -> Option<usize> {
        self.domains.iter().position(|domain| domain.handed_to == handed_to)
    }
}
