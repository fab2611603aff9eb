//! A job's options: their defaults, their limits, and the form that a sweep uses.

use std::time::Duration;

use bytes::Bytes;

use crate::{
    base::{Fault, text},
    proto::kvsweep::v1::{Options, Spec},
};

const DEFAULT_ROUNDS: u32 = 64;
const MOST_ROUNDS: u32 = 1000;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
/// The largest string that Redis takes unless told otherwise.
const DEFAULT_VALUE_SIZE: u64 = 512 << 20;
const LARGEST_VALUE_SIZE: u64 = 2 << 30;

pub struct Settings {
    pub pattern: Option<Bytes>,
    pub ttl: bool,
    pub replicas: bool,
    /// 0 for no limit.
    pub rate: u64,
    pub max_rounds: u32,
    pub timeout: Duration,
    pub max_value_size: usize,
    pub most_keys: u64,
}

impl Settings {
    pub fn of(spec: &Spec, most_keys: u64) -> Result<Self, Fault> {
        let options = complete(spec.options)?;
        let pattern = text::from_fields("pattern", spec.pattern.clone(), spec.pattern_raw.clone())?;
        Ok(Self {
            pattern: Some(pattern).filter(|pattern| !pattern.is_empty()),
            ttl: options.ttl,
            replicas: options.replicas,
            rate: options.rate,
            max_rounds: options.max_rounds,
            timeout: timeout(&options)?,
            max_value_size: options.max_value_size as usize,
            most_keys,
        })
    }
}

/// Checks the options and fills in their defaults, so that requests which mean the same are equal.
pub fn complete(options: Option<Options>) -> Result<Options, Fault> {
    let mut options = options.unwrap_or_default();
    options.timeout = timeout(&options)?.try_into().ok();
    options.max_rounds = match options.max_rounds {
        0 => DEFAULT_ROUNDS,
        rounds @ ..=MOST_ROUNDS => rounds,
        _ => {
            return Err(Fault::bad_request(format!(
                "the most rounds that a sweep may have is {MOST_ROUNDS}"
            )));
        }
    };
    options.max_value_size = match options.max_value_size {
        0 => DEFAULT_VALUE_SIZE,
        size @ ..=LARGEST_VALUE_SIZE => size,
        _ => {
            return Err(Fault::bad_request(
                "the largest value that a sweep may read is 2 GiB",
            ));
        }
    };
    Ok(options)
}

fn timeout(options: &Options) -> Result<Duration, Fault> {
    match Duration::try_from(options.timeout.unwrap_or_default()) {
        Ok(Duration::ZERO) => Ok(DEFAULT_TIMEOUT),
        Ok(timeout) if timeout <= LONGEST_TIMEOUT => Ok(timeout),
        _ => Err(Fault::bad_request(
            "the timeout must be positive, and at most an hour",
        )),
    }
}
