//! `/api/status`: how a replica is doing, and how many calls it or the fleet gets.

use serde_json::{Value, json};

use super::{
    confined,
    replica::{ListQuery, Replica},
    traffic::TrafficRates,
};
use crate::{
    engine::clock,
    server::status::{
        activity::{POINTS, STEP},
        fleet::{Heartbeat, Plot, Section, Sections, StatusSection},
    },
};

impl Replica {
    pub(super) fn status(&self, listing: &ListQuery, sections: Sections<StatusSection>) -> Value {
        let this = &self.fleet.this;
        let has_this = sections.this.is_some();
        let now = clock::wall().to_timestamp();
        let (mut calls, ends_at) = {
            let history = this.activity.history();
            let series = &history.calls;
            let ends_at = history.ends_at;
            (
                if has_this { Plot::of(series, ends_at) } else { Plot::zeros(series.points.len(), ends_at) },
                ends_at,
            )
        };
        let own = this.decider.store().status().reservations.counts();
        let [mut settled, mut unsettled, _] = if has_this { own } else { [0; 3] };
        let mut named = None;
        let fleet = sections.read_others(|member, section| {
            calls.add(&section.calls, member.state);
            settled = settled.saturating_add(section.settled);
            unsettled = unsettled.saturating_add(section.unsettled);
            if !has_this {
                let uptime = now.duration_since(member.heartbeat.started_at).as_secs().max(0).unsigned_abs();
                named = Some((
                    Heartbeat { name: member.name.clone(), ..member.heartbeat.clone() },
                    section,
                    uptime,
                ));
            }
        });
        let (mut heartbeat, section, uptime) = named.unwrap_or_else(|| {
            let mut heartbeat = this.heartbeat();
            heartbeat.store.trouble = self.store_trouble();
            (heartbeat, StatusSection::of(this, usize::MAX), this.activity.uptime().as_secs())
        });
        let confinement = &listing.token.confinement;
        let rules = self.decider.rules();
        confined::heartbeat(confinement, &rules, &mut heartbeat);
        let mut status = json!({
            "version": heartbeat.version,
            "host": section.host,
            "name": heartbeat.name,
            "now": now,
            "uptime_seconds": uptime,
            "shadow_mode": section.shadow_mode,
            "history": {"step_seconds": STEP.as_secs(), "points": POINTS, "ends_at": ends_at.to_timestamp()},
            "calls": TrafficRates::new(&calls, true),
            "store": {
                "kind": heartbeat.store.kind,
                "trouble": heartbeat.store.trouble,
                "warning": self.durability.warning(),
                "counters": section.counters,
                "max_counters": section.max_counters,
            },
            "reservations": {"settled": settled, "unsettled": unsettled},
            "domains": section.domains,
            "rules": heartbeat.rules,
            "rules_hash": heartbeat.rules_hash,
            "reload": section.reload.within(confinement, &this.reloads.last()),
            "token": {"name": listing.token.name, "read_only": listing.token.read_only},
            "queue": self.has_queue,
        });
        if let Some(domains) = confinement.domains() {
            status["token"]["domains"] = json!(domains);
            status["domains"] = rules.domains().filter(|it| confinement.allows(it.name())).count().into();
        }
        if let Some(fleet) = fleet {
            status["fleet"] = json!(fleet);
        }
        status
    }
}
