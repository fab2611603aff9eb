//! `haulyard ip`.

use std::process::ExitCode;

use haulyard::{base::Fault, suite::Selection};

use crate::shell::Shell;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: haulyard::iplocate::Config,
}

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    shell
        .connect(Selection {
            iplocate: Some(args.config),
            ..Selection::default()
        })
        .await?;
    Ok(ExitCode::FAILURE)
}
