//! Converts between the package managers' file formats and a JSON tree.

use std::io::Read;

use configparser::ini::{Ini, IniDefault};
use paddock_messages::text::decode_text;
use serde_json::{Map, Value};

type Table = Map<String, Value>;

#[derive(Clone, Copy)]
pub enum Format {
    /// `KEY=VALUE` lines, without sections.
    KeyValue,
    /// `"KEY" "VALUE"` lines.
    Yarnrc,
    /// The dialect of Python's `configparser`, with pip's normalization of keys.
    Ini,
    Toml,
    Yaml,
    /// The tree has one key, `mirror`, with an array.
    MavenSettings,
}

impl Format {
    pub fn parse_document(self, bytes: &[u8]) -> Option<Table> {
        let mut decoded = Vec::new();
        decode_text(bytes).read_to_end(&mut decoded).ok()?;
        // npm and pip also accept a lone CR as a line ending.
        let text = String::from_utf8_lossy(&decoded).replace("\r\n", "\n").replace('\r', "\n");
        match self {
            Self::KeyValue => parse_lines(text, &['=']),
            Self::Yarnrc => parse_lines(text, &[' ', '\t']),
            Self::Ini => parse_sections(text),
            Self::Toml => toml::from_str(&text).ok(),
            Self::Yaml => serde_saphyr::from_str::<Option<Table>>(&text).ok().map(Option::unwrap_or_default),
            Self::MavenSettings => parse_maven_mirrors(&text),
        }
    }

    /// `document` has passed the filter, so it has no character that a line format or XML must escape but `&`.
    pub fn write_document(self, document: &Table) -> String {
        match self {
            Self::KeyValue => write_entries(document, |key, value| format!("{key}={value}\n")),
            Self::Yarnrc => write_entries(document, |key, value| format!("\"{key}\" \"{value}\"\n")),
            Self::Ini => {
                let sections = document.iter().filter_map(|(name, section)| Some((name, section.as_object()?)));
                sections
                    .map(|(name, section)| format!("[{name}]\n{}", Self::KeyValue.write_document(section)))
                    .collect()
            }
            Self::Toml => toml::to_string(document).unwrap_or_default(),
            // JSON is a subset of YAML.
            Self::Yaml => format!("{:#}\n", Value::Object(document.clone())),
            Self::MavenSettings => {
                let write_element = |key: &str, value: &str| format!("<{key}>{}</{key}>", value.replace('&', "&amp;"));
                let mirrors = document.values().filter_map(Value::as_array).flatten().filter_map(Value::as_object);
                let mirrors: String =
                    mirrors.map(|it| format!("    <mirror>{}</mirror>\n", write_entries(it, write_element))).collect();
                format!("<settings>\n  <mirrors>\n{mirrors}  </mirrors>\n</settings>\n")
            }
        }
    }
}

fn write_entries(table: &Table, write_entry: impl Fn(&str, &str) -> String) -> String {
    table.iter().filter_map(|(key, value)| Some(write_entry(key, value.as_str()?))).collect()
}

fn create_ini_parser(delimiters: &[char], multiline: bool) -> Ini {
    let mut options = IniDefault::default();
    // An inline comment could cut a URL in the middle of its password.
    (options.delimiters, options.multiline, options.enable_inline_comments) = (delimiters.into(), multiline, false);
    options.case_sensitive = true;
    Ini::new_from_defaults(options)
}

fn parse_lines(text: String, delimiters: &[char]) -> Option<Table> {
    let entries = create_ini_parser(delimiters, false).read(text).ok()?.remove("default").unwrap_or_default();
    Some(entries.into_iter().map(|(key, value)| (key.trim_matches('"').into(), value.into())).collect())
}

fn parse_sections(text: String) -> Option<Table> {
    let normalize_key = |key: String| key.to_lowercase().trim_start_matches("--").replace('_', "-");
    let sections = create_ini_parser(&['=', ':'], true).read(text).ok()?.into_iter().map(|(name, entries)| {
        (name, entries.into_iter().map(|(key, value)| (normalize_key(key), value)).collect::<Value>())
    });
    Some(sections.collect())
}

fn parse_maven_mirrors(text: &str) -> Option<Table> {
    let document = roxmltree::Document::parse(text.trim_start()).ok()?;
    let mirrors = document.root_element().children().filter(|node| node.has_tag_name("mirrors"));
    let mirrors = mirrors.flat_map(|node| node.children()).filter(|node| node.has_tag_name("mirror")).map(|mirror| {
        let fields = mirror.children().filter(roxmltree::Node::is_element).map(|field| {
            let text: String = field.children().filter(roxmltree::Node::is_text).filter_map(|it| it.text()).collect();
            (field.tag_name().name(), text)
        });
        fields.collect::<Value>()
    });
    Some(Table::from_iter([("mirror".into(), mirrors.collect())]))
}
