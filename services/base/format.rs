//! The header that opens every stored file: eight bytes that name the format, then its version as
//! a little-endian `u32`.

use std::fmt::Display;

use prost::Message;

use super::{Fault, Reason};

pub struct Format {
    /// What users call it, as in "job record".
    pub name: &'static str,
    pub magic: [u8; 8],
    /// The version that this build writes, and the newest that it reads.
    pub version: u32,
}

impl Format {
    pub const HEADER_LEN: usize = 12;

    pub fn header(&self) -> [u8; Self::HEADER_LEN] {
        let mut header = [0; Self::HEADER_LEN];
        header[..8].copy_from_slice(&self.magic);
        header[8..].copy_from_slice(&self.version.to_le_bytes());
        header
    }

    /// Returns what follows the header. `source` names the file in errors.
    pub fn check<'a>(&self, bytes: &'a [u8], source: impl Display) -> Result<&'a [u8], Fault> {
        let (version, body) = bytes
            .strip_prefix(&self.magic)
            .and_then(<[u8]>::split_first_chunk)
            .ok_or_else(|| self.damaged(&source))?;
        let version = u32::from_le_bytes(*version);
        if version > self.version {
            let message = format!(
                "{source} is a version {version} {}, and this Haulyard reads up to version {}; upgrade Haulyard",
                self.name, self.version
            );
            return Err(Fault::new(Reason::FormatTooNew, message));
        }
        Ok(body)
    }

    /// A whole file of one message: the header, the message, and the CRC-32C of both, little-endian.
    pub fn seal(&self, message: &impl Message) -> Vec<u8> {
        let mut bytes = [&self.header()[..], &message.encode_to_vec()].concat();
        bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
        bytes
    }

    /// The message in what [`Format::seal`] made.
    pub fn unseal<M: Message + Default>(
        &self,
        bytes: &[u8],
        source: impl Display,
    ) -> Result<M, Fault> {
        let covered = &bytes[..bytes.len().saturating_sub(4)];
        self.check(bytes, &source)?
            .strip_suffix(&crc_fast::crc32_iscsi(covered).to_le_bytes())
            .and_then(|message| M::decode(message).ok())
            .ok_or_else(|| self.damaged(source))
    }

    pub fn damaged(&self, source: impl Display) -> Fault {
        let message = format!("{source} is damaged, or is not a Haulyard {}", self.name);
        Fault::new(Reason::DataDamaged, message)
    }
}
