//! Parses the options in `#[capability(...)]`. The attribute's documentation says what each means.

use syn::meta::ParseNestedMeta;
use syn::punctuated::Punctuated;
use syn::{Error, LitStr, Path, Result, Token, bracketed, parenthesized};

const RISKS: [&str; 6] = ["read", "write", "send", "financial", "destructive", "admin"];

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) risk: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) scopes: Vec<String>,
    pub(crate) keywords: Vec<String>,
    pub(crate) ids: Vec<(String, String)>,
    pub(crate) looks_up: Option<String>,
    pub(crate) lists: Option<String>,
    pub(crate) untrusted: Vec<String>,
    pub(crate) destinations: Vec<String>,
    pub(crate) hide: Vec<String>,
    pub(crate) amount: Vec<(String, String)>,
    pub(crate) target: Vec<(String, String)>,
    /// `Some(None)` is an idempotency key that never expires.
    pub(crate) key_lifetime_secs: Option<Option<u64>>,
    pub(crate) effect: Vec<String>,
    pub(crate) window_secs: Option<u64>,
    pub(crate) idempotent: bool,
    pub(crate) prepare: Option<Path>,
    pub(crate) reconcile: Option<Path>,
    /// Each example's arguments, with the capability, arguments and pointer of its `counted_by`.
    pub(crate) examples: Vec<(String, Option<[String; 3]>)>,
}

impl Options {
    pub(crate) fn parse(&mut self, meta: &ParseNestedMeta) -> Result<()> {
        match meta.path.require_ident()?.to_string().as_str() {
            "risk" => self.risk = Some(risk(meta)?),
            "name" => self.name = Some(text(meta)?),
            "scopes" => self.scopes = texts(meta)?,
            "keywords" => self.keywords = texts(meta)?,
            "ids" => self.ids.extend(pairs(meta)?),
            "looks_up" => self.looks_up = Some(text(meta)?),
            "lists" => self.lists = Some(text(meta)?),
            "untrusted" => self.untrusted = texts(meta)?,
            "destinations" => self.destinations = texts(meta)?,
            "hide" => self.hide = texts(meta)?,
            "amount" => self.amount = amount(meta)?,
            "target" => self.target = target(meta)?,
            "keyed" if meta.input.peek(Token![=]) => {
                self.key_lifetime_secs = Some(Some(seconds(meta)?));
            }
            "keyed" => self.key_lifetime_secs = Some(None),
            "effect" => self.effect = texts(meta)?,
            "window" => self.window_secs = Some(seconds(meta)?),
            "idempotent" => self.idempotent = true,
            "prepare" => self.prepare = Some(meta.value()?.parse()?),
            "reconcile" => self.reconcile = Some(meta.value()?.parse()?),
            "example" => self.examples.push((text(meta)?, None)),
            "counted_by" => {
                let inner;
                parenthesized!(inner in meta.input);
                let parts = Punctuated::<LitStr, Token![,]>::parse_terminated(&inner)?;
                let (Some((_, counter)), 2..=3) = (self.examples.last_mut(), parts.len()) else {
                    return Err(meta.error("write counted_by(CAPABILITY, ARGS) after an example"));
                };
                *counter = Some([
                    parts[0].value(),
                    parts[1].value(),
                    parts.get(2).map_or("/total".into(), LitStr::value),
                ]);
            }
            _ => return Err(meta.error("unknown option; see the documentation of #[capability]")),
        }
        Ok(())
    }
}

fn text(meta: &ParseNestedMeta) -> Result<String> {
    Ok(meta.value()?.parse::<LitStr>()?.value())
}

fn texts(meta: &ParseNestedMeta) -> Result<Vec<String>> {
    let value = meta.value()?;
    let inner;
    bracketed!(inner in value);
    let list = Punctuated::<LitStr, Token![,]>::parse_terminated(&inner)?;
    Ok(list.iter().map(LitStr::value).collect())
}

/// Parses `(key = "value", ...)`.
fn pairs(meta: &ParseNestedMeta) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    meta.parse_nested_meta(|pair| {
        pairs.push((pair.path.require_ident()?.to_string(), text(&pair)?));
        Ok(())
    })?;
    Ok(pairs)
}

fn has_exactly(pairs: &[(String, String)], keys: &[&str]) -> bool {
    pairs.len() == keys.len() && keys.iter().all(|key| pairs.iter().any(|(given, _)| given == key))
}

fn amount(meta: &ParseNestedMeta) -> Result<Vec<(String, String)>> {
    let pairs = pairs(meta)?;
    let has_keys = has_exactly(&pairs, &["arg", "currency", "unit"])
        || has_exactly(&pairs, &["arg", "currency_arg", "unit"]);
    let has_unit =
        pairs.iter().any(|(key, unit)| key == "unit" && matches!(unit.as_str(), "major" | "minor"));
    if has_keys && has_unit {
        return Ok(pairs);
    }
    Err(meta.error(
        "write amount(arg = \"total\", currency = \"USD\", unit = \"major\"); currency_arg may \
         stand for currency, and unit is major or minor",
    ))
}

fn target(meta: &ParseNestedMeta) -> Result<Vec<(String, String)>> {
    Some(pairs(meta)?)
        .filter(|pairs| has_exactly(pairs, &["entity", "arg"]))
        .ok_or_else(|| meta.error("write target(entity = \"order\", arg = \"order_id\")"))
}

fn risk(meta: &ParseNestedMeta) -> Result<String> {
    let literal: LitStr = meta.value()?.parse()?;
    Some(literal.value())
        .filter(|risk| RISKS.contains(&risk.as_str()))
        .ok_or_else(|| Error::new(literal.span(), format!("risk is one of {}", RISKS.join(", "))))
}

fn seconds(meta: &ParseNestedMeta) -> Result<u64> {
    let literal: LitStr = meta.value()?.parse()?;
    let text = literal.value();
    [('s', 1), ('m', 60), ('h', 3_600), ('d', 86_400)]
        .into_iter()
        .find_map(|(unit, secs)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(secs))
        .ok_or_else(|| Error::new(literal.span(), "write a duration like 90s, 5m, 24h or 7d"))
}
