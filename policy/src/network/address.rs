//! Classification of IP addresses, based on IANA's special-purpose address registries.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Public,
    Loopback,
    /// Cloud providers serve instance credentials on these addresses.
    LinkLocal,
    Private,
    /// Multicast, documentation, unassigned and other special-purpose ranges.
    Reserved,
}

const fn create_v4_net(octets: [u8; 4], prefix_length: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix_length))
}

/// `first` and `second` are the leading segments. The others are zero.
const fn create_v6_net(first: u16, second: u16, prefix_length: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix_length))
}

/// The first network that contains an address determines its class.
const NETWORKS: &[(IpNet, Class)] = &[
    // Linux routes 0.0.0.0 to this host.
    (create_v4_net([0, 0, 0, 0], 8), Class::Loopback),
    (create_v4_net([10, 0, 0, 0], 8), Class::Private),
    (create_v4_net([100, 64, 0, 0], 10), Class::Private),
    (create_v4_net([127, 0, 0, 0], 8), Class::Loopback),
    // Azure's host agent, which IANA does not list.
    (create_v4_net([168, 63, 129, 16], 32), Class::LinkLocal),
    (create_v4_net([169, 254, 0, 0], 16), Class::LinkLocal),
    (create_v4_net([172, 16, 0, 0], 12), Class::Private),
    (create_v4_net([192, 0, 0, 0], 24), Class::Reserved),
    (create_v4_net([192, 0, 2, 0], 24), Class::Reserved),
    (create_v4_net([192, 88, 99, 0], 24), Class::Reserved),
    (create_v4_net([192, 168, 0, 0], 16), Class::Private),
    (create_v4_net([198, 18, 0, 0], 15), Class::Reserved),
    (create_v4_net([198, 51, 100, 0], 24), Class::Reserved),
    (create_v4_net([203, 0, 113, 0], 24), Class::Reserved),
    (create_v4_net([224, 0, 0, 0], 3), Class::Reserved),
    (create_v4_net([0, 0, 0, 0], 0), Class::Public),
    (create_v6_net(0, 0, 127), Class::Loopback),
    (create_v6_net(0xfc00, 0, 7), Class::Private),
    (create_v6_net(0xfe80, 0, 10), Class::LinkLocal),
    (create_v6_net(0xfec0, 0, 10), Class::Private),
    // IETF protocol assignments, including Teredo.
    (create_v6_net(0x2001, 0, 23), Class::Reserved),
    (create_v6_net(0x2001, 0xdb8, 32), Class::Reserved),
    (create_v6_net(0x3fff, 0, 20), Class::Reserved),
    (create_v6_net(0x2000, 0, 3), Class::Public),
];

pub fn classify(address: IpAddr) -> Class {
    let address = unwrap_ipv4(address);
    NETWORKS.iter().find(|(network, _)| network.contains(&address)).map_or(Class::Reserved, |(_, class)| *class)
}

/// Returns the IPv4 address that an IPv4-mapped, NAT64 or 6to4 address routes to, or else `address`.
fn unwrap_ipv4(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    match v6.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into()
        }
        _ => v6.to_canonical(),
    }
}

impl Class {
    /// Describes the class for a denial message. Returns `None` for `Public`.
    pub fn describe_non_public(self) -> Option<&'static str> {
        match self {
            Self::Public => None,
            Self::Loopback => Some("a loopback address"),
            Self::LinkLocal => Some("a link-local address"),
            Self::Private => Some("a private address"),
            Self::Reserved => Some("a reserved address"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classifies_range_boundaries_and_embedded_ipv4_addresses() {
        let cases = [
            (Class::Loopback, "127.0.0.1 127.255.255.255 0.0.0.0 0.1.2.3 ::1 ::"),
            (Class::LinkLocal, "169.254.0.0 169.254.169.254 169.254.255.255 168.63.129.16 fe80::1 febf::1"),
            (Class::Private, "10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.1 100.64.0.0"),
            (Class::Private, "100.127.255.255 fc00:: fd00:ec2::254 fec0::1"),
            (Class::Reserved, "192.0.0.192 192.0.2.1 198.18.0.0 198.19.255.255 203.0.113.9 224.0.0.1 240.0.0.1"),
            (Class::Reserved, "255.255.255.255 ff02::1 2001::1 2001:db8::1 3fff::1 ::7f00:1 64:ff9b:1::1 100::1"),
            (Class::Public, "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0"),
            (Class::Public, "169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.169.0.0 223.255.255.255"),
            (Class::Public, "2001:200::1 2606:4700::1 2a00::1"),
        ];
        for (class, addresses) in cases {
            for address in addresses.split(' ').map(|text| text.parse::<IpAddr>().unwrap()) {
                assert_eq!(classify(address), class, "{address}");
                let IpAddr::V4(v4) = address else { continue };
                let six_to_four = Ipv6Addr::from_bits(0x2002 << 112 | u128::from(v4.to_bits()) << 80);
                for wrapped in [v4.to_ipv6_mapped(), format!("64:ff9b::{v4}").parse().unwrap(), six_to_four] {
                    assert_eq!(classify(wrapped.into()), class, "{wrapped}");
                }
            }
        }
    }
}
