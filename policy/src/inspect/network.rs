//! `[[network.http]]` and `[credentials.NAME]` in `policy show` and in the schema.

use serde_json::{Map, Value, json};

use super::schema::{build_list_schema, build_table_schema};
use super::show::{format_assignment, format_table, quote_string};
use crate::Policy;
use crate::resolve::Layer;

fn format_array(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.map(|item| quote_string(&item)).collect::<Vec<_>>().join(", "))
}

/// `table` is the name of the array of tables.
pub(super) fn format_http_rules(layer: &Layer, table: &str) -> String {
    let tables = layer.list_http_rules().map(|rule| {
        let allow = format_array(rule.value.allow.iter().map(|pattern| pattern.text.clone()));
        let host = format!("host = {}\n", quote_string(&rule.value.host.to_string()));
        format_table(&format!("[{table}]"), &(host + &format_assignment("allow", &allow, &rule.origin)))
    });
    tables.collect()
}

pub(super) fn format_credentials(policy: &Policy) -> String {
    let tables = policy.list_credential_names().into_iter().filter_map(|name| {
        let credential = policy.layers.iter().find_map(|layer| layer.find_credential(name))?;
        let mut lines = format_assignment("env", &quote_string(&credential.value.variable), &credential.origin);
        lines += &format!("hosts = {}\n", format_array(credential.value.hosts.iter().map(ToString::to_string)));
        lines.extend(
            credential.value.file.iter().map(|file| format!("file = {}\n", quote_string(&file.to_string_lossy()))),
        );
        Some(format_table(&format!("credentials.{}", quote_string(name)), &lines))
    });
    tables.collect()
}

pub(super) fn add_network_schemas(section: &mut Map<String, Value>) {
    let text = |help| json!({"type": "string", "description": help});
    let mut rule = build_table_schema(json!({
        "host": text("The host that is opened for these requests only."),
        "allow": build_list_schema(text("METHOD /PATH, where * matches within a segment and ** matches any segments.")),
    }));
    rule["required"] = json!(["host", "allow"]);
    section["network"]["properties"]["http"] = build_list_schema(rule);

    let mut credential = build_table_schema(json!({
        "env": text("The variable that holds a placeholder in the sandbox."),
        "hosts": build_list_schema(text("A host that is opened, and that the value is sent to.")),
        "file": text("The file with the value. Without it, the value is that of the caller's variable."),
    }));
    credential["required"] = json!(["env", "hosts"]);
    section.insert("credentials".into(), json!({"type": "object", "additionalProperties": credential}));
}
