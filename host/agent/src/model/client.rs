//! Finds each provider's endpoint in the environment, and sends it requests over HTTP.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use url::Url;

use super::{
    Api, Completion, Fault, FaultKind, Provider, Request, Usage, anthropic, chat, responses, wire,
};
use crate::SetupError;
use crate::prices::Model;
use crate::remote::{cause_of, http_client};

const REQUEST_TIMEOUT: Duration = Duration::from_mins(5);

/// This variable overrides the choice between OpenAI's two APIs.
const OPENAI_API_VARIABLE: &str = "PURSER_OPENAI_API";

/// Calls models. It has no `Debug`, since it holds API keys.
pub struct Client(BTreeMap<Provider, Endpoint>);

struct Endpoint {
    http: reqwest::Client,
    api: Api,
    url: Url,
    key: Option<String>,
}

impl Provider {
    fn variables(self) -> [&'static str; 2] {
        match self {
            Self::Anthropic => ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"],
            Self::OpenAi => ["OPENAI_API_KEY", "OPENAI_BASE_URL"],
        }
    }

    fn default_base_url(self) -> &'static str {
        match self {
            Self::Anthropic => "https://api.anthropic.com",
            Self::OpenAi => "https://api.openai.com/v1",
        }
    }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// OpenAI's current models take tools only through the Responses API, which many compatible
/// servers lack. So the host name decides, unless the operator has chosen.
fn openai_api(base: &Url, chosen: Option<&str>) -> Result<Api, SetupError> {
    let host = base.host_str().unwrap_or_default();
    match chosen {
        Some("responses") => Ok(Api::Responses),
        Some("chat_completions") => Ok(Api::ChatCompletions),
        Some(other) => {
            Err(SetupError::UnknownApi { variable: OPENAI_API_VARIABLE, value: other.into() })
        }
        None if host == "api.openai.com" || host.ends_with(".api.openai.com") => Ok(Api::Responses),
        None => Ok(Api::ChatCompletions),
    }
}

impl Endpoint {
    /// Returns `None` if neither of the provider's variables is set.
    fn from_env(provider: Provider) -> Result<Option<Self>, SetupError> {
        let [key, base] = provider.variables().map(variable);
        if key.is_none() && base.is_none() {
            return Ok(None);
        }
        let mut url = Url::parse(base.as_deref().unwrap_or(provider.default_base_url()))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or(SetupError::BadBaseUrl { variable: provider.variables()[1] })?;
        let api = match provider {
            Provider::Anthropic => Api::Messages,
            Provider::OpenAi => openai_api(&url, variable(OPENAI_API_VARIABLE).as_deref())?,
        };
        // By each provider's convention, OpenAI's base URL has the version and Anthropic's does not.
        let base_path = url.path().trim_end_matches('/');
        let path = match api {
            Api::Messages => format!("{}/v1/messages", base_path.trim_end_matches("/v1")),
            Api::Responses => format!("{base_path}/responses"),
            Api::ChatCompletions => format!("{base_path}/chat/completions"),
        };
        url.set_path(&path);
        Ok(Some(Self { http: http_client(&url, REQUEST_TIMEOUT)?, api, url, key }))
    }

    /// Sends one request, and returns the body of a successful response.
    async fn send(&self, model: &str, request: &Request<'_>) -> Result<Value, Fault> {
        let key = self.key.as_deref().unwrap_or("none");
        let post = self.http.post(self.url.clone());
        let post = match self.api {
            Api::Messages => post
                .header("x-api-key", key)
                .header("anthropic-version", anthropic::API_VERSION)
                .json(&anthropic::encode(model, request)),
            Api::Responses => post.bearer_auth(key).json(&responses::encode(model, request)),
            Api::ChatCompletions => post.bearer_auth(key).json(&chat::encode(model, request)),
        };
        let response = post.send().await.map_err(|error| transport_fault(&error))?;
        let status = response.status();
        let retry_after = response
            .headers()
            .get("retry-after")
            .and_then(|header| header.to_str().ok()?.parse::<u64>().ok())
            .map(Duration::from_secs);
        let body = match response.bytes().await {
            Ok(bytes) => serde_json::from_slice::<Value>(&bytes)
                .map_err(|_| Fault::new(FaultKind::Lost, "its answer is not JSON")),
            Err(error) => Err(transport_fault(&error)),
        };
        if status.is_success() {
            return body;
        }
        let kind = match status.as_u16() {
            // A gateway timed out, and the provider behind it may have gone on.
            504 | 524 => FaultKind::Lost,
            408 | 409 | 429 | 500.. => FaultKind::Unavailable,
            _ => FaultKind::Refused,
        };
        let body = body.unwrap_or_default();
        let message = format!("it answered {}. {}", status.as_u16(), wire::error_message(&body));
        Err(Fault { retry_after, ..Fault::new(kind, message) })
    }

    /// Shortens a fault's message and scrubs the API key, which a provider's error may quote.
    fn redact(&self, fault: Fault) -> Fault {
        let message = match &self.key {
            Some(key) => fault.message.replace(key.as_str(), "[key]"),
            None => fault.message.clone(),
        };
        Fault { message: format!("{message:.400}"), ..fault }
    }
}

fn transport_fault(error: &reqwest::Error) -> Fault {
    let may_have_been_sent = !error.is_connect() && !error.is_builder();
    let kind = if may_have_been_sent { FaultKind::Lost } else { FaultKind::Unavailable };
    Fault::new(kind, cause_of(error))
}

impl Client {
    /// Configures each provider whose API key or base URL is set. Fails if there is none.
    pub fn from_env() -> Result<Self, SetupError> {
        let mut endpoints = BTreeMap::new();
        for provider in [Provider::Anthropic, Provider::OpenAi] {
            if let Some(endpoint) = Endpoint::from_env(provider)? {
                endpoints.insert(provider, endpoint);
            }
        }
        if endpoints.is_empty() {
            return Err(SetupError::NoProvider);
        }
        Ok(Self(endpoints))
    }

    /// Returns the configured provider, or Anthropic if both are configured.
    pub fn default_provider(&self) -> Provider {
        self.0.keys().next().copied().unwrap_or(Provider::Anthropic)
    }

    pub fn require(&self, model: &Model) -> Result<(), SetupError> {
        self.endpoint(model).map(drop)
    }

    fn endpoint(&self, model: &Model) -> Result<&Endpoint, SetupError> {
        let variables = model.provider.variables();
        let missing = || SetupError::MissingProvider { model: model.name.clone(), variables };
        self.0.get(&model.provider).ok_or_else(missing)
    }

    /// Makes one attempt. Usage is returned whenever the provider reported it, even with a fault.
    pub async fn complete(
        &self,
        model: &Model,
        request: &Request<'_>,
    ) -> (Result<Completion, Fault>, Option<Usage>) {
        let endpoint = match self.endpoint(model) {
            Ok(endpoint) => endpoint,
            Err(error) => return (Err(Fault::new(FaultKind::Refused, error.to_string())), None),
        };
        let body = match endpoint.send(&model.name, request).await {
            Ok(body) => body,
            Err(fault) => return (Err(endpoint.redact(fault)), None),
        };
        let (completion, usage) = match endpoint.api {
            Api::Messages => (anthropic::decode(&body), anthropic::usage(&body["usage"])),
            Api::Responses => (responses::decode(&body), responses::usage(&body["usage"])),
            Api::ChatCompletions => (chat::decode(&body), chat::usage(&body["usage"])),
        };
        // Every prompt has tokens, so a zero means that the provider did not count them.
        (completion.map_err(|fault| endpoint.redact(fault)), (usage.prompt() > 0).then_some(usage))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_openais_own_hosts_get_the_responses_api_by_default() {
        let api = |base: &str, chosen: Option<&str>| openai_api(&Url::parse(base).unwrap(), chosen);
        let openai = Provider::OpenAi.default_base_url();
        let local = "http://localhost:8080/v1";
        assert_eq!(api(openai, None), Ok(Api::Responses));
        assert_eq!(api("https://eu.api.openai.com/v1", None), Ok(Api::Responses));
        assert_eq!(api("https://api.openai.com.example/v1", None), Ok(Api::ChatCompletions));
        assert_eq!(api(local, None), Ok(Api::ChatCompletions));
        assert_eq!(api(local, Some("responses")), Ok(Api::Responses));
        assert_eq!(api(openai, Some("chat_completions")), Ok(Api::ChatCompletions));
        assert!(api(local, Some("chat")).unwrap_err().to_string().contains("PURSER_OPENAI_API"));
    }
}
