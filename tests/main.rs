//! Tests that use Haulyard as its users do, against real servers. `tests/run` installs those.

mod chunkstore;
mod fetch;
mod iplocate;
mod kvsweep;
mod server;
mod stores;
mod support;
