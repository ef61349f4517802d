//! Evaluation of HTTP requests, and lookup of credentials.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::Policy;
use crate::decision::{Access, Decision, Verdict};
use crate::error::truncate_escaped;
use crate::format::Sourced;
use crate::format::keys::Key;
use crate::network::http::{HttpRule, split_path};
use crate::network::{CredentialDefinition, HttpRequest, canonicalize_host};
use crate::resolve::Layer;

impl Layer {
    pub(crate) fn list_http_rules(&self) -> impl Iterator<Item = &Sourced<HttpRule>> {
        self.list_sections().flat_map(|(_, section)| &section.http_rules)
    }

    pub(crate) fn find_credential(&self, name: &str) -> Option<&Sourced<CredentialDefinition>> {
        self.lookup(|section| section.credentials.get(name), |_| ())
    }

    /// Returns `None` if the layer has no rule for the request's host.
    fn evaluate_request(&self, request: &HttpRequest) -> Option<Verdict> {
        let HttpRequest { method, host, port, path } = request;
        let rules: Vec<_> = self.list_http_rules().filter(|rule| rule.value.applies_to(host, *port)).collect();
        let last_rule = *rules.last()?;
        let find_match = |segments: Vec<String>| {
            rules.iter().find(|rule| rule.value.allow.iter().any(|pattern| pattern.matches(method, &segments)))
        };
        let (decision, rule, cause) = match split_path(path).map(find_match) {
            Ok(Some(rule)) => (Decision::Allow, *rule, "is allowed by network.http".into()),
            Ok(None) => (Decision::Deny, last_rule, "matches no entry of network.http".into()),
            Err(defect) => (Decision::Deny, last_rule, format!("is ambiguous: its path has {defect}")),
        };
        let reason = format!("{} on {host}, port {port}, {cause}", truncate_escaped(&format!("{method} {path}"), 200));
        Some(Verdict { decision, access: Access::Read, rule: rule.origin.to_string(), reason })
    }
}

impl Policy {
    pub fn has_http_rules(&self) -> bool {
        self.layers.iter().any(|layer| layer.list_http_rules().next().is_some())
    }

    /// Whether each request to the canonical `host` must be authorized.
    pub fn has_http_rule_for(&self, host: &str, port: u16) -> bool {
        self.layers.iter().flat_map(Layer::list_http_rules).any(|rule| rule.value.applies_to(host, port))
    }

    /// Returns why `host` must not be reached at `address`: a layer has rules for that address, and none for the name.
    pub fn check_alias(&self, host: &str, address: SocketAddr) -> Option<String> {
        let (ip, port) = (address.ip().to_canonical().to_string(), address.port());
        let rule = self.layers.iter().find_map(|layer| {
            let find_rule = |host| layer.list_http_rules().find(|rule| rule.value.applies_to(host, port));
            find_rule(&ip).filter(|_| find_rule(host).is_none())
        })?;
        Some(format!("its address {ip} is open only for the requests in network.http ({})", rule.origin))
    }

    /// The host must be open, and each layer that has rules for it must have one that matches.
    pub(crate) fn evaluate_request(&self, request: &HttpRequest, host_verdict: Verdict) -> Verdict {
        let request = HttpRequest { host: canonicalize_host(&request.host).unwrap_or_default(), ..request.clone() };
        let verdicts = self.layers.iter().rev().filter_map(|layer| layer.evaluate_request(&request));
        let strictest = verdicts.max_by_key(|verdict| verdict.decision);
        strictest.filter(|verdict| verdict.decision >= host_verdict.decision).unwrap_or(host_verdict)
    }

    /// Evaluates `METHOD URL`, including the address check if that needs no DNS lookup.
    pub(crate) fn predict_request(&self, text: &str) -> Verdict {
        match HttpRequest::parse(text) {
            Ok(request) => self.evaluate_request(&request, self.predict_host(&request.host, request.port)),
            Err(hint) => Verdict::deny(format!("`{}` is not a request; {hint}", truncate_escaped(text, 80))),
        }
    }

    /// Returns the credential `name`, and whether the base layer defines it, which takes precedence.
    pub fn find_credential(&self, name: &str) -> Result<(CredentialDefinition, bool), String> {
        let mut found =
            self.layers.iter().enumerate().filter_map(|(index, layer)| Some((index, layer.find_credential(name)?)));
        let Some((index, Sourced { value, origin })) = found.next() else {
            let names = Vec::from_iter(self.list_credential_names()).join(", ");
            return Err(format!("the policy does not define it for you; it defines [{names}]"));
        };
        let mut definition = value.clone();
        if let Some(file) = &mut definition.file {
            let expanded = self.account.expand_path(&file.to_string_lossy()).filter(|_| index == 0);
            *file = expanded.ok_or_else(|| format!("only the base policy can name a credential's file ({origin})"))?;
        }
        Ok((definition, index == 0))
    }

    pub(crate) fn list_credential_names(&self) -> BTreeSet<&str> {
        let sections = self.layers.iter().flat_map(Layer::list_sections);
        sections.flat_map(|(_, section)| section.credentials.keys().map(String::as_str)).collect()
    }

    /// `network.ca_file` of the base layer.
    pub fn get_ca_file(&self) -> Option<PathBuf> {
        self.account.expand_path(&self.layers[0].list_items(Key::CaFile).last()?.value)
    }
}
