//! The traits that connect a tool to the pipeline.

use async_trait::async_trait;
use paddock_messages::undo::Scope;
use paddock_policy::{Access, Action, Authorization, Policy};
use paddock_proto::v1::CallResult;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::approvals::question::Question;
use crate::error::{BrokerError, Result};
use crate::pipeline::permit::Permit;
use crate::tools::arguments;
use crate::tools::context::CallContext;

/// What a call will do. The pipeline authorizes `action`, and then locks as `locking` specifies.
pub struct CallPlan {
    pub action: Action,
    pub locking: Locking,
    /// Recorded in place of the `call` and `result` records.
    pub audit_event: Option<paddock_audit::Event>,
}

/// How a call uses the session's write lock. The checkpoint variants apply only to a call with write access.
pub enum Locking {
    None,
    /// Checkpoints the whole workspace, which requires the baseline. `summary` labels the checkpoint.
    CheckpointWorkspace {
        summary: String,
    },
    /// Checkpoints only `scope`.
    CheckpointPaths {
        scope: Scope,
        summary: String,
    },
    /// Takes the lock regardless of access, and creates no checkpoint.
    Exclusive,
}

impl CallPlan {
    pub fn new(action: Action, locking: Locking) -> Self {
        Self { action, locking, audit_event: None }
    }

    /// For a call that only its workspace access decides, and that takes no lock.
    pub fn for_access(access: Access) -> Self {
        Self::new(Action::AccessWorkspace(access), Locking::None)
    }
}

#[async_trait]
pub trait Tool: Send + Sync {
    type Arguments: DeserializeOwned + JsonSchema + Send + Sync;

    /// `name` is the tool's name, for the error message.
    fn parse_arguments(&self, name: &str, arguments: Value) -> Result<Self::Arguments, String> {
        arguments::parse(name, arguments)
    }

    /// Validates `arguments` and describes the call. It may add to `call.record`, and has no other effect.
    fn describe_action(&self, arguments: &Self::Arguments, call: &mut CallContext) -> Result<CallPlan>;

    /// Called if the decision is `Ask`. `None` means that the call would change nothing, so no approval is needed.
    async fn build_question(
        &self,
        _arguments: &mut Self::Arguments,
        _authorization: &Authorization,
        _call: &mut CallContext,
    ) -> Result<Option<Question>> {
        Err(create_no_question_error())
    }

    async fn execute(&self, arguments: Self::Arguments, permit: Permit, call: &mut CallContext) -> Result<CallResult>;
}

/// A tool that every session has. Its JSON Schema is generated from `Arguments`.
pub trait BuiltInTool: Tool {
    fn get_metadata(&self) -> ToolMetadata;

    /// Returns a copy of `schema` with details that depend on `policy`, if the tool has any.
    fn customize_schema(&self, _schema: &Value, _policy: &Policy) -> Option<Value> {
        None
    }
}

pub struct ToolMetadata {
    pub name: &'static str,
    pub description: &'static str,
    /// `None` if the access depends on the arguments. A `Write` tool is not listed under a read-only policy.
    pub access: Option<Access>,
}

/// What the pipeline runs: a `Tool` with its parsed arguments, or a request such as `undo` that no model can call.
#[async_trait]
pub trait Operation: Send {
    type Output;

    fn describe_action(&self, call: &mut CallContext) -> Result<CallPlan>;

    async fn build_question(
        &mut self,
        _authorization: &Authorization,
        _call: &mut CallContext,
    ) -> Result<Option<Question>> {
        Err(create_no_question_error())
    }

    async fn execute(self: Box<Self>, permit: Permit, call: &mut CallContext) -> Result<Self::Output>;
}

pub type ToolOperation<'a> = Box<dyn Operation<Output = CallResult> + 'a>;

/// A `Tool` without its `Arguments` type, so that different tools fit in one list.
pub trait AnyTool: Send + Sync {
    fn bind_arguments(&self, name: &str, arguments: Value) -> Result<ToolOperation<'_>>;
}

impl<T: Tool> AnyTool for T {
    fn bind_arguments(&self, name: &str, arguments: Value) -> Result<ToolOperation<'_>> {
        Ok(Box::new(BoundTool {
            tool: self,
            arguments: self.parse_arguments(name, arguments).map_err(BrokerError::invalid_tool_arguments)?,
        }))
    }
}

struct BoundTool<'a, T: Tool> {
    tool: &'a T,
    arguments: T::Arguments,
}

#[async_trait]
impl<T: Tool> Operation for BoundTool<'_, T> {
    type Output = CallResult;

    fn describe_action(&self, call: &mut CallContext) -> Result<CallPlan> {
        self.tool.describe_action(&self.arguments, call)
    }

    async fn build_question(
        &mut self,
        authorization: &Authorization,
        call: &mut CallContext,
    ) -> Result<Option<Question>> {
        self.tool.build_question(&mut self.arguments, authorization, call).await
    }

    async fn execute(self: Box<Self>, permit: Permit, call: &mut CallContext) -> Result<CallResult> {
        self.tool.execute(self.arguments, permit, call).await
    }
}

fn create_no_question_error() -> BrokerError {
    BrokerError::Internal("the policy requires an approval, and this tool cannot request one".into())
}
