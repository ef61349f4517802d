//! Plugins: a directory with a manifest, and a program that reads its arguments as JSON on standard input.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jsonschema::error::ValidationErrorKind;
use paddock_messages::layout::EXTENSIONS;
use paddock_policy::Access;
use paddock_proto::extensions::PLUGIN_FILE;
use paddock_proto::v1::{ExtensionSource, Tool};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::error::Result;
use crate::extensions::names;
use crate::extensions::source::{DeclaredAccess, get_directory_name, quote_words, read_source_text};

const MAX_MANIFEST_BYTES: usize = 64 << 10;
const JSON_TYPES: [&str; 6] = ["string", "integer", "number", "boolean", "array", "object"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    name: Option<String>,
    description: String,
    command: Words,
    access: Option<DeclaredAccess>,
    #[serde(default)]
    parameters: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of words, such as [\"python3\", \"./main.py\"]")]
enum Words {
    List(Vec<String>),
    Line(String),
}

pub struct Plugin {
    pub name: String,
    pub description: String,
    pub access: Access,
    /// The command as written in the manifest.
    words: Vec<String>,
    schema: Value,
    validator: jsonschema::Validator,
}

impl Plugin {
    pub fn parse(source: &ExtensionSource) -> Result<Self, String> {
        let text = read_source_text(source, PLUGIN_FILE)?;
        if text.len() > MAX_MANIFEST_BYTES {
            return Err(format!("{PLUGIN_FILE} is larger than {} KiB", MAX_MANIFEST_BYTES >> 10));
        }
        let mut manifest: Manifest = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("{PLUGIN_FILE}:{}: {}", before.matches('\n').count() + 1, error.message())
        })?;
        let words = match manifest.command {
            Words::List(words) => words,
            Words::Line(line) => shlex::split(&line).ok_or("its command has a quote that is not closed")?,
        };
        if words.first().is_none_or(String::is_empty) || words.iter().any(|word| word.contains('\0')) {
            return Err("its command is empty or holds a NUL character".into());
        }
        if *manifest.parameters.entry("type").or_insert("object".into()) != "object" {
            return Err("its parameters must be a JSON Schema of type \"object\"".into());
        }
        if !manifest.parameters.entry("properties").or_insert(Map::new().into()).is_object() {
            return Err("its parameters.properties must be a table".into());
        }
        let has = |name: &str| source.files.iter().any(|file| Path::new(&file.path).starts_with(name));
        if let Some(word) = words.iter().find(|word| word.strip_prefix("./").is_some_and(|name| !has(name))) {
            return Err(format!("its command names {word}, which is not in its directory"));
        }
        // Otherwise the workspace's unapproved file of that name would run.
        if let Some(word) = words.iter().skip(1).find(|word| source.files.iter().any(|file| file.path == **word)) {
            return Err(format!("its command runs in the workspace, so write ./{word} for its own {word}"));
        }
        let schema = Value::from(manifest.parameters);
        Ok(Self {
            name: names::normalize_provider_name(manifest.name.as_deref().unwrap_or(get_directory_name(source)))?,
            description: manifest.description,
            access: manifest.access.unwrap_or(DeclaredAccess::Read).into(),
            words,
            validator: compile_validator(&schema)?,
            schema,
        })
    }

    pub fn define_tool(&self) -> Tool {
        Tool {
            name: names::format_plugin_tool(&self.name),
            description: self.description.clone(),
            parameters_json: self.schema.to_string(),
            read_only: self.access == Access::Read,
        }
    }

    /// Returns the path of the plugin's copy in the sandbox.
    pub fn get_directory(&self) -> PathBuf {
        Path::new(EXTENSIONS).join("plugins").join(&self.name)
    }

    pub fn format_command(&self) -> String {
        quote_words(&self.words)
    }

    /// Returns the command, with each leading `./` replaced by the plugin's directory.
    pub fn resolve_command(&self) -> Vec<String> {
        let own = |word: &String| Some(format!("{}/{}", self.get_directory().display(), word.strip_prefix("./")?));
        self.words.iter().map(|word| own(word).unwrap_or_else(|| word.clone())).collect()
    }

    pub fn validate_arguments(&self, mut arguments: Map<String, Value>) -> Result<Value, String> {
        // Models write null for an argument that they omit.
        arguments.retain(|name, value| !value.is_null() || !self.schema["properties"][name]["type"].is_string());
        let arguments = Value::from(arguments);
        self.validator.validate(&arguments).map_err(|error| match error.kind() {
            ValidationErrorKind::Required { property } => {
                format!("the argument `{}` is missing", property.as_str().unwrap_or_default())
            }
            ValidationErrorKind::AdditionalProperties { unexpected } => {
                format!("there is no argument `{}`", unexpected.join("`, `"))
            }
            _ => format!("bad argument `{}`: {}", error.instance_path().as_str().trim_prefix('/'), error.masked()),
        })?;
        Ok(arguments)
    }
}

/// Compiles the top level of `schema`: `required`, `additionalProperties`, and each property's `type` and `enum`.
/// The plugin checks the rest itself, because references and patterns could make validation here arbitrarily slow.
fn compile_validator(schema: &Value) -> Result<jsonschema::Validator, String> {
    let select_keywords = |property: &Value| {
        let kind = property.get("type").filter(|kind| JSON_TYPES.iter().any(|name| *kind == name));
        let choices = property.get("enum").filter(|choices| choices.is_array());
        let keywords = [("type", kind), ("enum", choices)].into_iter();
        Value::Object(keywords.filter_map(|(keyword, value)| Some((keyword.into(), value?.clone()))).collect())
    };
    let properties = schema["properties"].as_object().into_iter().flatten();
    let properties: Map<_, _> = properties.map(|(name, property)| (name.clone(), select_keywords(property))).collect();
    let required: BTreeSet<_> = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let allows_others = schema["additionalProperties"] != false;
    let top_level = json!({"properties": properties, "required": required, "additionalProperties": allows_others});
    jsonschema::draft202012::new(&top_level)
        .map_err(|error| format!("its parameters are not a valid JSON Schema: {error}"))
}
