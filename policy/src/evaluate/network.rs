//! Evaluation of outbound connections.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::Policy;
use crate::decision::{Decision, Verdict};
use crate::error::truncate_escaped;
use crate::format::keys::Key;
use crate::network::{HTTPS, HostPattern, Proxy, address, canonicalize_host};

impl Policy {
    /// `network.upstream_proxy` of the base layer.
    pub fn upstream_proxy(&self) -> Option<Proxy> {
        Proxy::parse(&self.layers[0].list_items(Key::UpstreamProxy).last()?.value).ok()
    }

    /// Whether the base layer's `network.allow` lists exactly this address and port, and no layer denies it. This is
    /// the only way to allow a non-public address.
    fn is_address_listed(&self, address: IpAddr, port: u16) -> bool {
        let address = address.to_string();
        let is_listed = |host: &str| {
            self.layers[0].evaluate_host(host, port).is_some_and(|verdict| verdict.decision == Decision::Allow)
        };
        let is_denied = |host: &str| self.layers.iter().any(|layer| layer.find_host_denial(host, port).is_some());
        canonicalize_host(&address).is_some_and(|host| is_listed(&host) && !is_denied(&host))
    }

    /// Returns the reason why `address` is blocked regardless of host name rules and approvals, or `None` if it is not.
    /// `is_local` reports whether a public address belongs to this machine.
    pub fn check_address(&self, address: SocketAddr, is_local: impl FnOnce() -> bool) -> Option<String> {
        if self.is_address_listed(address.ip(), address.port()) {
            return None;
        }
        let description = address::classify(address.ip())
            .describe_non_public()
            .or_else(|| is_local().then_some("this machine's own address"))?;
        Some(format!("{} is {description}, which is reached only if network.allow lists \"{address}\"", address.ip()))
    }

    /// The services on the host's loopback that the base layer's `network.allow` lists.
    pub fn list_loopback_services(&self) -> BTreeSet<SocketAddr> {
        let patterns =
            self.layers[0].list_items(Key::AllowHosts).into_iter().flat_map(|item| HostPattern::new(&item.value));
        let addresses = patterns
            .filter_map(|pattern| Some(SocketAddr::new(pattern.host.parse().ok()?, pattern.port.unwrap_or(HTTPS))));
        addresses.filter(|address| address.ip().is_loopback()).collect()
    }

    /// Evaluates `HOST` or `HOST:PORT`, including the address check if that needs no DNS lookup.
    pub(crate) fn evaluate_endpoint(&self, endpoint: &str) -> Verdict {
        let Ok(HostPattern { host, subdomains: false, port }) = HostPattern::new(endpoint) else {
            return self.evaluate_host(endpoint, HTTPS);
        };
        self.predict_host(&host, port.unwrap_or(HTTPS))
    }

    pub(crate) fn predict_host(&self, host: &str, port: u16) -> Verdict {
        let mut verdict = self.evaluate_host(host, port);
        if verdict.decision != Decision::Deny && self.has_http_rule_for(host, port) {
            verdict.reason += ", for the requests in network.http only";
        }
        let cause = self.check_literal_host(host, port);
        cause.filter(|_| verdict.decision != Decision::Deny).map_or(verdict, Verdict::deny)
    }

    /// Applies the address check to a `host` that needs no DNS lookup: an IP address or `localhost`.
    pub(crate) fn check_literal_host(&self, host: &str, port: u16) -> Option<String> {
        let check = |address: IpAddr| self.check_address(SocketAddr::new(address, port), || false);
        match host {
            "localhost" => check(Ipv6Addr::LOCALHOST.into()).and(check(Ipv4Addr::LOCALHOST.into())),
            _ => host.parse().ok().and_then(check),
        }
    }

    /// Evaluates `host` without resolving it. The caller must check the addresses that it resolves to.
    pub(crate) fn evaluate_host(&self, host: &str, port: u16) -> Verdict {
        let Some(host) = canonicalize_host(host) else {
            return Verdict::deny(format!(
                "`{}` is not a host name or an address, such as example.org",
                truncate_escaped(host, 80)
            ));
        };
        let verdicts = self.layers.iter().rev().filter_map(|layer| layer.evaluate_host(&host, port));
        verdicts
            .max_by_key(|verdict| verdict.decision)
            .unwrap_or_else(|| Verdict::deny(format!("no rule allows {host}")))
    }
}
