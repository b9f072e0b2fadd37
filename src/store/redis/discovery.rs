//! Asking Sentinels or a Cluster which server holds which slots.

use std::ops::RangeInclusive;

use redis::Value;

use super::{
    connection::{Connect, Connector, RedisConnection},
    error::{NodeError, SettingNames},
    url::{RedisUrl, Topology},
};
use crate::net::Address;
use crate::store::remote::Trouble;

pub const SLOTS: u16 = 16_384;

pub type SlotLayout = Vec<(RangeInclusive<u16>, Address)>;

pub fn slot_of(key: &[u8]) -> u16 {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let after = &key[open + 1..];
        after.iter().position(|&byte| byte == b'}').filter(|&close| close > 0).map(|close| &after[..close])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS
}

pub struct Discovery {
    topology: Topology,
    connector: Connector,
    seeds: Vec<Address>,
    /// Whom to ask, the one that last answered first.
    sources: Vec<Address>,
    connection: Option<RedisConnection>,
}

impl Discovery {
    pub fn new(url: RedisUrl, connector: Connector) -> Self {
        Self {
            topology: url.topology,
            connector,
            sources: url.addresses.clone(),
            seeds: url.addresses,
            connection: None,
        }
    }

    /// The one that we have been asking may be cut off from the rest, and not know.
    pub fn ask_another_next(&mut self) {
        if self.sources.len() > 1 {
            self.connection = None;
            self.sources.rotate_left(1);
        }
    }

    /// Sorted by slot.
    pub async fn layout(&mut self, names: SettingNames) -> Result<SlotLayout, Trouble> {
        let mut troubles = Vec::new();
        for _ in 0..self.sources.len() {
            let timeout = self.connector.timeout * 2;
            let asked = tokio::time::timeout(timeout, self.ask()).await;
            match asked.unwrap_or(Err(NodeError::Timeout { after: timeout, over_tls: false })) {
                Ok(layout) => return Ok(layout),
                Err(error) if matches!(self.topology, Topology::Sentinel { .. }) => {
                    troubles.push(error.of_sentinel().at(&self.sources[0], names));
                }
                Err(error) => troubles.push(error.at(&self.sources[0], names)),
            }
            self.ask_another_next();
        }
        Err(troubles
            .into_iter()
            .max_by_key(|trouble| trouble.needs_operator)
            .expect("a URL names at least one server"))
    }

    async fn ask(&mut self) -> Result<SlotLayout, NodeError> {
        let source = self.sources[0].clone();
        if self.topology == Topology::Single {
            return Ok(vec![(0..=SLOTS - 1, source)]);
        }
        let connection = match self.connection.take().filter(RedisConnection::is_usable) {
            Some(connection) => connection,
            None => {
                let seed = self.seeds.iter().position(|seed| *seed == source).unwrap_or(0);
                self.connector.clone().for_discovery(&self.topology, seed).connect(&source).await?
            }
        };
        let layout = if let Topology::Sentinel { master, .. } = &self.topology {
            let address: Option<(String, u16)> =
                connection.query(redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(master)).await?;
            let (host, port) = address.ok_or(NodeError::UnknownMaster)?;
            vec![(0..=SLOTS - 1, source.neighbour(&host, port))]
        } else {
            let ranges: Vec<Value> = connection.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
            let mut layout: SlotLayout =
                ranges.iter().filter_map(|range| slot_range(range, &source)).collect();
            if layout.is_empty() {
                return Err(NodeError::NoSlots);
            }
            layout.sort_by_key(|(slots, _)| *slots.start());
            self.learn_sources(&layout);
            layout
        };
        self.connection = Some(connection);
        Ok(layout)
    }

    fn learn_sources(&mut self, layout: &SlotLayout) {
        let masters = || layout.iter().map(|(_, master)| master);
        let current = self.sources[0].clone();
        self.sources
            .retain(|known| *known == current || self.seeds.contains(known) || masters().any(|m| m == known));
        for master in masters() {
            if !self.sources.contains(master) {
                self.sources.push(master.clone());
            }
        }
    }
}

fn slot_range(range: &Value, source: &Address) -> Option<(RangeInclusive<u16>, Address)> {
    let [Value::Int(first), Value::Int(last), master, ..] = range.as_sequence()? else { return None };
    let [host, Value::Int(port), ..] = master.as_sequence()? else { return None };
    let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
    let master = source.neighbour(&host.unwrap_or_default(), (*port).try_into().ok()?);
    Some(((*first).try_into().ok()?..=(*last).try_into().ok()?, master))
}
