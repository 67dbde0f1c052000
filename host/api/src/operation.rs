//! What every operation of the API has: a route, an input, an output and a caller.

use std::sync::Arc;

use purser_console::{Accounts, Inventory};
use purser_engine::{Engine, Error, Operator};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The path below which the operations are served.
pub const PREFIX: &str = "/api/v1";

/// The parts of a host that operations use.
#[derive(Clone)]
pub struct Services {
    pub engine: Arc<Engine>,
    pub inventory: Arc<dyn Inventory>,
    pub accounts: Arc<dyn Accounts>,
}

/// The authenticated person for whom an operation runs.
pub struct Caller {
    pub services: Services,
    pub operator: Operator,
}

/// Where an operation is served. An `{id}` in the path stands for the input's field `id`. The other fields are the
/// query of a GET, or the JSON body of a POST.
#[derive(Debug, Clone, Copy)]
pub struct Route {
    /// The `operationId` in the OpenAPI description.
    pub name: &'static str,
    pub path: &'static str,
    pub is_post: bool,
}

impl Route {
    pub(crate) const fn get(name: &'static str, path: &'static str) -> Self {
        Self { name, path, is_post: false }
    }

    pub(crate) const fn post(name: &'static str, path: &'static str) -> Self {
        Self { name, path, is_post: true }
    }

    pub fn has_id(self) -> bool {
        self.path.contains("{id}")
    }
}

/// One thing that a caller can ask for. The doc comments of the type and its fields are published in OpenAPI.
pub trait Operation: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    const ROUTE: Route;

    type Output: Serialize + JsonSchema;

    fn run(self, caller: &Caller) -> impl Future<Output = Result<Self::Output, Error>> + Send;
}
