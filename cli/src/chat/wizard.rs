//! Prompts for a provider, base URL, key and model, and stores them.

use paddock_agent::provider::{Api, Endpoint, ModelConfig, ModelOptions, Provider, settings::Settings};

use crate::{
    error::Result,
    terminal::{self, menu, spinner},
};

/// The label, the API, and the base URL if it differs from the API's default.
const PROVIDERS: [(&str, Api, Option<&str>); 5] = [
    ("OpenAI (Responses)", Api::Responses, None),
    ("Anthropic", Api::Anthropic, None),
    ("Ollama", Api::Chat, Some("http://localhost:11434/v1")),
    ("llama.cpp", Api::Chat, Some("http://localhost:8080/v1")),
    ("Any server with Chat Completions", Api::Chat, None),
];

pub async fn configure_model(options: &ModelOptions, current: Option<&ModelConfig>) -> Result<Provider> {
    let _pause = spinner::pause();
    let settings = Settings::for_user()?;
    let default_api =
        current.map(|current| current.provider).or(options.provider).unwrap_or(settings.infer_api(options));
    let initial_index = PROVIDERS.iter().position(|&(_, api, url)| api == default_api && url.is_none()).unwrap_or(0);
    let (_, api, preset_url) =
        PROVIDERS[menu::select_item("Provider:", &PROVIDERS.map(|(label, ..)| label), initial_index).await?];

    let current_url = current.filter(|current| current.provider == api).map(|current| current.base_url.clone());
    let known_url = preset_url.map(String::from).or(current_url).or(settings.get_explicit_url(api, options));
    // No default for Chat Completions: an accidental Enter must not send a self-hosted server's key to OpenAI.
    let mut default_input = known_url.or((api != Api::Chat).then(|| api.default_url().into()));
    loop {
        let base_url = menu::prompt_text("URL:", default_input.as_deref()).await?;
        if let Err(error) = Endpoint::new(api, &base_url, None) {
            terminal::print_notice(error);
            continue;
        }
        default_input = Some(base_url.clone());
        let known_key = settings.find_key(api, &base_url, options)?;
        let help = if known_key.is_some() { "Enter keeps the key you have" } else { "Enter if the server needs none" };
        let typed_key = Some(menu::prompt_secret("Key:", help).await?).filter(|key| !key.is_empty());
        let key = typed_key.as_deref().or(known_key.as_deref());

        let (provider, base_url, model) = (api, base_url.clone(), String::new());
        let server = ModelConfig { provider, base_url, model, context_window: None, max_output_tokens: None };
        let selected = match Provider::new(server, key, options.stall_timeout()) {
            Ok(server) => select_model(&server, current).await?,
            Err(error) => {
                terminal::print_notice(error);
                None
            }
        };
        if let Some(config) = selected {
            settings.save_config(&config, typed_key.as_deref())?;
            return Ok(Provider::new(config.with_limits(options), key, options.stall_timeout())?);
        }
    }
}

/// Returns `None` if the user chooses to change the URL or the key.
async fn select_model(server: &Provider, current: Option<&ModelConfig>) -> Result<Option<ModelConfig>> {
    match server.list_models().await {
        Ok(mut models) if !models.is_empty() => {
            let names: Vec<_> = models.iter().map(|config| config.model.as_str()).collect();
            let initial_index = names.iter().position(|name| current.is_some_and(|current| current.model == *name));
            let selected = menu::select_item("Model:", &names, initial_index.unwrap_or(0)).await?;
            return Ok(Some(models.swap_remove(selected)));
        }
        Ok(_) => terminal::print_notice("the server lists no models"),
        Err(error) => terminal::print_notice(error),
    }
    if menu::select_item("Next:", &["Change the URL or the key", "Type the model's name"], 0).await? == 0 {
        return Ok(None);
    }
    let model = menu::prompt_text("Model:", None).await?;
    Ok((!model.is_empty()).then(|| ModelConfig { model, ..server.config.clone() }))
}
