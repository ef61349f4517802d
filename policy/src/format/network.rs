//! Parsing of `[[network.http]]` and `[credentials.NAME]`. Both add their hosts to `network.allow`.

use super::keys::{Item, Key};
use super::read::{Name, Reader, Result, VARIABLE_HINT, Value};
use super::{Section, Sourced};
use crate::network::http::{HttpRule, RequestPattern};
use crate::network::{CredentialDefinition, CredentialHost, HostPattern};
use crate::shell::is_name;

const WORKSPACE_POLICY: &str = ".paddock/policy.toml";

impl Section {
    /// Adds `items` to the list `key`, which other tables of the section may have started.
    pub(super) fn extend_list(&mut self, key: Key, items: Sourced<Vec<Sourced<String>>>) {
        self.items.entry(key).or_insert(Sourced { value: Vec::new(), origin: items.origin }).value.extend(items.value);
    }

    fn add_item(&mut self, key: Key, item: Sourced<String>) {
        self.extend_list(key, Sourced { origin: item.origin.clone(), value: vec![item] });
    }
}

impl Reader<'_> {
    pub(super) fn read_http_rule(&self, section: &mut Section, value: &Value) -> Result<()> {
        let [Some(host), Some(allow)] = self.read_fields(value, ["host", "allow"])? else {
            return Err(self.reject_value("HTTP rule", value, "give host = \"HOST\" and allow = [\"GET /**\"]"));
        };
        let read_pattern = |value| {
            RequestPattern::parse(self.read_string(value)?).map_err(|hint| self.reject_value("request", value, hint))
        };
        let rule = HttpRule {
            host: HostPattern::new(self.read_string(host)?).map_err(|hint| self.reject_value("host", host, hint))?,
            allow: self.read_list(allow).iter().map(read_pattern).collect::<Result<_>>()?,
        };
        section.add_item(Key::AllowHosts, self.read_item(Item::Host, host)?);
        section.http_rules.push(self.with_origin(rule, allow));
        Ok(())
    }

    pub(super) fn read_credential(&self, section: &mut Section, name: &Name, value: &Value) -> Result<()> {
        if self.file.ends_with(WORKSPACE_POLICY) {
            let error = self.create_error(name.span(), "a workspace's policy cannot define a credential");
            return Err(error.with_hint("move it to your own policy, or use --credential VARIABLE=HOST"));
        }
        if name.get_ref().len() > 64 || !is_name(&name.get_ref().replace(['-', '.'], "_")) {
            return Err(self
                .create_error(name.span(), "invalid credential name")
                .with_hint("use letters, digits, - and _"));
        }
        let [Some(variable), Some(hosts), file] = self.read_fields(value, ["env", "hosts", "file"])? else {
            return Err(self.reject_value("credential", value, "give env = \"VARIABLE\" and hosts = [\"HOST\"]"));
        };
        let mut definition =
            CredentialDefinition { variable: self.read_string(variable)?.into(), hosts: Vec::new(), file: None };
        if !is_name(&definition.variable) {
            return Err(self.reject_value("variable", variable, VARIABLE_HINT));
        }
        for host in self.read_list(hosts) {
            let parsed =
                CredentialHost::parse(self.read_string(host)?).map_err(|hint| self.reject_value("host", host, hint))?;
            section.add_item(Key::AllowHosts, self.with_origin(parsed.pattern.to_string(), host));
            definition.hosts.push(parsed);
        }
        if definition.hosts.is_empty() {
            return Err(self.reject_value("hosts", hosts, "name at least one host"));
        }
        if let Some(file) = file {
            let path = self.read_item(Item::Path, file)?;
            if path.value.contains(['?', '[', '{', '\\']) {
                return Err(self.reject_value("path", file, "use no variable, and none of ? [ { \\"));
            }
            definition.file = Some(path.value.into());
            // The caller may be able to read the file, and it may lie in the workspace or in a grant.
            section.add_item(Key::FilesystemHidden, self.read_item(Item::AbsolutePattern, file)?);
        }
        section.credentials.insert(name.get_ref().to_string(), self.with_origin(definition, value));
        Ok(())
    }
}
