//! KvSweep's server settings.

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Config {
    /// The most keys in one sweep, which bounds the disk space that a caller's list or pattern takes
    #[arg(
        long,
        env = "HAULYARD_MAX_SWEEP_KEYS",
        value_name = "N",
        default_value_t = 2_000_000_000
    )]
    pub max_sweep_keys: u64,
}
