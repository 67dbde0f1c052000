//! What a component asks for, for the person who decides. Its own words are in quotes.

use purser_connectors::{Description, Grant, Skipped};
use purser_core::catalog::{Capability, Offer};
use purser_core::manifest::{Access, Credential, Declaration, Effect, Risk};
use purser_egress::{Origin, OriginGrant};

pub(crate) fn heading(description: &Description) -> String {
    let Description { offer, version, summary, .. } = description;
    format!(
        "{} {version:.20} ({:.12}): {:?}",
        offer.connector,
        offer.component,
        format!("{summary:.200}")
    )
}

/// What a grant allows.
pub(crate) fn access(grant: &Grant) -> Vec<String> {
    let mut lines = Vec::from_iter(grant.storage.then(|| "keep a database of its own".to_owned()));
    lines.extend(grant.origins.iter().flat_map(|(origin, granted)| reach(origin, granted)));
    lines.extend(
        grant.settings.iter().map(|(name, value)| format!("read the setting {name} = {value:?}")),
    );
    if lines.is_empty() {
        lines.push("reach nothing: it has no database and no network".into());
    }
    lines
}

/// The same, before there is a grant.
pub(crate) fn wishes(access: &Access) -> Vec<String> {
    let mut lines = Vec::from_iter(access.storage.then(|| "a database of its own".to_owned()));
    lines.extend(access.origins.iter().map(|it| {
        let unset =
            || format!("the URL in the setting {}", it.setting.as_deref().unwrap_or_default());
        format!(
            "requests to {}{}",
            it.url.clone().unwrap_or_else(unset),
            with(it.credential.as_ref())
        )
    }));
    lines.extend(
        access.settings.iter().map(|it| format!("the setting {}: {:?}", it.name, it.summary)),
    );
    lines
}

fn reach(origin: &Origin, granted: &OriginGrant) -> Vec<String> {
    let mut lines = vec![format!("send requests to {origin}{}", with(granted.credential.as_ref()))];
    if granted.private {
        lines.push("  which may be on this machine or a private network".into());
    }
    if origin.as_str().starts_with("http:") {
        lines.push("  without encryption".into());
    }
    lines.extend(
        granted
            .other_reads()
            .map(|(method, path)| format!("  where a {method} to {path} counts as a read")),
    );
    lines
}

fn with(credential: Option<&Credential>) -> String {
    let Some(credential) = credential else { return String::new() };
    let how = match credential {
        Credential::Bearer { .. } => "as a bearer token".to_owned(),
        Credential::Basic { .. } => "as USER:PASSWORD".to_owned(),
        Credential::Header { header, .. } => format!("in the header {header}"),
        Credential::Query { parameter, .. } => format!("in the query parameter {parameter}"),
        Credential::Cookie { cookie, .. } => format!("in the cookie {cookie}"),
        Credential::OauthClientCredentials(it) | Credential::OauthRefresh(it) => {
            let scope = it.scope.as_ref().map(|scope| format!(" for the scope {scope:?}"));
            let warning =
                if it.token_url.starts_with("http:") { ", without encryption" } else { "" };
            format!("to get tokens from {}{}{warning}", it.token_url, scope.unwrap_or_default())
        }
    };
    format!(", with the secret {} {how}", credential.secrets().join(", "))
}

pub(crate) fn capabilities(offer: &Offer) -> Vec<String> {
    const WIDEST: usize = 48;
    let width = offer.capabilities().map(|it| it.name.len()).max().unwrap_or(0).min(WIDEST);
    offer.capabilities().map(|it| format!("{:width$}  {}", it.name, class(it))).collect()
}

pub(crate) fn class(capability: &Capability) -> String {
    let Capability { declared, scopes, .. } = capability;
    format!("{}; needs {}{}", does(declared.risk), scopes.join(" and "), claims(declared))
}

pub(crate) fn skipped(skipped: &[Skipped]) -> Vec<String> {
    skipped.iter().map(|Skipped { name, reason }| format!("{name:.200}: {reason:.500}")).collect()
}

fn does(risk: Risk) -> &'static str {
    match risk {
        Risk::Read => "reads",
        Risk::Write => "writes",
        Risk::Send => "sends a message",
        Risk::Financial => "moves money",
        Risk::Destructive => "is destructive",
        Risk::Admin => "administers",
    }
}

fn claims(declared: &Declaration) -> String {
    let mut claims = String::new();
    if let Some(effect) = declared.deduplicated_on() {
        claims += if declared.keyed.is_some() {
            "; says it is safe to send again"
        } else {
            "; is never sent again in doubt"
        };
        let fields = effect.fields.join(", ").replace(Effect::ALL_ARGUMENTS, "arguments");
        let window = match effect.window_secs() {
            secs if secs % 3_600 == 0 => format!("{} h", secs / 3_600),
            secs if secs % 60 == 0 => format!("{} min", secs / 60),
            secs => format!("{secs} s"),
        };
        claims += &if declared.idempotent {
            "; sets a state, so an equal call runs again".to_owned()
        } else if effect.is_assumed() {
            format!("; the same {fields} from one user within {window} is taken for a re-send")
        } else {
            format!("; the same {fields} within {window} is a duplicate")
        };
    }
    if !declared.untrusted.is_empty() {
        claims += "; returns outsiders' text";
    }
    claims
}

/// A heading, and its lines below it.
pub(crate) fn section(heading: &str, lines: Vec<String>) -> impl Iterator<Item = String> + use<> {
    let heading = (!lines.is_empty()).then(|| heading.to_owned());
    heading.into_iter().chain(lines.into_iter().map(|line| format!("  {line}")))
}
