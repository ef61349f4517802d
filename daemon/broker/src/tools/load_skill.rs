//! `load_skill`: reads a skill's instructions, or one of its files.

use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use paddock_messages::text;
use paddock_policy::{Access, ScriptText};
use paddock_proto::extensions::SKILL_FILE;
use paddock_proto::v1::{CallResult, ErrorCode, ExtensionKind, Tool as ToolDefinition};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{BrokerError, Result};
use crate::extensions::skill;
use crate::extensions::skill::Skill;
use crate::extensions::source::decode_file;
use crate::pipeline::permit::Permit;
use crate::process::scripts::read_script;
use crate::session::catalog::Catalog;
use crate::tools::context::CallContext;
use crate::tools::schema::generate_schema;
use crate::tools::tool::{CallPlan, Tool};

static SCHEMA: LazyLock<String> = LazyLock::new(|| generate_schema::<SkillArguments>().to_string());

pub struct LoadSkill(pub Arc<Catalog>);

#[derive(Deserialize, JsonSchema)]
pub struct SkillArguments {
    name: String,
    /// A file in the skill's directory to read instead of its instructions.
    file: Option<String>,
}

/// The description is a model's only list of the skills. Returns `None` if there are none.
pub fn define_skill_tool(skills: &[Skill]) -> Option<ToolDefinition> {
    let list: String = skills.iter().map(|skill| format!("\n- {}: {}", skill.name, skill.description)).collect();
    (!skills.is_empty()).then(|| ToolDefinition {
        name: skill::TOOL.into(),
        description: format!("Read a skill's instructions. When a task fits one of these skills, load it first:{list}"),
        parameters_json: SCHEMA.clone(),
        read_only: true,
    })
}

impl LoadSkill {
    /// Returns the skill, and the path of the requested file in the sandbox.
    fn resolve_path(&self, SkillArguments { name, file }: &SkillArguments) -> Result<(&Skill, PathBuf)> {
        let (catalog, name) = (&self.0, name.as_str());
        let Some(skill) = catalog.skills.iter().find(|skill| skill.name == name) else {
            let broken = catalog.entries.iter().find(|it| it.kind() == ExtensionKind::Skill && it.name == name);
            let known: Vec<_> = catalog.skills.iter().map(|skill| skill.name.as_str()).collect();
            let text = match broken {
                Some(entry) => format!("The skill {name} is not loaded: {}.", entry.problem),
                None if known.is_empty() => "There are no skills.".into(),
                None => format!("There is no skill named {name:?}. The skills are {}.", known.join(", ")),
            };
            return Err(BrokerError::CallFailed(ErrorCode::NotFound, text));
        };
        let file = file.as_deref().filter(|file| !file.is_empty());
        let inner = Path::new(file.unwrap_or(SKILL_FILE));
        let inner = inner.trim_prefix(&skill.directory);
        if !inner.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(BrokerError::invalid_tool_arguments(format!(
                "{}: bad argument `file`: it must lie in the skill's directory.",
                skill::TOOL
            )));
        }
        Ok((skill, skill.directory.join(inner)))
    }
}

#[async_trait]
impl Tool for LoadSkill {
    type Arguments = SkillArguments;

    fn describe_action(&self, arguments: &Self::Arguments, call: &mut CallContext) -> Result<CallPlan> {
        call.record.call.paths = vec![text::format_path(&self.resolve_path(arguments)?.1)];
        Ok(CallPlan::for_access(Access::Read))
    }

    async fn execute(&self, arguments: Self::Arguments, _: Permit, call: &mut CallContext) -> Result<CallResult> {
        let (skill, path) = self.resolve_path(&arguments)?;
        let failed = |code, reason: &str| {
            BrokerError::CallFailed(code, format!("Cannot read {}: {reason}", text::format_path(&path)))
        };
        let content = match read_script(&call.session, path.clone()).await? {
            ScriptText::Found(content) => decode_file(&content),
            ScriptText::Missing => return Err(failed(ErrorCode::NotFound, "there is no such file.")),
            ScriptText::Directory => return Err(failed(ErrorCode::FileError, "it is a directory.")),
            ScriptText::Unavailable(reason) | ScriptText::Hidden(reason) => {
                return Err(failed(ErrorCode::FileError, &reason));
            }
        };
        if text::is_binary(content.as_bytes()) {
            return Err(failed(ErrorCode::FileError, "it is not text."));
        }
        let text = match arguments.file.filter(|file| !file.is_empty()) {
            Some(_) => content,
            None => skill.format_instructions(
                skill::split_front_matter(&content).map_err(|reason| failed(ErrorCode::FileError, &reason))?.1,
            ),
        };
        Ok(call.create_paged_result(ErrorCode::Unspecified, &text))
    }
}
