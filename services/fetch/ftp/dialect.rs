//! How servers differ. The tests run against each one that is named here.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    Vsftpd,
    ProFtpd,
    PureFtpd,
    Pyftpdlib,
    #[default]
    Unknown,
}

/// How many commands may be sent before the first is answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pipelining {
    #[default]
    None,
    /// Any number, but none after a transfer: these servers act on commands in the middle of one.
    UpToTransfer,
    Full,
}

impl Dialect {
    /// From the greeting and the reply to USER. Operators often change the first, and cannot the second.
    pub fn recognise(said: &str) -> Self {
        [
            ("(vsFTPd ", Self::Vsftpd),
            ("ProFTPD", Self::ProFtpd),
            ("Pure-FTPd", Self::PureFtpd),
            ("pyftpdlib", Self::Pyftpdlib),
            ("331 Please specify the password.", Self::Vsftpd),
        ]
        .into_iter()
        .find_map(|(mark, dialect)| said.contains(mark).then_some(dialect))
        .unwrap_or_default()
    }

    pub fn pipelining(self, wanted: Option<bool>) -> Pipelining {
        match (self, wanted) {
            (_, Some(false)) | (Self::Unknown, None) => Pipelining::None,
            (Self::Vsftpd, _) => Pipelining::Full,
            _ => Pipelining::UpToTransfer,
        }
    }

    /// RFC 959 has the byte 0xFF doubled in commands. These would take it for two.
    pub fn doubles_0xff(self) -> bool {
        !matches!(self, Self::Vsftpd | Self::PureFtpd | Self::Pyftpdlib)
    }

    /// These list dot files unasked, and may take `-a` for a name.
    pub fn shows_hidden_names(self) -> bool {
        matches!(self, Self::PureFtpd | Self::Pyftpdlib)
    }

    /// These offer MLST, and look at the file anew for each.
    pub fn has_fresh_mlst(self) -> bool {
        matches!(self, Self::ProFtpd | Self::PureFtpd | Self::Pyftpdlib)
    }

    /// The answer to a SIZE that was allowed and found no ordinary file, if a forbidden one gets another.
    pub fn says_no_file(self) -> Option<&'static [u8]> {
        (self == Self::Vsftpd).then_some(b"Could not get file size.")
    }

    /// pyftpdlib's MLSD shows a link to a directory as a directory, which would lead out of the tree.
    pub fn mlsd_shows_links(self) -> bool {
        self != Self::Pyftpdlib
    }
}
