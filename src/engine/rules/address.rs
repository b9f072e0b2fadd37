//! Values that are IP addresses, and the networks that hold them.

use std::{
    borrow::Cow,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use prefix_trie::PrefixMap;

/// The longest text of an address: `0000:0000:0000:0000:0000:ffff:255.255.255.255`.
const MAX_TEXT: usize = 45;

pub fn parse(value: &[u8]) -> Option<IpAddr> {
    if value.len() > MAX_TEXT {
        return None;
    }
    str::from_utf8(value).ok()?.parse().ok()
}

/// The value itself, or the IPv4 text of an IPv4-mapped address.
#[inline]
pub fn unmapped(value: &[u8]) -> Cow<'_, [u8]> {
    let may_be_mapped = matches!(value.first(), Some(b':' | b'0'));
    may_be_mapped.then(|| mapped_ipv4(value)).flatten().map_or(Cow::Borrowed(value), Cow::Owned)
}

fn mapped_ipv4(value: &[u8]) -> Option<Vec<u8>> {
    let IpAddr::V6(address) = value.contains(&b':').then(|| parse(value))?? else { return None };
    Some(address.to_ipv4_mapped()?.to_string().into_bytes())
}

/// A bare address is a network of one, and a network of IPv4-mapped addresses is an IPv4 network.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/').map_or((text, None), |(a, length)| (a, Some(length)));
    let address: IpAddr = address.parse().ok()?;
    let Some(length) = length else {
        return Some(address.to_canonical().into());
    };
    let length: u8 = length.parse().ok()?;
    match (address.to_canonical(), length.checked_sub(Ipv6Addr::BITS as u8 - 32)) {
        (IpAddr::V4(_), Some(length)) if address.is_ipv6() => IpNet::new(address.to_canonical(), length).ok(),
        _ => IpNet::new(address, length).ok(),
    }
}

/// The IPv4 network that a part of NAT64's well-known prefix stands for.
pub fn behind_nat64(network: IpNet) -> Option<IpNet> {
    let IpAddr::V6(address) = network.addr() else { return None };
    if !address.segments().starts_with(&[0x64, 0xff9b, 0, 0, 0, 0]) || network.prefix_len() <= 96 {
        return None;
    }
    IpNet::new(Ipv4Addr::from_bits(address.to_bits() as u32).into(), network.prefix_len() - 96).ok()
}

/// The lengths of the networks that addresses are counted by.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prefixes {
    pub ipv4: Option<u8>,
    pub ipv6: Option<u8>,
}

impl Prefixes {
    #[inline]
    pub fn any(self) -> bool {
        self != Self::default()
    }

    /// The address by which a client is counted. One that comes through NAT64's well-known prefix is an IPv4
    /// client, and all of those would otherwise share one IPv6 network.
    pub fn client_of(self, address: IpAddr) -> IpAddr {
        match behind_nat64(address.into()) {
            Some(client) if self.any() => client.addr(),
            _ => address.to_canonical(),
        }
    }

    /// The network that an address is counted in, if its family has a prefix.
    pub fn network_of(self, address: IpAddr) -> Option<IpNet> {
        let length = if address.is_ipv4() { self.ipv4 } else { self.ipv6 };
        Some(IpNet::new(address, length?).ok()?.trunc())
    }
}

/// Leads from networks to rules.
#[derive(Default)]
pub struct Networks {
    ipv4: PrefixMap<Ipv4Net, usize>,
    ipv6: PrefixMap<Ipv6Net, usize>,
}

impl Networks {
    /// Returns the rule that had this network before.
    pub fn insert(&mut self, network: IpNet, rule: usize) -> Option<usize> {
        match network {
            IpNet::V4(network) => self.ipv4.insert(network, rule),
            IpNet::V6(network) => self.ipv6.insert(network, rule),
        }
    }

    /// Each once for every network that it has.
    pub fn rules(&self) -> impl Iterator<Item = usize> {
        self.ipv4.values().chain(self.ipv6.values()).copied()
    }

    pub fn longest_match(&self, address: IpAddr) -> Option<usize> {
        match address {
            IpAddr::V4(address) => self.ipv4.get_lpm(&address.into()).map(|(_, rule)| *rule),
            IpAddr::V6(address) => self.ipv6.get_lpm(&address.into()).map(|(_, rule)| *rule),
        }
    }
}
