//! `connector check`: runs the checks that the host makes at load, and stricter ones for authors' mistakes.

use std::path::Path;

use anyhow::{Result, ensure};
use purser_core::catalog::Capability;
use purser_core::text::Escaped;
use purser_host::scratch::ScratchHome;
use purser_host::summary;
use serde_json::json;

use super::install::read_component;
use crate::context::Context;
use crate::output::{self, section};

pub(super) async fn check(context: &Context, file: &Path) -> Result<()> {
    let description =
        ScratchHome::with(file, &read_component(file)?, &context.home).await?.description;
    let of_each = |find: fn(&Capability) -> Vec<String>| {
        let found = description.capability_set.capabilities().flat_map(|capability| {
            find(capability).into_iter().map(|text| format!("{}: {text}", capability.name))
        });
        found.collect::<Vec<_>>()
    };
    let mut faults = of_each(faults);
    let warnings = of_each(warnings);
    faults.extend(description.unknown_keys.iter().map(|key| {
        format!("the manifest's key {key:?} is unknown, and would be ignored; correct or remove it")
    }));
    ensure!(faults.is_empty(), "{} has faults:\n{}", file.display(), faults.join("\n"));
    ensure!(
        description.capability_set.capabilities().len() > 0 || description.is_bridge,
        "{} declares no capability",
        file.display()
    );
    warnings.iter().for_each(|warning| eprintln!("warning: {}", Escaped(warning)));
    if context.json {
        let names: Vec<_> =
            description.capability_set.capabilities().map(|capability| &capability.name).collect();
        return output::json(
            &json!({"digest": description.digest(), "capabilities": names, "warnings": warnings}),
        );
    }
    output::line(summary::heading(&description))?;
    let asks = section("It asks for:", summary::requested_access(&description.access));
    asks.chain(section("It declares:", summary::capabilities(&description.capability_set)))
        .try_for_each(output::line)?;
    output::line(if description.is_bridge {
        "It is a valid bridge."
    } else {
        "It is a valid connector."
    })
}

fn faults(capability: &Capability) -> Vec<String> {
    let declared = &capability.declared;
    let mut found =
        Vec::from_iter(capability.check_result(None).err().map(|error| error.to_string()));
    let strays = capability.unmatched_untrusted_patterns();
    found.extend(strays.map(|pointer| {
        format!("untrusted names {pointer:?}, which its result does not have; correct the pointer")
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
    let is_assumed = !declared.idempotent
        && declared.deduplicated_on().is_some_and(|effect| effect.is_assumed());
    let found = [
        (
            is_assumed,
            "it declares no effect fields and is not idempotent, so only an equal call by the same user is taken for a re-send",
        ),
        (declared.examples.is_empty(), "it has no example, so `connector test` cannot run it"),
    ];
    found.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}
