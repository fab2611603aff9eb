//! Shows a job while it runs, and sums it up when it stops.

use std::process::ExitCode;

use futures::TryStreamExt;
use haulyard::{
    base::{Fault, Reason, Secret, text::printable},
    client::{Connection, jobs},
    proto::common::v1::{JobInfo, JobState},
    suite::Selection,
};

use crate::{output, shell::Shell};

/// What the command line needs to know of a service's jobs.
pub trait Shown: jobs::Job {
    /// How many items are done, and of how many, if that is known yet.
    fn position(&self) -> (u64, Option<u64>);

    /// Its progress in one line: beside the bar, in `job ls`, and as the closing summary.
    fn status(&self) -> String;

    /// Something that the user must hear even off a terminal, such as that the disk is full.
    fn notice(&self) -> Option<String> {
        None
    }

    /// More lines for the closing summary and `job show`, such as what failed and why.
    fn details(&self) -> Vec<String> {
        Vec::new()
    }

    /// The services that a command must host to look at such jobs or, given one, to retry it.
    fn selection(job: Option<&Self>) -> Selection;

    /// The caller's password for this job's host, to retry it.
    fn password(&self, shell: &Shell) -> Result<Option<Secret>, Fault>;
}

/// Shows the job that a call to create or retry one returned. Only whoever set it running cancels it.
pub async fn attend<J: Shown>(
    shell: &Shell,
    connection: &Connection,
    info: &JobInfo,
) -> Result<J, Fault> {
    let id = &info.id;
    if !info.joined {
        return follow(shell, connection, id).await;
    }
    output::note(format_args!(
        "haulyard: joining job {id}, which is running already; Ctrl-C leaves it running, and `haulyard job cancel` stops it"
    ));
    watch(connection, id).await
}

/// Shows a job that this command started until it stops. Ctrl-C cancels it.
pub async fn follow<J: Shown>(
    shell: &Shell,
    connection: &Connection,
    id: &str,
) -> Result<J, Fault> {
    let handling = shell.handle_interrupt().await;
    let job = match shell
        .interrupt
        .run_until_cancelled(watch(connection, id))
        .await
    {
        Some(job) => job,
        None => J::cancel(connection, id).await.map_err(|fault| {
            let message = format!(
                "job {id} was not cancelled, and its server will carry on with it: {fault}"
            );
            Fault::new(fault.reason, message)
        }),
    };
    drop(handling);
    job
}

/// Shows a job until it stops, through a restart of its server.
pub async fn watch<J: Shown>(connection: &Connection, id: &str) -> Result<J, Fault> {
    let bar = output::bar(None, "{bar:20} {wide_msg}");
    let mut updates = jobs::watch::<J>(connection, id);
    let (mut last, mut said) = (J::default(), None);
    while let Some(job) = updates.try_next().await? {
        let (done, total) = job.position();
        match total {
            Some(total) => bar.set_length(total),
            None => bar.unset_length(),
        }
        bar.set_position(done);
        bar.set_message(printable(job.status().as_bytes()));
        let notice = job.notice();
        if let Some(notice) = notice.as_ref().filter(|_| notice != said) {
            output::note(format_args!("haulyard: {}", printable(notice.as_bytes())));
        }
        (last, said) = (job, notice);
    }
    Ok(last)
}

/// Prints the closing summary of a job that has stopped, and gives the command's result.
pub fn report<J: Shown>(shell: &Shell, job: &J) -> Result<ExitCode, Fault> {
    let info = job.info();
    if shell.json {
        output::line(as_json(job))?;
    } else if info.state() != JobState::Failed || job.position().0 > 0 {
        for line in job.details().into_iter().chain([job.status()]) {
            output::note(printable(line.as_bytes()));
        }
    }
    let (id, message) = (&info.id, printable(info.message.as_bytes()));
    let (reason, message) = match info.state() {
        JobState::Succeeded => return Ok(ExitCode::SUCCESS),
        JobState::Failed => (info.reason(), message),
        JobState::Incomplete => (
            Reason::JobState,
            format!("job {id} is incomplete: {message}"),
        ),
        other => {
            let message = format!(
                "job {id} was {}; run its command again to carry on",
                state_name(other)
            );
            (Reason::JobState, message)
        }
    };
    Err(Fault::new(reason, message))
}

/// The job's message, with the name of its service.
pub fn as_json<J: Shown>(job: &J) -> serde_json::Value {
    let mut json = output::json(job);
    json["service"] = J::SERVICE.into();
    json
}

pub fn state_name(state: JobState) -> String {
    state
        .as_str_name()
        .trim_start_matches("JOB_STATE_")
        .to_lowercase()
}
