//! Real FTP servers.
