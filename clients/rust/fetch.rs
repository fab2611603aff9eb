//! Conveniences for the fetch service.
