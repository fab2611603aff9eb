//! Tests that use Haulyard as its users do, against real servers. `tests/run` installs those.

mod chunkstore;
mod fetch;
mod formats;
mod iplocate;
mod kvsweep;
mod limits;
mod server;
mod stores;
mod support;
