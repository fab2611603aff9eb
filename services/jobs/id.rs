//! A job's id, which is also the name of its directory.

use std::{fmt, time::SystemTime};

use jiff::{civil::DateTime, tz::Offset};

use crate::base::Fault;

const LONGEST: usize = 128;
const TIME: &str = "%Y%m%d-%H%M%S";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(String);

impl JobId {
    /// A new id, as in `20270102-131500-9f3c2ab1`. Such ids sort by age.
    pub fn generate() -> Self {
        let now = jiff::Timestamp::now().strftime(TIME);
        Self(format!("{now}-{:08x}", rand::random::<u32>()))
    }

    /// The second in which it was made, if [`JobId::generate`] made it.
    pub(super) fn generated_in(&self) -> Option<SystemTime> {
        let (time, random) = self.0.rsplit_once('-')?;
        u32::from_str_radix(random, 16)
            .ok()
            .filter(|_| random.len() == 8)?;
        let time = Offset::UTC.to_timestamp(DateTime::strptime(TIME, time).ok()?);
        time.ok()?.try_into().ok()
    }

    pub fn parse(text: &str) -> Result<Self, Fault> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
        if starts_well && text.len() <= LONGEST && text.chars().all(allowed) {
            return Ok(Self(text.to_owned()));
        }
        Err(Fault::bad_request(format!(
            "{text:?} is not a job id: give 1 to {LONGEST} letters, digits, '-', '_' or '.', starting with a letter or digit"
        )))
    }

    /// For a field that callers may leave empty.
    pub fn parse_optional(text: &str) -> Result<Option<Self>, Fault> {
        (!text.is_empty()).then(|| Self::parse(text)).transpose()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn id_cannot_name_another_directory() {
        for text in [
            "",
            ".",
            "..",
            "../a",
            "a/b",
            ".draft-1",
            "a\0",
            &"a".repeat(129),
        ] {
            assert!(JobId::parse(text).is_err(), "{text:?}");
        }
        let id = JobId::generate();
        assert_eq!(JobId::parse(id.as_str()), Ok(id));
    }

    #[test]
    fn only_a_generated_id_tells_its_age() {
        let made = |text| JobId::parse(text).unwrap().generated_in();
        let second = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(86_461);
        assert_eq!(made("19700102-000101-9f3c2ab1"), Some(second));
        assert!(JobId::generate().generated_in().is_some());
        for chosen in [
            "nightly",
            "19700102-000101",
            "19700102-000101-orders",
            "feed-9f3c2ab1",
        ] {
            assert_eq!(made(chosen), None, "{chosen}");
        }
    }
}
