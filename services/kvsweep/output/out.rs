//! Text on its way to a reader, which is never held whole: a value's line can be seven times its size.

use std::{io, mem, ops::Deref};

use bytes::Bytes;

/// The most text in a message that is not the last of its page.
const PIECE: usize = 1 << 20;

#[derive(Default)]
pub struct Out<'a> {
    bytes: Vec<u8>,
    /// Takes each full piece. Without it, everything stays here.
    overflow: Option<&'a mut dyn FnMut(Bytes)>,
    /// Set within a cell of tab-separated text that holds JSON.
    pub doubles_backslashes: bool,
}

impl<'a> Out<'a> {
    pub fn overflowing_to(overflow: &'a mut dyn FnMut(Bytes)) -> Self {
        Self {
            bytes: Vec::with_capacity(PIECE),
            overflow: Some(overflow),
            doubles_backslashes: false,
        }
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        match self.bytes.len() + bytes.len() <= PIECE {
            true => self.bytes.extend_from_slice(bytes),
            false => self.put_across(bytes),
        }
    }

    #[cold]
    fn put_across(&mut self, mut bytes: &[u8]) {
        while let Some(overflow) = &mut self.overflow
            && self.bytes.len() + bytes.len() > PIECE
        {
            let (fits, rest) = bytes.split_at(PIECE - self.bytes.len());
            self.bytes.extend_from_slice(fits);
            overflow(mem::replace(&mut self.bytes, Vec::with_capacity(PIECE)).into());
            bytes = rest;
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// What has not overflowed.
    pub fn rest(self) -> Bytes {
        self.bytes.into()
    }
}

impl Deref for Out<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// For the libraries that escape and encode. It never fails.
impl io::Write for Out<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.doubles_backslashes {
            self.put(bytes);
            return Ok(bytes.len());
        }
        for run in bytes.split_inclusive(|&byte| byte == b'\\') {
            self.put(run);
            if run.ends_with(b"\\") {
                self.put(b"\\");
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
