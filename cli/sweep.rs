//! `haulyard sweep`.

use std::process::ExitCode;

use haulyard::{base::Fault, suite::Selection};

use crate::shell::Shell;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: haulyard::kvsweep::Config,
}

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    shell
        .connect(Selection {
            kvsweep: Some(args.config),
            ..Selection::default()
        })
        .await?;
    Ok(ExitCode::FAILURE)
}

impl crate::follow::Shown for haulyard::proto::kvsweep::v1::Job {
    fn position(&self) -> (u64, Option<u64>) {
        (0, None)
    }

    fn status(&self) -> String {
        String::new()
    }

    fn selection(_job: Option<&Self>) -> Selection {
        Selection {
            kvsweep: Some(crate::settings::defaults()),
            ..Selection::default()
        }
    }

    fn password(&self, _shell: &Shell) -> Result<Option<haulyard::base::Secret>, Fault> {
        Ok(None)
    }
}
