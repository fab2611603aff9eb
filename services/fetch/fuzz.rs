//! Fetch's fuzz targets.

pub use super::{delivery::fuzz::fetch_files, ftp::fuzz::ftp};
