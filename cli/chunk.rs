//! `haulyard chunk`.

use std::process::ExitCode;

use haulyard::{base::Fault, suite::Selection};

use crate::shell::Shell;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: haulyard::chunkstore::Config,
}

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    shell
        .connect(Selection {
            chunkstore: Some(args.config),
            ..Selection::default()
        })
        .await?;
    Ok(ExitCode::FAILURE)
}
