//! Agent Skills: a directory whose SKILL.md starts with a name and a description.

use std::collections::HashMap;
use std::path::PathBuf;

use paddock_messages::text;
use paddock_proto::extensions::SKILL_FILE;
use paddock_proto::v1::ExtensionSource;

use crate::error::Result;
use crate::extensions::source::{get_directory_name, read_source_text};

pub const TOOL: &str = "load_skill";

/// Limits from the Agent Skills specification.
const MAX_NAME: usize = 64;
const MAX_DESCRIPTION: usize = 1024;

pub struct Skill {
    pub name: String,
    pub description: String,
    /// Set by `disable-model-invocation`.
    pub is_manual: bool,
    /// The path in the sandbox.
    pub directory: PathBuf,
    /// The skill's files, if they are outside the workspace, where the file tools cannot list them.
    pub other_files: Vec<String>,
}

impl Skill {
    pub fn parse(source: &ExtensionSource) -> Result<Self, String> {
        let text = read_source_text(source, SKILL_FILE)?;
        let mut fields = parse_front_matter(split_front_matter(&text)?.0);
        let name = fields.remove("name").filter(|name| !name.is_empty());
        let name = name.unwrap_or_else(|| get_directory_name(source).into());
        let is_plain = |c: char| c.is_alphanumeric() || "-_.: ".contains(c);
        if name.chars().count() > MAX_NAME || !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_plain) {
            return Err(format!("its name must be up to {MAX_NAME} letters, digits and hyphens"));
        }
        let description = fields.remove("description").filter(|description| !description.is_empty());
        let description = description.ok_or_else(|| format!("the front matter of {SKILL_FILE} has no description"))?;
        Ok(Self {
            name,
            description: text::take_characters(&description, MAX_DESCRIPTION).into(),
            is_manual: fields.get("disable-model-invocation").is_some_and(|value| value == "true"),
            directory: source.path.clone().into(),
            other_files: Vec::new(),
        })
    }

    /// Returns `body`, preceded by the skill's location and how to read its files.
    pub fn format_instructions(&self, body: &str) -> String {
        let (name, directory) = (&self.name, self.directory.display());
        let files = match self.other_files.as_slice() {
            [] => String::new(),
            files => format!(" It holds {}.", files.join(", ")),
        };
        format!(
            "The skill {name} is in {directory}, and the paths in it are relative to that directory.{files} Read one with \
            {TOOL}'s `file`, and run a script with run_shell.\n\n{body}"
        )
    }
}

/// Splits `text` into its front matter and its body.
pub fn split_front_matter(text: &str) -> Result<(&str, &str), String> {
    let text = text.trim_start();
    let mut lines = text.split_inclusive('\n');
    let opening = lines.next().filter(|line| line.trim_end() == "---");
    let start = opening.ok_or_else(|| format!("{SKILL_FILE} does not start with front matter (a line of ---)"))?.len();
    let mut end = start;
    for line in lines {
        if line.trim_end() == "---" {
            return Ok((&text[start..end], text[end + line.len()..].trim()));
        }
        end += line.len();
    }
    Err(format!("the front matter of {SKILL_FILE} has no closing ---"))
}

/// The top-level values, each as one line. Many published skills are not valid YAML (`description: Use when: ...`),
/// so a value is whatever follows its key, up to the next line that is not indented.
fn parse_front_matter(text: &str) -> HashMap<&str, String> {
    let (mut fields, mut lines) = (HashMap::new(), text.lines().peekable());
    while let Some(line) = lines.next() {
        let Some((key, first)) = line.split_once(':').filter(|_| !line.starts_with([' ', '\t', '#'])) else { continue };
        let first = first.trim();
        let is_block = first.starts_with(['|', '>']) && first.split(' ').next().is_some_and(|mark| mark.len() <= 3);
        let mut parts = vec![if is_block { "" } else { first }];
        parts.extend(std::iter::from_fn(|| lines.next_if(|line| line.is_empty() || line.starts_with([' ', '\t']))));
        let value = collapse_whitespace(&parts.join(" "));
        fields.insert(key.trim().trim_matches(['"', '\'']), if is_block { value } else { parse_scalar(&value) });
    }
    fields
}

fn parse_scalar(value: &str) -> String {
    let is_whole = |end: &usize| value[*end..].is_empty() || value[*end..].starts_with(" #");
    let quoted = |quote: char| {
        let mut ends = value.strip_prefix(quote)?.match_indices(quote).map(|(at, _)| at + 2);
        ends.find(is_whole).map(|end| (&value[..end], &value[1..end - 1]))
    };
    match (quoted('"'), quoted('\'')) {
        (Some((whole, inner)), _) => {
            serde_json::from_str(whole).map_or(inner.into(), |it: String| collapse_whitespace(&it))
        }
        (_, Some((_, inner))) => inner.replace("''", "'"),
        _ => value.split(" # ").next().unwrap_or(value).into(),
    }
}

fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_reads_the_same_however_it_is_written() {
        for written in [
            "description: Use when: it's #1",
            "description:   Use when: it's #1 # why\r",
            "description: \"Use when: it\\u0027s #1\" # why",
            "description: 'Use when: it''s #1'",
            "description: >-\n  Use when:\n\n  it's #1\nlicense: x",
            "description: | # why\n  Use when:\n  it's #1",
            "description:\n  Use when:\n\tit's #1\nmetadata:\n  description: other",
        ] {
            let text = format!("\n--- \nname: a\n{written}\n---\r\nBody\n---\n");
            let (front, body) = split_front_matter(&text).unwrap();
            assert_eq!(
                (parse_front_matter(front)["description"].as_str(), body),
                ("Use when: it's #1", "Body\n---"),
                "{written}"
            );
        }
    }
}
