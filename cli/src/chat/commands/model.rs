//! `/model`. The history is provider-independent, so it is kept.

use clap::Parser;
use paddock_agent::provider::{ModelConfig, Provider, settings::Settings};
use paddock_client::Cancellation;

use super::arguments::to_usage_error;
use crate::{
    args::ModelArgs,
    chat::{state::Chat, wizard},
    error::{Error, Result},
    terminal::menu,
};

#[derive(Parser)]
#[command(name = "/model", no_binary_name = true, disable_help_flag = true)]
struct Arguments {
    name: Option<String>,
    #[command(flatten)]
    options: ModelArgs,
}

pub async fn select_model(chat: &mut Chat<'_>, argument: &str, cancellation: &Cancellation) -> Result<()> {
    if !argument.is_empty() {
        switch_model(chat, argument)?;
    } else if menu::is_interactive() {
        let current = chat.model.as_ref().map(|model| &model.config);
        chat.set_model(
            cancellation
                .run_until_cancelled(wizard::configure_model(&chat.agent_options.model.to_options(), current))
                .await?,
        );
    }
    let config = &chat.model.as_ref().ok_or(Error::MissingModel)?;
    chat.print_line(format!("The model is {} at {}.", config.config.model, config.format_url()))
}

/// Does not change the stored settings.
fn switch_model(chat: &mut Chat<'_>, argument: &str) -> Result<()> {
    let words = shlex::split(argument).ok_or_else(|| Error::Usage("a quote is not closed".into()))?;
    let Arguments { name, options } = Arguments::try_parse_from(words).map_err(to_usage_error)?;
    let mut options = options.to_options();
    let current = chat.model.as_ref().map(|model| model.config.model.clone());
    options.model = name.or(options.model).or(current);

    if let (Some(model), Some(name), None, None) =
        (&mut chat.model, &options.model, options.provider, &options.base_url)
    {
        let mut config = model.config.clone();
        if config.model != *name {
            config = ModelConfig { model: name.clone(), context_window: None, max_output_tokens: None, ..config };
        }
        model.config = config.with_limits(&options);
        options.stall_timeout.inspect(|timeout| model.set_stall_timeout(*timeout));
    } else {
        let initial_options = &chat.agent_options.model;
        // Keep the base URL between OpenAI's two APIs, but never send its server another provider's key.
        let is_reusable = |url: &String| match (options.provider, &chat.model) {
            (Some(api), Some(Provider { config, .. })) => {
                config.base_url == *url && config.provider.key_variable() == api.key_variable()
            }
            (api, _) => api.is_none(),
        };
        let kept_url = initial_options.base_url.clone().filter(is_reusable);
        options.base_url = options.base_url.or(kept_url);
        options.stall_timeout = options.stall_timeout.or(initial_options.stall_timeout);
        chat.model = Some(Settings::for_user()?.create_provider(&options)?.ok_or(Error::MissingModel)?);
    }
    if let Some(model) = chat.model.take() {
        chat.set_model(model);
    }
    Ok(())
}
