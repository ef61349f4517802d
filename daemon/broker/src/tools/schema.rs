//! Generates the JSON Schema of a tool's arguments.

use schemars::JsonSchema;
use serde_json::{Map, Value, json};

/// Returns the schema of `T` without keywords that cost tokens or that some model providers reject.
pub fn generate_schema<T: JsonSchema>() -> Value {
    let mut generated = schemars::schema_for!(T).to_value();
    let mut properties = generated.get_mut("properties").map_or_else(|| json!({}), Value::take);
    for property in properties.as_object_mut().into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut) {
        property.retain(|keyword, value| match keyword.as_str() {
            "default" | "format" => false,
            "minimum" => *value != 0,
            _ => true,
        });
        // An `Option` is generated as `[TYPE, "null"]`.
        if let Some(Value::Array(types)) = property.get("type")
            && let Some(first) = types.first().cloned()
        {
            property.insert("type".into(), first);
        }
    }
    let required = generated.get_mut("required").map_or_else(|| json!([]), Value::take);
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
