//! The rule that keeps URLs from lists and redirects away from a cloud's metadata service.

use std::net::{IpAddr, Ipv6Addr};

use crate::{Error, Result};

/// EC2 and Compute Engine also serve metadata on these, outside the link-local range.
const METADATA_V6: [Ipv6Addr; 3] = [
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254),
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23),
    Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254),
];

pub fn is_link_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local() || METADATA_V6.contains(&v6),
    }
}

/// The address that a URL's host spells, if it is not a name.
pub(crate) fn literal(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

pub(crate) fn refuse_link_local(addresses: impl IntoIterator<Item = IpAddr>) -> Result<()> {
    match addresses.into_iter().find(|&address| is_link_local(address)) {
        Some(address) => Err(Error::failed(format!("{address} is a link-local address, which URLs may not lead to"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(url: &str) -> bool {
        refuse_link_local(literal(url::Url::parse(url).unwrap().host_str().unwrap())).is_err()
    }

    #[test]
    fn every_spelling_of_a_link_local_address_is_refused() {
        for host in
            ["169.254.169.254", "2852039166", "0xa9.0xfe.1.1", "[::ffff:169.254.0.1]", "[fe80::1]", "[fd00:ec2::254]"]
        {
            assert!(refused(&format!("http://{host}/")), "{host}");
        }
        for host in ["127.0.0.1", "10.0.0.1", "169.253.0.1", "[::1]", "example.test"] {
            assert!(!refused(&format!("http://{host}/")), "{host}");
        }
    }

    #[test]
    fn a_name_is_refused_if_any_of_its_addresses_is() {
        assert!(refuse_link_local(["127.0.0.1", "169.254.1.1"].map(|a| a.parse().unwrap())).is_err());
    }
}
