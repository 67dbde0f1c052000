//! Turns a grant's credential into a part of a request. No value ever reaches the guest.

use std::sync::Arc;

use data_encoding::BASE64;
use http::header::{AUTHORIZATION, COOKIE, HeaderMap, HeaderName, HeaderValue};
use purser_core::boundary::{Delay, Refusal};
use purser_core::manifest::Credential;
use purser_core::{Digest, Problem};
use url::Url;
use url::form_urlencoded::parse;

use super::Network;
use crate::Missing;
use crate::grant::SecretSource;

pub(super) struct Proof {
    pub(super) place: Place,
    /// What must not come back.
    pub(super) secrets: Vec<String>,
    /// If it rests on one.
    pub(super) access_token: Option<String>,
}

pub(super) enum Place {
    Header(HeaderName, HeaderValue),
    Query(String, String),
    /// One `name=value` of the `Cookie` header.
    Cookie(HeaderValue),
}

impl Place {
    /// It takes the place of whatever the guest put there.
    pub(super) fn attach(self, headers: &mut HeaderMap, url: &mut Url) {
        match self {
            Self::Header(name, value) => _ = headers.insert(name, value),
            Self::Cookie(own) => {
                let name = own.as_bytes().split_inclusive(|byte| *byte == b'=').next();
                let given = headers.get_all(COOKIE).into_iter();
                let others = given
                    .flat_map(|header| header.as_bytes().split(|byte| *byte == b';'))
                    .map(<[u8]>::trim_ascii)
                    .filter(|pair| !pair.starts_with(name.unwrap_or_default()));
                let all = Vec::from_iter(std::iter::once(own.as_bytes()).chain(others));
                let mut all = HeaderValue::from_bytes(&all.join(&b"; "[..])).unwrap_or(own);
                all.set_sensitive(true);
                headers.insert(COOKIE, all);
            }
            Self::Query(name, value) => {
                let is_other = |pair: &&str| parse(pair.as_bytes()).any(|(key, _)| key != name);
                let others = url.query().unwrap_or_default().split('&').filter(is_other);
                url.set_query(Some(&Vec::from_iter(others).join("&")));
                url.query_pairs_mut().append_pair(&name, &value);
            }
        }
    }
}

/// The name that stands before a credential's value in a request.
pub(super) fn label(credential: &Credential) -> &str {
    match credential {
        Credential::Bearer { .. }
        | Credential::OauthClientCredentials(_)
        | Credential::OauthRefresh(_) => "Bearer",
        Credential::Basic { .. } => "Basic",
        Credential::Header { header: name, .. }
        | Credential::Query { parameter: name, .. }
        | Credential::Cookie { cookie: name, .. } => name.as_str(),
    }
}

pub(super) fn header(name: HeaderName, value: &str) -> Result<(HeaderName, HeaderValue), Refusal> {
    let mut value = HeaderValue::from_str(value)
        .map_err(|_| unusable("it has a line break or a control character"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

pub(super) fn unusable(why: impl std::fmt::Display) -> Refusal {
    let message = format!(
        "The connector's credential cannot be used: {why}. Do not retry; an operator must mend it."
    );
    Refusal::Rejected(Problem::new("credential_unusable", message))
}

fn unreadable(why: &str) -> Delay {
    let message = format!("Its secret cannot be read now: {why}.");
    Delay { after_ms: None, cause: Problem::new("connector_unavailable", message) }
}

impl Network {
    pub(super) async fn secret(&self, name: &str) -> Result<String, Refusal> {
        self.read_secret(name).await.map_err(|missing| match missing {
            Missing::ForGood(why) => unusable(why),
            Missing::ForNow(why) => Refusal::Retry(unreadable(&why)),
        })
    }

    /// A keyed digest of the secrets that its credentials take, if they take any. One that is not set
    /// counts as empty, since the call that needs it says so.
    pub(crate) async fn fingerprint_of_secrets(&self) -> Result<Option<Digest>, Delay> {
        let mut values = Vec::new();
        for name in self.grant.secrets_needed() {
            values.push(match self.read_secret(name).await {
                Err(Missing::ForNow(why)) => return Err(unreadable(&why)),
                value => value.unwrap_or_default(),
            });
        }
        if values.iter().all(String::is_empty) {
            return Ok(None);
        }
        let text = serde_json::json!([self.tenant, self.connector, values]).to_string();
        self.outside.vault.fingerprint(&text).map(Some).map_err(|why| unreadable(&why))
    }

    /// It is read at each use, so a change takes effect at once.
    pub(crate) async fn read_secret(&self, name: &str) -> Result<String, Missing> {
        let (tenant, connector) = (&self.tenant, &self.connector);
        let found = match self.grant.secrets.get(name) {
            Some(SecretSource::Variable { env }) => {
                std::env::var(env).map_err(|_| format!("{env} is not set"))
            }
            Some(SecretSource::File { file }) => {
                std::fs::read_to_string(self.outside.home.join(file))
                    .map_err(|error| format!("its file cannot be read ({error})"))
            }
            None => match self.outside.vault.get(tenant, connector, name).await {
                Ok(stored) => stored.ok_or_else(|| {
                    format!("it is not set; run `purser secret set {tenant}/{connector}/{name}`")
                }),
                Err(Missing::ForGood(why)) => Err(why),
                Err(away) => return Err(away),
            },
        };
        let clean = found.map(|text| text.trim_start_matches('\u{feff}').trim().to_owned());
        clean
            .and_then(|text| if text.is_empty() { Err("it is empty".into()) } else { Ok(text) })
            .map_err(|why| Missing::ForGood(format!("as for the secret {name}, {why}")))
    }

    pub(super) async fn proof(
        self: &Arc<Self>,
        credential: &Credential,
        private: bool,
    ) -> Result<Proof, Refusal> {
        let (name, value, secrets, access_token) = match credential {
            Credential::Bearer { secret } => {
                let secret = self.secret(secret).await?;
                (AUTHORIZATION, format!("Bearer {secret}"), vec![secret], None)
            }
            Credential::Basic { secret } => {
                let login = self.secret(secret).await?;
                let (user, password) = login.split_once(':').unwrap_or((&login, ""));
                // Some vendors take a key as the user, with no password or a fixed one. An address or
                // a name is left, since it is in ordinary data too.
                let is_key = password.len() <= 1 || (user.len() >= 16 && !user.contains('@'));
                let pair = format!("{user}:{password}");
                let value = format!("Basic {}", BASE64.encode(pair.as_bytes()));
                let secrets =
                    [pair, password.into()].into_iter().chain(is_key.then(|| user.into()));
                (AUTHORIZATION, value, secrets.collect(), None)
            }
            Credential::Header { header, secret } => {
                let (name, secret) =
                    (header.parse().map_err(unusable)?, self.secret(secret).await?);
                // Of `Token abc`, an echo may give the last word alone.
                let word = secret
                    .rsplit([' ', '='])
                    .find(|it| !it.is_empty())
                    .unwrap_or_default()
                    .to_owned();
                (name, secret.clone(), vec![secret, word], None)
            }
            Credential::Query { parameter, secret } => {
                let secret = self.secret(secret).await?;
                let place = Place::Query(parameter.clone(), secret.clone());
                return Ok(Proof { place, secrets: vec![secret], access_token: None });
            }
            Credential::Cookie { cookie, secret } => {
                let secret = self.secret(secret).await?;
                // A browser's tools copy a cookie with its name.
                let value = secret.strip_prefix(&format!("{cookie}=")).unwrap_or(&secret);
                let place = Place::Cookie(header(COOKIE, &format!("{cookie}={value}"))?.1);
                return Ok(Proof { place, secrets: vec![value.to_owned()], access_token: None });
            }
            Credential::OauthClientCredentials(_) | Credential::OauthRefresh(_) => {
                let (token, mut secrets) = self.access_token(credential, private).await?;
                secrets.push(token.clone());
                (AUTHORIZATION, format!("Bearer {token}"), secrets, Some(token))
            }
        };
        let (name, value) = header(name, &value)?;
        Ok(Proof { place: Place::Header(name, value), secrets, access_token })
    }
}
