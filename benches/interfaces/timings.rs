//! Gathers a workload's measurements, and prints a line for each piece of its work.

use std::time::Duration;

use super::rig::{Scale, Way};
use crate::report::{Report, median};

const HEADER: [&str; 6] = [
    "Work",
    "Sizes",
    "Command, ms",
    "`--server`, ms",
    "gRPC, ms",
    "Command, MB",
];

pub struct Timing {
    pub work: &'static str,
    pub scale: Scale,
    /// The input's size, in the unit that `work` names.
    pub size: usize,
    pub way: Way,
    pub elapsed: Duration,
    pub peak_kilobytes: Option<f64>,
}

#[derive(Default)]
pub struct Timings(Vec<Timing>);

impl Timings {
    pub fn add(&mut self, timing: Timing) {
        self.0.push(timing);
    }

    pub fn print(&self, report: &mut Report) {
        let mut printed = Vec::new();
        for &Timing { work, .. } in &self.0 {
            if printed.contains(&work) {
                continue;
            }
            printed.push(work);
            let milliseconds = |way| self.cell(work, way, |t| t.elapsed.as_secs_f64() * 1e3);
            report.add_cells(
                &HEADER,
                &[
                    work.to_owned(),
                    self.cell(work, Way::Command, |t| t.size as f64),
                    milliseconds(Way::Command),
                    milliseconds(Way::Server),
                    milliseconds(Way::Grpc),
                    self.cell(work, Way::Command, |t| t.peak_kilobytes.unwrap() / 1e3),
                ],
            );
        }
    }

    /// The median of a figure at each scale.
    fn cell(&self, work: &str, way: Way, figure: impl Fn(&Timing) -> f64) -> String {
        let at = |scale| {
            let wanted = |t: &&Timing| (t.work, t.way, t.scale) == (work, way, scale);
            let figure = median(self.0.iter().filter(wanted).map(&figure).collect());
            format!("{figure:.*}", usize::from(figure < 0.95))
        };
        Scale::ALL.map(at).join(" / ")
    }
}
