//! Replicas on a real PostgreSQL. Each has a home of its own, as it would on a machine of its own.

mod migration;
mod ownership;
mod scripts;
mod settings;
mod shared_state;
mod startup;

use purser_harness::{Postgres, Server};

use crate::demo_home::Demo;

/// Moves a home that has no journal yet to a new database. Returns the database and a copy of the home.
fn replicate(demo: &Demo) -> (Postgres, Demo) {
    (demo.move_to_postgres(), demo.replica().unwrap().into())
}

fn serve(demos: [&Demo; 2]) -> [Server; 2] {
    demos.map(|demo| demo.serve(&[]).unwrap())
}
