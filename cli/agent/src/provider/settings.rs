//! Resolves the model configuration from flags, then environment variables, then the stored settings.

use std::{
    collections::BTreeMap,
    env, fs,
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use paddock_client::dirs;
use reqwest::Url;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Api, Provider,
    config::{ModelConfig, ModelOptions},
};
use crate::error::{Error, Result};

const VERSION: u32 = 1;
const MODEL_FILE: &str = "model.toml";
const KEY_FILE: &str = "keys.toml";

/// API keys by URL origin. A stored key is sent only to the origin that it was entered for.
type Keys = BTreeMap<String, String>;

pub struct Settings {
    directory: PathBuf,
    get_variable: fn(&str) -> Option<String>,
}

impl Settings {
    pub fn for_user() -> Result<Self> {
        let variable = |name: &str| env::var(name).ok().filter(|value| !value.trim().is_empty());
        Ok(Self { directory: dirs::get_config_directory()?, get_variable: variable })
    }

    /// Returns `None` if no model is configured.
    pub fn create_provider(&self, options: &ModelOptions) -> Result<Option<Provider>> {
        let Some(config) = self.resolve_config(options)? else { return Ok(None) };
        let key = self.find_key(config.provider, &config.base_url, options)?;
        if key.is_none() && config.base_url == config.provider.default_url() {
            return Err(Error::MissingKey(config.provider.key_variable()));
        }
        Provider::new(config, key.as_deref(), options.stall_timeout()).map(Some)
    }

    fn resolve_config(&self, options: &ModelOptions) -> Result<Option<ModelConfig>> {
        let stored = read_toml::<ModelConfig>(&self.directory.join(MODEL_FILE))?;
        let is_same_server = |stored: &&ModelConfig| {
            self.get_explicit_url(stored.provider, options).is_none_or(|url| url == stored.base_url)
        };
        let stored_api = stored.as_ref().filter(is_same_server).map(|stored| stored.provider);
        let provider = options.provider.or(stored_api).unwrap_or_else(|| self.infer_api(options));
        let stored = stored.filter(|stored| stored.provider.key_variable() == provider.key_variable());

        let explicit_model = options.model.clone().or_else(|| (self.get_variable)("PADDOCK_MODEL"));
        let Some(model) = explicit_model.or(stored.as_ref().map(|stored| stored.model.clone())) else {
            return Ok(None);
        };
        let base_url =
            self.get_explicit_url(provider, options).or(stored.as_ref().map(|stored| stored.base_url.clone()));
        let limits = stored.filter(|stored| stored.model == model);
        let config = ModelConfig {
            provider,
            base_url: base_url.unwrap_or(provider.default_url().into()),
            model: model.trim().into(),
            context_window: limits.as_ref().and_then(|stored| stored.context_window),
            max_output_tokens: limits.and_then(|stored| stored.max_output_tokens),
        };
        Ok(Some(config.with_limits(options)))
    }

    pub fn infer_api(&self, options: &ModelOptions) -> Api {
        let is_set = |name| (self.get_variable)(name).is_some();
        if self.get_explicit_url(Api::Chat, options).is_some() {
            Api::Chat
        } else if !is_set("OPENAI_API_KEY") && (is_set("ANTHROPIC_API_KEY") || is_set("ANTHROPIC_BASE_URL")) {
            Api::Anthropic
        } else {
            Api::Responses
        }
    }

    pub fn get_explicit_url(&self, api: Api, options: &ModelOptions) -> Option<String> {
        options.base_url.clone().or_else(|| (self.get_variable)(api.url_variable()))
    }

    /// A key from the environment applies only to the server that flags or variables name, not to a stored base URL.
    pub fn find_key(&self, api: Api, base_url: &str, options: &ModelOptions) -> Result<Option<String>> {
        let intended_url = self.get_explicit_url(api, options).unwrap_or(api.default_url().into());
        match (self.get_variable)(api.key_variable()).filter(|_| get_origin(&intended_url) == get_origin(base_url)) {
            Some(key) => Ok(Some(key)),
            None => Ok(self.read_keys()?.remove(&get_origin(base_url))),
        }
    }

    fn read_keys(&self) -> Result<Keys> {
        let path = self.directory.join(KEY_FILE);
        if fs::metadata(&path).is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
            return Err(Error::InsecureKeyFile(path));
        }
        Ok(read_toml(&path)?.unwrap_or_default())
    }

    pub fn save_config(&self, config: &ModelConfig, key: Option<&str>) -> Result<()> {
        if let Some(key) = key {
            let mut keys = self.read_keys()?;
            keys.insert(get_origin(&config.base_url), key.into());
            write_toml(&self.directory.join(KEY_FILE), &keys)?;
        }
        write_toml(&self.directory.join(MODEL_FILE), config)
    }
}

fn get_origin(base_url: &str) -> String {
    Url::parse(base_url.trim()).map_or_default(|url| url.origin().ascii_serialization())
}

fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let text = match fs::read_to_string(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        text => text.map_err(|error| Error::from_read(path, error))?,
    };
    // The full TOML error quotes the source line, which may contain a key.
    let to_error = |error: toml::de::Error| Error::from_read(path, error.message());
    let mut table: toml::Table = text.parse().map_err(to_error)?;
    match table.remove("version") {
        Some(version) if version != VERSION.into() => {
            Err(Error::from_read(path, "it is from another version of Paddock"))
        }
        _ => table.try_into().map(Some).map_err(to_error),
    }
}

fn write_toml(path: &Path, value: &impl Serialize) -> Result<()> {
    let table = toml::to_string(value).map_err(|error| Error::from_write(path, error))?;
    dirs::write_private_file(path, format!("version = {VERSION}\n{table}").as_bytes())
        .map_err(|error| Error::from_write(path, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED_URL: &str = "http://ours.test/v1";

    fn build_settings(directory: &Path, variable: fn(&str) -> Option<String>) -> Settings {
        Settings { directory: directory.into(), get_variable: variable }
    }

    fn get_openai_key(name: &str) -> Option<String> {
        (name == "OPENAI_API_KEY").then(|| "from-variable".into())
    }

    fn store_config(directory: &Path, key: Option<&str>) -> ModelConfig {
        let (base_url, model) = (STORED_URL.into(), "stored".into());
        let config =
            ModelConfig { provider: Api::Chat, base_url, model, context_window: Some(9000), max_output_tokens: None };
        build_settings(directory, |_| None).save_config(&config, key).unwrap();
        config
    }

    #[test]
    fn flags_override_stored_settings() {
        let directory = tempfile::tempdir().unwrap();
        let settings = build_settings(directory.path(), |_| None);
        assert_eq!(settings.resolve_config(&ModelOptions::default()).unwrap(), None);
        let config = store_config(directory.path(), None);
        assert_eq!(settings.resolve_config(&ModelOptions::default()).unwrap(), Some(config));

        let explicit_model = ModelOptions { model: Some("other".into()), ..Default::default() };
        let resolved = settings.resolve_config(&explicit_model).unwrap().unwrap();
        assert_eq!((resolved.base_url.as_str(), resolved.context_window), (STORED_URL, None));
        let other_provider = settings
            .resolve_config(&ModelOptions { provider: Some(Api::Anthropic), ..explicit_model })
            .unwrap()
            .unwrap();
        assert_eq!(other_provider.base_url, Api::Anthropic.default_url());
    }

    #[test]
    fn a_base_url_means_the_same_in_a_variable_as_in_a_flag() {
        let directory = tempfile::tempdir().unwrap();
        let settings =
            build_settings(directory.path(), |name| (name == "OPENAI_BASE_URL").then(|| "http://other.test".into()));
        settings
            .save_config(&ModelConfig { provider: Api::Responses, ..store_config(directory.path(), None) }, None)
            .unwrap();
        assert_eq!(settings.resolve_config(&ModelOptions::default()).unwrap().unwrap().provider, Api::Chat);
    }

    #[test]
    fn a_key_is_used_only_for_its_origin() {
        let directory = tempfile::tempdir().unwrap();
        let options = ModelOptions::default();
        let key =
            |variable, url| build_settings(directory.path(), variable).find_key(Api::Chat, url, &options).unwrap();
        assert_eq!(key(get_openai_key, STORED_URL), None);
        store_config(directory.path(), Some("typed"));
        assert_eq!(key(get_openai_key, STORED_URL).unwrap(), "typed");
        assert_eq!(key(get_openai_key, Api::Chat.default_url()).unwrap(), "from-variable");
        assert_eq!(key(|_| None, "http://ours.test:81/v1"), None);
    }

    #[test]
    fn the_default_provider_needs_a_key_and_is_no_fallback() {
        let directory = tempfile::tempdir().unwrap();
        let error = |base_url: Option<&str>, variable| {
            let options =
                ModelOptions { model: Some("m".into()), base_url: base_url.map(String::from), ..Default::default() };
            build_settings(directory.path(), variable).create_provider(&options).err().unwrap().to_string()
        };
        assert!(error(None, |_| None).starts_with("set OPENAI_API_KEY"));
        assert!(error(Some(""), get_openai_key).starts_with("the base URL must"));
    }

    #[test]
    fn a_corrupt_key_file_is_not_quoted_and_a_readable_one_is_rejected() {
        let directory = tempfile::tempdir().unwrap();
        let (settings, path) = (build_settings(directory.path(), |_| None), directory.path().join(KEY_FILE));
        dirs::write_private_file(&path, b"'http://h' = sk-secret").unwrap();
        assert!(!settings.read_keys().unwrap_err().to_string().contains("sk-secret"));
        dirs::write_private_file(&path, "\u{feff}'http://h' = 'k'\r\n".as_bytes()).unwrap();
        assert_eq!(settings.read_keys().unwrap()["http://h"], "k");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        assert!(settings.read_keys().unwrap_err().to_string().contains("chmod 600"));
    }
}
