//! The capabilities that one tenant can reach at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::args::shape::Shape;
use crate::args::{ArgType, Args, ArgsSchema};
use crate::authority::{Authority, is_scope_word};
use crate::manifest::{Declaration, Manifest};
use crate::{ConnectorName, Digest, Problem, closest, pointer, signature};

/// A declaration that has been checked and given its connector's name.
#[derive(Debug)]
pub struct Capability {
    /// `CONNECTOR.NAME`.
    pub name: String,
    /// Each is `CONNECTOR.SCOPE`. A caller needs them all.
    pub scopes: Vec<String>,
    pub declared: Declaration,
    /// Where the arguments that may have a fraction are.
    pub numbers: Vec<String>,
    schema: ArgsSchema,
}

impl Capability {
    fn new(connector: &ConnectorName, declared: Declaration) -> Result<Self, String> {
        let is_name_char = |c: char| c.is_ascii_alphanumeric() || "_-./".contains(c);
        if !(1..=128).contains(&declared.name.len()) || !declared.name.chars().all(is_name_char) {
            return Err("a name is 1 to 128 letters, digits and _ - . /".into());
        }
        // With no scope, every user of the tenant could call it.
        if declared.scopes.is_empty() || !declared.scopes.iter().all(|word| is_scope_word(word)) {
            return Err("it needs at least one scope, each of a-z, 0-9 and _ - .".into());
        }
        if let Some(target) =
            [&declared.args_schema, &declared.result_schema].into_iter().find_map(remote_reference)
        {
            return Err(format!(
                "a schema has the $ref {target:?}, which is never fetched; put that under $defs"
            ));
        }
        let schema = ArgsSchema::new(declared.args_schema.clone())?;
        let effect_fields = declared.effect.iter().flat_map(|effect| &effect.fields);
        if let Some(field) = effect_fields.chain(declared.ids.keys()).find(|f| !schema.has(f)) {
            return Err(format!("it declares {field:?}, which is not one of its arguments"));
        }
        if let Some(pattern) = declared.untrusted.iter().find(|it| !pointer::is_valid(it)) {
            return Err(format!("it marks {pattern:?} as untrusted; write that as \"/{pattern}\""));
        }
        for example in &declared.examples {
            schema.normalise(&example.args).map_err(|why| format!("an example is wrong: {why}"))?;
        }
        Ok(Self {
            name: format!("{connector}.{}", declared.name),
            scopes: declared.scopes.iter().map(|word| format!("{connector}.{word}")).collect(),
            declared,
            numbers: schema.numbers(),
            schema,
        })
    }

    /// The entity whose ids its result gives.
    pub fn gives(&self) -> Option<&str> {
        let declared = &self.declared;
        declared
            .looks_up
            .as_ref()
            .or(declared.lists.as_ref())
            .filter(|_| !declared.risk.is_write())
            .map(String::as_str)
    }

    pub fn requires(&self, argument: &str) -> bool {
        Shape::root(&self.declared.args_schema).requires(argument)
    }

    pub fn arg_types(&self) -> ArgType {
        self.schema.types()
    }

    pub fn normalise(&self, given: &Value) -> Result<Args, Problem> {
        self.schema.normalise(given).map_err(|why| self.bad_arguments(&why))
    }

    /// Normalises what is literal in `given`, and leaves references to other steps as they are.
    pub fn normalise_literals(&self, given: &Value) -> Result<Value, Problem> {
        let normalised = self.schema.normalise_literals(given);
        if given.as_object().is_none_or(|args| !args.is_empty()) {
            return normalised.map_err(|why| self.bad_arguments(&why));
        }
        // Some providers can send nothing else for an object, whatever the model meant to.
        let takes_any = Shape::root(&self.declared.args_schema).properties().next().is_some();
        let why = match normalised {
            Ok(_) if takes_any && self.declared.risk.is_write() => {
                "A write does not run on defaults alone; give an argument, if only as null".into()
            }
            Ok(args) => return Ok(args),
            Err(why) => why,
        };
        Err(self.bad_arguments(&format!(
            "args is empty; if you cannot fill it, send it as JSON text in args_json. {why}"
        )))
    }

    /// Says where a result does not fit the declared schema, or why that is no schema.
    pub fn check_result(&self, result: Option<&Value>) -> Result<(), String> {
        if self.declared.result_schema.is_null() {
            return Ok(());
        }
        let validator = jsonschema::validator_for(&self.declared.result_schema)
            .map_err(|error| format!("its result schema is not usable: {error}"))?;
        let checked = result.map_or(Ok(()), |result| validator.validate(result));
        checked.map_err(|error| {
            format!("its result breaks its schema at {:?}: {error}", error.instance_path().as_str())
        })
    }

    /// The patterns in `untrusted` that lead to nothing in the declared result.
    pub fn stray_marks(&self) -> impl Iterator<Item = &String> {
        let leads_somewhere = |pattern: &str| {
            let step = |shape: Shape<'_>, part: &str| {
                shape.property(part).is_some() || shape.properties().next().is_none() || part == "*"
            };
            let mut shape = Some(Shape::root(&self.declared.result_schema));
            pattern.split('/').skip(1).all(|part| {
                let here = shape;
                shape = here.and_then(|it| it.at(&format!("/{part}")));
                here.is_none_or(|here| step(here, part))
            })
        };
        self.declared.untrusted.iter().filter(move |pattern| !leads_somewhere(pattern))
    }

    /// Refuses a field that the declared result cannot have, which would come back as no data.
    pub fn check_selection(&self, fields: &[String]) -> Result<(), Problem> {
        let result = Shape::root(&self.declared.result_schema);
        let list = result.property("items").filter(|items| items.allows("array")).unwrap_or(result);
        let record = if list.allows("array") { list.items() } else { result };
        let is_unknown = |name: &&String| record.property(name).or(result.property(name)).is_none();
        match fields.iter().find(is_unknown) {
            Some(unknown) if record.properties().next().is_some() && record.extras().is_none() => {
                let known: Vec<_> = record.properties().map(|(name, _)| name).collect();
                let message =
                    format!("select names {unknown:.60}, and the fields are {}.", known.join(", "));
                Err(Problem::new("invalid_arguments", message))
            }
            _ => Ok(()),
        }
    }

    fn bad_arguments(&self, why: &str) -> Problem {
        let example = self.declared.examples.first();
        let example = example.map(|example| format!(" Example args: {}", example.args));
        let (call, example) = (signature::call(self), example.unwrap_or_default());
        Problem::new("invalid_arguments", format!("{why}. The signature is {call}.{example}"))
    }
}

/// From a capability's full name.
pub fn connector_of(capability: &str) -> &str {
    capability.split_once('.').map_or(capability, |(connector, _)| connector)
}

fn remote_reference(schema: &Value) -> Option<&str> {
    match schema {
        Value::Array(items) => items.iter().find_map(remote_reference),
        Value::Object(fields) => {
            let own = schema["$ref"].as_str().filter(|target| !target.starts_with('#'));
            own.or_else(|| fields.values().find_map(remote_reference))
        }
        _ => None,
    }
}

/// The capabilities of one component under one name. Tenants that use the same file share it.
#[derive(Debug)]
pub struct Offer {
    pub connector: ConnectorName,
    pub component: Digest,
    capabilities: BTreeMap<String, Arc<Capability>>,
}

impl Offer {
    /// Fails with every fault of the manifest, not only the first.
    pub fn new(
        connector: ConnectorName,
        component: Digest,
        manifest: &Manifest,
    ) -> Result<Self, Vec<String>> {
        let (mut capabilities, mut faults) = (BTreeMap::new(), Vec::new());
        for declared in &manifest.capabilities {
            let added = Capability::new(&connector, declared.clone()).and_then(|capability| {
                match capabilities.insert(declared.name.clone(), Arc::new(capability)) {
                    Some(_) => Err("it is declared twice".into()),
                    None => Ok(()),
                }
            });
            faults.extend(added.err().map(|why| format!("capability {:?}: {why}", declared.name)));
        }
        for declared in &manifest.capabilities {
            for count in declared.examples.iter().filter_map(|example| example.counted_by.as_ref())
            {
                let counter =
                    capabilities.get(&count.capability).filter(|it| !it.declared.risk.is_write());
                let why = match counter.map(|counter| counter.normalise(&count.args)) {
                    Some(Ok(_)) => continue,
                    Some(Err(problem)) => problem.message,
                    None => "it is not one of this connector's reads".into(),
                };
                faults.push(format!(
                    "capability {:?}: counted_by {:?}: {why}",
                    declared.name, count.capability
                ));
            }
        }
        if faults.is_empty() {
            Ok(Self { connector, component, capabilities })
        } else {
            Err(faults)
        }
    }

    /// By its name in the manifest.
    pub fn get(&self, name: &str) -> Option<&Arc<Capability>> {
        self.capabilities.get(name)
    }

    pub fn capabilities(&self) -> impl ExactSizeIterator<Item = &Arc<Capability>> {
        self.capabilities.values()
    }
}

/// An offer as one tenant has set it up.
#[derive(Debug, Clone)]
pub struct Mount {
    pub offer: Arc<Offer>,
    pub settings: Digest,
}

#[derive(Debug)]
pub struct Catalog {
    mounts: BTreeMap<ConnectorName, Mount>,
    loading: Vec<ConnectorName>,
    fingerprint: Digest,
}

impl Default for Catalog {
    fn default() -> Self {
        Self::new(Vec::new(), Vec::new())
    }
}

impl Catalog {
    pub fn new(mounts: Vec<Mount>, loading: Vec<ConnectorName>) -> Self {
        let mounts: BTreeMap<_, _> =
            mounts.into_iter().map(|mount| (mount.offer.connector.clone(), mount)).collect();
        let parts = mounts.iter().map(|(name, mount)| json!([name, mount.offer.component]));
        Self { fingerprint: Digest::of_json(parts.collect()), mounts, loading }
    }

    /// Equal for catalogues with the same capabilities.
    pub fn fingerprint(&self) -> Digest {
        self.fingerprint
    }

    /// Connectors that are not compiled yet.
    pub fn loading(&self) -> &[ConnectorName] {
        &self.loading
    }

    /// Whether the capability belongs to a connector that is still loading.
    pub fn awaits(&self, name: &str) -> bool {
        self.loading.iter().any(|loading| loading.as_str() == connector_of(name))
    }

    pub fn capabilities(&self) -> impl Iterator<Item = &Arc<Capability>> {
        self.mounts.values().flat_map(|mount| mount.offer.capabilities())
    }

    /// Those that are served, and those that are loading.
    pub fn connectors(&self) -> impl Iterator<Item = &ConnectorName> {
        self.mounts.keys().chain(&self.loading)
    }

    pub fn component(&self, connector: &ConnectorName) -> Option<Digest> {
        self.mounts.get(connector).map(|mount| mount.offer.component)
    }

    pub fn get(&self, name: &str) -> Option<(&Mount, &Arc<Capability>)> {
        let (connector, name) = name.split_once('.')?;
        let mount = self.mounts.get(connector)?;
        Some((mount, mount.offer.get(name)?))
    }

    pub fn still_loading() -> Problem {
        Problem::new(
            "connector_loading",
            "That connector is still loading. Try again in a few seconds.",
        )
    }

    /// Like [`Self::get`], with a suggestion from among what `caller` may use.
    pub fn find(
        &self,
        name: &str,
        caller: &Authority,
    ) -> Result<(&Mount, &Arc<Capability>), Problem> {
        self.get(name).ok_or_else(|| {
            if self.awaits(name) {
                return Self::still_loading();
            }
            let usable = self.capabilities().filter(|each| caller.missing(&each.scopes).is_none());
            let advice = match closest(name, usable.map(|each| each.name.as_str())) {
                Some(meant) => format!("Did you mean {meant}? Otherwise search with discover."),
                None => "Search with discover, and use a name exactly as it gives it.".into(),
            };
            let name: String = name.chars().take(200).collect();
            Problem::new("unknown_capability", format!("There is no capability {name:?}. {advice}"))
        })
    }
}
