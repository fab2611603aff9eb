//! The feeds of the settings file, each kept as a watching job with the id `feed-NAME`.

use std::{collections::BTreeMap, path::Path};

use parking_lot::Mutex;

use super::{Feed, job::Fetcher, plan::Plan, specify};
use crate::{
    base::{Fault, Reason, Secret, small},
    jobs::{JobId, Jobs, NewJob},
    proto::{
        common::v1::JobState,
        fetch::v1::{Options, Spec},
    },
};

const PREFIX: &str = "feed-";

/// Their passwords stay here, and so never reach the data directory.
type Wanted = BTreeMap<JobId, (Spec, Option<Secret>)>;

pub struct Feeds(Mutex<Wanted>);

pub fn name_of(id: &JobId) -> Option<&str> {
    id.as_str().strip_prefix(PREFIX)
}

impl Feeds {
    pub fn new(feeds: &[Feed]) -> Result<Self, Fault> {
        wanted(feeds).map(|wanted| Self(Mutex::new(wanted)))
    }

    /// Takes new settings, and returns the feeds whose password they change.
    pub fn replace(&self, feeds: &[Feed]) -> Result<Vec<JobId>, Fault> {
        let (new, mut current) = (wanted(feeds)?, self.0.lock());
        let changed = new
            .iter()
            .filter(|(id, (_, password))| current.get(id).is_some_and(|old| old.1 != *password));
        let changed = changed.map(|(id, _)| id.clone()).collect();
        *current = new;
        Ok(changed)
    }

    /// The password, if any, of a feed that is still wanted with this spec.
    pub fn login(&self, id: &JobId, spec: &Spec) -> Option<Option<Secret>> {
        self.0
            .lock()
            .get(id)
            .filter(|wanted| wanted.0 == *spec)
            .map(|wanted| wanted.1.clone())
    }
}

fn wanted(feeds: &[Feed]) -> Result<Wanted, Fault> {
    let mut wanted = Wanted::new();
    for feed in feeds {
        let mut add = || {
            let id = JobId::parse(&format!("{PREFIX}{}", feed.name))?;
            let password = match (&feed.password, &feed.password_file) {
                (Some(_), Some(_)) => {
                    return Err(Fault::bad_request(
                        "give password or password-file, not both",
                    ));
                }
                (_, Some(path)) => Some(read_password(path)?),
                (password, None) => password.clone(),
            };
            let options = Options {
                watch: true,
                ..feed.flags.clone().into()
            };
            let job = specify(
                feed.url.expose(),
                feed.destination.clone(),
                options,
                password,
            )?;
            Plan::new(&job.0)?;
            match wanted.insert(id, job) {
                Some(_) => Err(Fault::bad_request("another feed has the same name")),
                None => Ok(()),
            }
        };
        add()
            .map_err(|fault| Fault::new(fault.reason, format!("feed {:?}: {fault}", feed.name)))?;
    }
    Ok(wanted)
}

/// The file's one line that is not blank.
fn read_password(path: &Path) -> Result<Secret, Fault> {
    let text = small::read_text(path)?;
    let mut lines = text
        .split(['\r', '\n'])
        .filter(|line| !line.trim().is_empty());
    let flaw = match (lines.next().and_then(Secret::new), lines.next()) {
        _ if text.contains(['\0', char::REPLACEMENT_CHARACTER]) => "is not UTF-8 text",
        (None, _) => "is empty",
        (_, Some(_)) => "has more than one line",
        (Some(line), None) if line.expose().trim() != line.expose() => {
            "begins or ends with a space, which only `password` can give"
        }
        (Some(password), None) => return Ok(password),
    };
    let message = format!(
        "{} must hold the password alone, but it {flaw}",
        path.display()
    );
    Err(Fault::new(Reason::BadInput, message))
}

/// Ends the feeds that are no longer wanted as they are, restarts those in `restart`, and starts
/// every one that does not run. A feed keeps its journal through a change.
pub async fn align(jobs: &Jobs<Fetcher>, restart: &[JobId]) -> Result<(), Fault> {
    let wanted = jobs.work().feeds.0.lock().clone();
    let ours: Vec<_> = jobs.running().into_iter().map(|job| job.info.id).collect();
    let mut token = PREFIX.to_owned();
    while token.starts_with(PREFIX) {
        let page = jobs.list(0, token).await?;
        for job in page
            .jobs
            .iter()
            .filter(|job| job.info.id.starts_with(PREFIX))
        {
            // Another server on this data directory has feeds of its own.
            if job.info.state() == JobState::Running && !ours.contains(&job.info.id) {
                continue;
            }
            let id = JobId::parse(&job.info.id)?;
            if restart.contains(&id) || wanted.get(&id).is_none_or(|wanted| wanted.0 != job.spec) {
                jobs.cancel(&id).await?;
                jobs.delete(&id).await?;
            }
        }
        token = page.next_token;
    }
    for (id, (spec, _)) in wanted {
        jobs.create(NewJob {
            id: Some(id.clone()),
            spec,
            password: None,
            resume: false,
            draft: None,
        })
        .await?;
        jobs.retry(&id, None).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn password_file_gives_its_one_line_or_a_reason() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (bytes, expected) in [
            (&b"#p w"[..], Ok("#p w")),
            (b"\xef\xbb\xbf\r\npw\r\n \r\n", Ok("pw")),
            (b"\xff\xfep\0w\0\r\0\n\0", Ok("pw")),
            (b"\n", Err("is empty")),
            (b"# the password\npw\n", Err("more than one line")),
            (b"p\xe4ss", Err("not UTF-8")),
            (b"p\0w\0", Err("not UTF-8")),
            (b"pw \n", Err("with a space")),
        ] {
            std::fs::write(&file, bytes).unwrap();
            match (super::read_password(file.path()), expected) {
                (Ok(password), _) => assert_eq!(Ok(password.expose()), expected),
                (Err(fault), Err(why)) => assert!(fault.message.contains(why), "{fault}"),
                (Err(fault), Ok(_)) => panic!("{fault}"),
            }
        }
    }
}
