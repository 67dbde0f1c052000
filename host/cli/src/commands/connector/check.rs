//! `connector check`: all that the host checks at load, and what it would let pass to its author's regret.

use std::path::Path;

use anyhow::{Result, ensure};
use purser_core::catalog::Capability;
use purser_core::text::Plain;
use serde_json::json;

use super::scratch::Scratch;
use crate::commands::Context;
use crate::output;
use crate::plain_words::{self, section};

pub(super) async fn check(context: &Context, file: &Path) -> Result<()> {
    let description = Scratch::with(file, &context.home).await?.description;
    let of_each = |find: fn(&Capability) -> Vec<String>| {
        let found = description
            .offer
            .capabilities()
            .flat_map(|it| find(it).into_iter().map(|text| format!("{}: {text}", it.name)));
        found.collect::<Vec<_>>()
    };
    let (mut faults, warnings) = (of_each(faults), of_each(warnings));
    faults.extend(description.unknown_keys.iter().map(|key| {
        format!("the manifest's key {key:?} is unknown, and would be ignored; mend or remove it")
    }));
    ensure!(faults.is_empty(), "{} has faults:\n{}", file.display(), faults.join("\n"));
    ensure!(
        description.offer.capabilities().len() > 0 || description.is_bridge,
        "{} declares no capability",
        file.display()
    );
    warnings.iter().for_each(|warning| eprintln!("warning: {}", Plain(warning)));
    if context.json {
        let names: Vec<_> = description.offer.capabilities().map(|it| &it.name).collect();
        return output::json(
            &json!({"digest": description.digest(), "capabilities": names, "warnings": warnings}),
        );
    }
    output::line(plain_words::heading(&description))?;
    let asks = section("It asks for:", plain_words::wishes(&description.access));
    asks.chain(section("It declares:", plain_words::capabilities(&description.offer)))
        .try_for_each(output::line)?;
    output::line(if description.is_bridge {
        "It is a sound bridge."
    } else {
        "It is a sound connector."
    })
}

fn faults(capability: &Capability) -> Vec<String> {
    let declared = &capability.declared;
    let mut found =
        Vec::from_iter(capability.check_result(None).err().map(|error| error.to_string()));
    let strays = capability.stray_marks();
    found.extend(strays.map(|it| {
        format!("untrusted names {it:?}, which its result does not have; mend the pointer")
    }));
    if !declared.risk.is_write()
        && (declared.keyed.is_some() || declared.effect.is_some() || declared.idempotent)
    {
        found.push("a read has no key and no effect, and needs no `idempotent`; drop those, or raise its risk".into());
    }
    if declared.summary.trim().is_empty() {
        found.push("it has no summary, and agents search by that; write one".into());
    }
    found
}

fn warnings(capability: &Capability) -> Vec<String> {
    let declared = &capability.declared;
    let is_assumed =
        !declared.idempotent && declared.deduplicated_on().is_some_and(|it| it.is_assumed());
    let found = [
        (
            is_assumed,
            "it declares no effect fields and is not idempotent, so only an equal call by the same user is taken for a re-send",
        ),
        (declared.examples.is_empty(), "it has no example, so `connector test` cannot run it"),
    ];
    found.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}
