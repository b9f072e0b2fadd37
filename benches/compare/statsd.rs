//! A StatsD server, on TCP and UDP, that adds up what it is sent.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    net::{SocketAddr, TcpListener, UdpSocket},
    sync::Arc,
    thread,
};

use anyhow::Result;
use parking_lot::Mutex;

use crate::harness::process::unused_address;

#[derive(Clone)]
pub struct Statsd {
    pub address: SocketAddr,
    /// By name, type and tags. A timer's sum is its number of calls.
    sums: Arc<Mutex<BTreeMap<String, f64>>>,
}

impl Statsd {
    /// Its threads last as long as the process.
    pub fn start() -> Result<Self> {
        let server = Self { address: unused_address()?, sums: Arc::default() };
        let tcp = TcpListener::bind(server.address)?;
        let udp = UdpSocket::bind(server.address)?;
        let over_tcp = server.clone();
        let over_udp = server.clone();
        thread::spawn(move || {
            for stream in tcp.incoming().flatten() {
                BufReader::new(stream)
                    .lines()
                    .map_while(Result::ok)
                    .for_each(|line| _ = over_tcp.take(&line));
            }
        });
        thread::spawn(move || {
            let mut packet = vec![0; 1 << 16];
            while let Ok(length) = udp.recv(&mut packet) {
                String::from_utf8_lossy(&packet[..length]).lines().for_each(|line| _ = over_udp.take(line));
            }
        });
        Ok(server)
    }

    pub fn sums(&self) -> Vec<(String, String)> {
        let sums = self.sums.lock();
        sums.iter()
            .filter(|(_, sum)| **sum > 0.0)
            .map(|(name, sum)| (name.clone(), format!("{sum:.0}")))
            .collect()
    }

    fn take(&self, line: &str) -> Option<()> {
        let mut fields = line.split('|');
        let (name, value) = fields.next()?.rsplit_once(':')?;
        let kind = fields.next()?;
        let field = |mark: char| fields.clone().find_map(|field| field.strip_prefix(mark));
        let rate = field('@').map_or(Some(1.0), |rate| rate.parse().ok())?;
        let mut tags: Vec<_> = field('#').into_iter().flat_map(|tags| tags.split(',')).collect();
        tags.sort_unstable();
        let amount = if kind == "ms" { 1.0 } else { value.parse().ok()? };
        *self.sums.lock().entry(format!("{name}|{kind}|{}", tags.join(","))).or_default() += amount / rate;
        Some(())
    }
}
