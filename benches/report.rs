//! Chooses the rows to run, and prints each as a line of a Markdown table.

pub struct Report {
    chosen: Vec<String>,
    known: Vec<String>,
    begun: bool,
}

/// One measurement. `ours` and `peers` are figures with their units.
pub struct Row {
    pub work: String,
    pub ours: String,
    pub peers: String,
    /// The ratio or bound that was reached, as in "2.6x lftp".
    pub result: String,
    /// The target, and whether it was met.
    pub target: Option<(String, bool)>,
}

impl Report {
    pub fn new(chosen: Vec<String>) -> Self {
        Self {
            chosen,
            known: Vec::new(),
            begun: false,
        }
    }

    /// Whether to run the row of this name, which runs when none is named.
    pub fn wants(&mut self, name: &str) -> bool {
        self.wants_extra(name) || self.chosen.is_empty()
    }

    /// Whether to run a long row, such as a soak, which runs only when named.
    pub fn wants_extra(&mut self, name: &str) -> bool {
        self.known.push(name.to_owned());
        self.chosen.iter().any(|chosen| chosen == name)
    }

    pub fn add(&mut self, row: Row) {
        let target = row.target.map_or(String::new(), |(target, met)| {
            format!("{target}: {}", if met { "met" } else { "missed" })
        });
        self.add_cells(
            &["Work", "Haulyard", "Peers", "Result", "Target"],
            &[row.work, row.ours, row.peers, row.result, target],
        );
    }

    /// Prints a line of a table with these columns, after the header if it is the first.
    pub fn add_cells(&mut self, header: &[&str], cells: &[String]) {
        if !std::mem::replace(&mut self.begun, true) {
            println!(
                "| {} |\n{}|",
                header.join(" | "),
                "|---".repeat(header.len())
            );
        }
        println!("| {} |", cells.join(" | "));
    }

    pub fn finish(self) {
        if let Some(unknown) = self
            .chosen
            .iter()
            .find(|chosen| !self.known.contains(chosen))
        {
            eprintln!(
                "there is no row {unknown}; the rows are: {}",
                self.known.join(" ")
            );
            std::process::exit(2);
        }
    }
}

/// The middle of some repeated measurements.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
