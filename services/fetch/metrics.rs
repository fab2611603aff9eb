//! Fetch's own Prometheus metrics.

use std::{fmt, sync::Weak};

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter},
};
use prost_types::Timestamp;

use super::{feeds, job::Fetcher};
use crate::{
    jobs::{JobId, Jobs},
    proto::fetch::v1::{Phase, Progress},
    server::Metrics,
};

/// A name, its help, and how to read it.
type Gauge = (&'static str, &'static str, fn(&Progress) -> i64);

/// Summed over the running jobs.
const TOTALS: [Gauge; 3] = [
    ("fetch_connections", "Open FTP connections", |job| {
        job.connections.into()
    }),
    (
        "fetch_backlog_files",
        "Files listed and not yet dealt with",
        |job| job.backlog as i64,
    ),
    (
        "fetch_jobs_paused",
        "Jobs that wait for their destination",
        |job| (job.phase() == Phase::Paused).into(),
    ),
];

const FOR_EACH_FEED: [Gauge; 5] = [
    (
        "fetch_feed_backlog_files",
        "Files listed and not yet dealt with",
        |job| job.backlog as i64,
    ),
    (
        "fetch_feed_failed_files",
        "Files that wait for another try",
        |job| job.files_failed as i64,
    ),
    (
        "fetch_feed_last_poll_timestamp_seconds",
        "When it was last listed whole",
        |job| seconds(job.last_poll_time),
    ),
    (
        "fetch_feed_last_file_timestamp_seconds",
        "When its last file was done",
        |job| seconds(job.last_file_time),
    ),
    (
        "fetch_feed_last_error_timestamp_seconds",
        "When something last went wrong",
        |job| seconds(job.last_error_time),
    ),
];

#[derive(Clone, Default)]
pub struct Counters {
    pub files: Counter,
    pub bytes: Counter,
    pub failures: Counter,
}

impl Counters {
    pub fn register(metrics: &Metrics) -> Self {
        let this = Self::default();
        metrics.register("fetch_files", "Files delivered", this.files.clone());
        metrics.register("fetch_bytes", "Bytes delivered", this.bytes.clone());
        metrics.register("fetch_failures", "Files given up", this.failures.clone());
        this
    }
}

pub fn register_gauges(metrics: &Metrics, jobs: Weak<Jobs<Fetcher>>) {
    metrics.register_collector(Box::new(Gauges(jobs)));
}

#[derive(Debug)]
struct Gauges(Weak<Jobs<Fetcher>>);

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let jobs = self
            .0
            .upgrade()
            .map(|jobs| jobs.running())
            .unwrap_or_default();
        for (name, help, read) in TOTALS {
            let total: i64 = jobs.iter().map(|job| read(&job.progress)).sum();
            encoder
                .encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&total)?;
        }
        for (name, help, read) in FOR_EACH_FEED {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for job in &jobs {
                if let Some(feed) = JobId::parse(&job.info.id)
                    .ok()
                    .as_ref()
                    .and_then(feeds::name_of)
                {
                    family
                        .encode_family(&[("feed", feed)])?
                        .encode_gauge(&read(&job.progress))?;
                }
            }
        }
        Ok(())
    }
}

fn seconds(time: Option<Timestamp>) -> i64 {
    time.map_or(0, |time| time.seconds)
}
