//! A job on disk. Everything here blocks.
//!
//! | File | Holds |
//! |---|---|
//! | `checkpoint` | The job's state, and how much of each other file belongs to it |
//! | `results` | A record for each found or missing key. It only grows |
//! | `pile-N` | Open keys, or the records of failed keys. The keys that the job was given are pile 0 |

pub mod checkpoint;
pub mod distinct;
pub mod frames;
pub mod ledger;
mod order;
pub mod queue;
pub mod record;
pub mod spool;
