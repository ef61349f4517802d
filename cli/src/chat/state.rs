//! The state that the chat loop and the slash commands share.

use paddock_agent::{context::ContextWindow, conversation::Conversation, provider::Provider};

use crate::{
    args::{AgentOptions, Options},
    error::Result,
    terminal::view::View,
};

pub struct Chat<'a> {
    pub conversation: Conversation,
    pub view: View,
    /// Slash commands work without a model.
    pub model: Option<Provider>,
    pub options: &'a Options,
    pub agent_options: AgentOptions,
    pub should_exit: bool,
}

impl Chat<'_> {
    pub fn set_model(&mut self, model: Provider) {
        self.conversation.window = ContextWindow::new(model.config.context_window);
        self.model = Some(model);
    }

    pub fn print_line(&self, text: impl AsRef<str>) -> Result<()> {
        self.view.print_line(None, text.as_ref())
    }

    /// Prints rows of two aligned columns.
    pub fn print_table(&self, rows: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<()> {
        let rows: Vec<_> = rows.into_iter().collect();
        let width = rows.iter().map(|(name, _)| name.as_ref().chars().count()).max().unwrap_or(0).min(40);
        rows.iter()
            .try_for_each(|(name, text)| self.print_line(format!("  {:width$}  {}", name.as_ref(), text.as_ref())))
    }
}
