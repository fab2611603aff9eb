//! Each stated limit is passed under a cap on memory and time, and must get a refusal that names it.
//!
//! Overload is in `server::overload`, and the exact edges of some limits are with their services.

mod calls;
mod commands;
mod hosts;

use std::{ffi::OsStr, os::unix::process::CommandExt, process::Command};

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::Sandbox;

const MIB: usize = 1 << 20;
const MEMORY: u64 = 512 << 20;
/// Of processor time, which a loaded machine does not stretch.
const SECONDS: u64 = 20;

/// `haulyard WORDS`, which the kernel ends if it passes a cap.
fn capped(home: &Sandbox, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let cap = |resource, most| {
        let (current, maximum) = (Some(most), Some(most));
        setrlimit(resource, Rlimit { current, maximum })
    };
    let both = move || Ok(cap(Resource::Data, MEMORY).and(cap(Resource::Cpu, SECONDS))?);
    let mut command = home.haulyard(words);
    // Each thread's stack counts, and there would be one for each core.
    command.env("TOKIO_WORKER_THREADS", "2");
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(both) };
    command
}

fn text(length: usize) -> String {
    "x".repeat(length)
}
