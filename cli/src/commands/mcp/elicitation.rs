//! Presents an approval request as an MCP elicitation form.

use paddock_client::{ApprovalReply, escape};
use paddock_proto::v1::{ApprovalRequest, Scope};
use rmcp::{
    ErrorData, RoleServer,
    model::{
        ClientResult, ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction, InputRequest,
        InputRequiredResult, InputResponses, ProtocolVersion, ServerRequest,
    },
    service::{RequestContext, RequestHandle},
};
use serde_json::json;

use crate::terminal::approval_text::describe_request;

const INPUT_KEY: &str = "approval";

/// How the client supports elicitation.
pub enum ElicitationMode {
    Unsupported,
    /// Up to revision 2025-11-25, the server sends a request of its own.
    ByRequest,
    /// In later revisions, the form is the call's result, and the client repeats the call with the answer.
    ByResult,
}

impl ElicitationMode {
    pub fn from_context(context: &RequestContext<RoleServer>) -> Self {
        let modes = context.client_capabilities().and_then(|capabilities| capabilities.elicitation);
        // A client that declares no mode supports forms.
        if !modes.is_some_and(|modes| modes.form.is_some() || modes.url.is_none()) {
            return Self::Unsupported;
        }
        match context.protocol_version() {
            Some(version) if version.as_str() >= ProtocolVersion::V_2026_07_28.as_str() => Self::ByResult,
            _ => Self::ByRequest,
        }
    }
}

/// `approve` is required and defaults to false, so that a client that accepts forms automatically approves nothing.
pub fn build_form(request: &ApprovalRequest) -> Result<ElicitRequest, ErrorData> {
    let mut schema = json!({
        "type": "object",
        "properties": {
            "approve": {"type": "boolean", "title": "Approve", "default": false},
            "reason": {"type": "string", "title": "If not, tell the model why"},
        },
        "required": ["approve"],
    });
    let scopes = [
        ("session", "For the session", &request.session_coverage),
        ("workspace", "In this workspace", &request.standing),
    ];
    let (names, descriptions): (Vec<_>, Vec<_>) = scopes
        .into_iter()
        .filter(|(.., covered)| !covered.is_empty())
        .map(|(name, label, covered)| (name, format!("{label}, it covers: {}", escape::line(&covered.join("; ")))))
        .unzip();
    if !names.is_empty() {
        let choices = [vec!["once"], names].concat();
        schema["properties"]["lasting"] = json!({
            "type": "string",
            "title": "For how long",
            "description": descriptions.join("\n"),
            "enum": choices,
            "default": "once",
        });
    }
    Ok(ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message: describe_request(request).trim().into(),
        requested_schema: serde_json::from_value(schema)
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?,
    }))
}

/// Dropping the future cancels the elicitation request.
pub async fn request_approval(
    context: &RequestContext<RoleServer>,
    request: &ApprovalRequest,
) -> Option<ApprovalReply> {
    let request = ServerRequest::ElicitRequest(build_form(request).ok()?);
    let mut handle = CancelOnDrop(Some(context.peer.send_cancellable_request(request, Default::default()).await.ok()?));
    let answer = (&mut handle.0.as_mut()?.rx).await;
    handle.0 = None;
    match answer.ok()?.ok()? {
        ClientResult::ElicitResult(result) => convert_result(result),
        _ => None,
    }
}

struct CancelOnDrop(Option<RequestHandle<RoleServer>>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some(request) = self.0.take() {
            tokio::spawn(request.cancel(None));
        }
    }
}

pub fn build_input_required(form: ElicitRequest, token: String) -> InputRequiredResult {
    InputRequiredResult::new(Some([(INPUT_KEY.into(), InputRequest::Elicitation(form))].into()), Some(token))
}

pub fn extract_reply(responses: Option<InputResponses>) -> Option<ApprovalReply> {
    convert_result(serde_json::from_value(responses?.remove(INPUT_KEY)?).ok()?)
}

fn convert_result(result: ElicitResult) -> Option<ApprovalReply> {
    let content = result.content.unwrap_or_default();
    match result.action {
        ElicitationAction::Accept if content["approve"] == true => Some(match content["lasting"].as_str() {
            Some("session") => ApprovalReply::ApproveFor(Scope::Session),
            Some("workspace") => ApprovalReply::ApproveFor(Scope::Workspace),
            _ => ApprovalReply::Approve,
        }),
        ElicitationAction::Accept | ElicitationAction::Decline => {
            Some(ApprovalReply::Deny(content["reason"].as_str().unwrap_or_default().into()))
        }
        _ => None,
    }
}
