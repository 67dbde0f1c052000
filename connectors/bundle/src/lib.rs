//! The components of this workspace, built for wasm32-wasip2 and embedded.

macro_rules! built {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".wasm"))
    };
}

/// The connector that Purser carries under this name.
pub fn connector(name: &str) -> Option<&'static [u8]> {
    Some(match name {
        "billing" => built!("billing"),
        "crm" => built!("crm"),
        "engineering" => built!("engineering"),
        "people" => built!("people"),
        "support" => built!("support"),
        "usage" => built!("usage"),
        _ => return None,
    })
}

/// The SDK's files and the workspace's manifest, by their paths in this repository. The SDK is not
/// published, so a new connector gets a copy.
pub const SDK: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));

/// For tests and benchmarks. A binary that does not name one does not contain it.
pub mod fixtures {
    /// A vendor that limits, loses, delays and rejects on request.
    pub const AWKWARD: &[u8] = built!("awkward");
    /// Sends any request that it is told to.
    pub const CALLER: &[u8] = built!("caller");
    /// Loops, traps, eats memory and tries what it may not.
    pub const MISBEHAVING: &[u8] = built!("misbehaving");
}
