//! The file format as JSON Schema, for editors.

use serde_json::{Map, Value, json};

use crate::PRESETS;
use crate::format::keys::{Key, Kind, RuleList, Scalar};

pub fn build_schema() -> Value {
    let build_owner_schema = |help| json!({"type": "object", "description": help, "additionalProperties": {"$ref": "#/definitions/section"}});
    let text = |help| json!({"type": "string", "description": help});
    let test = json!({
        "command": text("A shell line."),
        "path": text("A path. One that ends with / is a directory."),
        "host": text("HOST or HOST:PORT."),
        "request": text("METHOD URL."),
        "expect": {"enum": ["allow", "ask", "deny"]},
        "access": {"enum": ["read", "write"]},
        "approver": {"type": "string", "pattern": "^((group|user):.+|none)$", "description": "Who must approve the command."},
        "user": text("Evaluate for this user."),
        "groups": build_list_schema(json!({"type": "string"})),
    });
    let mut test = build_table_schema(test);
    test["required"] = json!(["expect"]);

    let mut section = build_section_schema();
    let mut top_level = section.clone();
    section.remove("audit");
    top_level.extend([
        ("version".into(), json!({"const": 1, "description": "The version of this format."})),
        ("groups".into(), build_owner_schema("Tables for the members of a Unix group.")),
        ("users".into(), build_owner_schema("Tables for one account, by name or number.")),
        ("test".into(), build_list_schema(test)),
    ]);
    let mut schema = build_table_schema(top_level.into());
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Paddock policy".into();
    schema["definitions"] = json!({"section": build_table_schema(section.into())});
    schema
}

/// The tables that are also valid under `[groups.NAME]` and `[users.NAME]`.
fn build_section_schema() -> Map<String, Value> {
    let keys = |name| {
        Key::list_in_table(name)
            .map(|key| (key.get_spec().name.to_owned(), build_key_schema(key)))
            .collect::<Map<_, _>>()
    };
    let mut section = keys("");
    section.insert("extends".into(), json!({"enum": PRESETS, "description": "The preset that the tables add to."}));
    section.extend(Key::list_tables().into_iter().map(|name| (name.to_owned(), build_table_schema(keys(name).into()))));
    let profile = build_table_schema(json!({
        "description": {"type": "string", "description": "Shown to the model that selects a profile."},
        "instructions": {"type": "string", "description": "For the sub-agent's model."},
        "tools": build_list_schema(json!({"type": "string", "description": "NAME, PREFIX* or *."})),
        "read_only": {"type": "boolean", "description": "Whether every call runs with a read-only workspace."},
    }));
    super::network::add_network_schemas(&mut section);
    section.insert("profiles".into(), json!({"type": "object", "additionalProperties": profile}));
    section
}

fn build_key_schema(key: Key) -> Value {
    let mut schema = match key.get_spec().kind {
        Kind::Scalar(Scalar::Permission | Scalar::Requirement) => json!({"type": "boolean"}),
        Kind::Scalar(Scalar::Choice(names)) => {
            json!({"enum": names.iter().filter(|name| !name.is_empty()).collect::<Vec<_>>()})
        }
        Kind::Scalar(Scalar::Count { min, max }) => json!({"type": "integer", "minimum": min, "maximum": max}),
        Kind::Scalar(Scalar::Bytes { .. }) => json!({"type": ["string", "integer"], "examples": ["512MiB", "4GiB"]}),
        Kind::Scalar(Scalar::Millis { .. }) => json!({"type": ["string", "number"], "examples": ["30s", "5m", "90d"]}),
        Kind::Scalar(Scalar::Age) => json!({"type": "string", "examples": ["90d", "6 months", "1y"]}),
        Kind::Items(_) => build_list_schema(json!({"type": "string"})),
        Kind::Text(_) => json!({"type": "string"}),
        Kind::Variables => json!({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}),
        Kind::Rules(list) => {
            let mut fields = json!({"match": {"type": "string"}, "reason": {"type": "string"}});
            if list == RuleList::Ask {
                fields["approver"] = json!({"type": "string", "pattern": "^(group|user):.+"});
            }
            let mut rule = build_table_schema(fields);
            rule["required"] = json!(["match"]);
            build_list_schema(json!({"anyOf": [{"type": "string"}, rule]}))
        }
    };
    schema["description"] = key.get_spec().help.into();
    schema
}

pub(super) fn build_table_schema(properties: Value) -> Value {
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}

/// Accepts an array of `item`, or a single one.
pub(super) fn build_list_schema(item: Value) -> Value {
    json!({"anyOf": [{"type": "array", "items": item}, item]})
}
