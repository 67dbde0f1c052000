//! Grants. A connector's manifest only asks for access. A grant is what an operator has allowed one
//! connector in one tenant, and it binds every version of that connector.

mod classify;
mod headers;
mod model;
mod per_user;
mod pin;
mod requested;

pub use self::classify::Classified;
pub use self::model::{CallTime, Grant};
pub use self::pin::Pin;
pub use self::requested::AccessError;
pub(crate) use self::requested::manifest_errors;
