//! The files that users name for input and output: standard streams, compression, and output that
//! appears under its name only when it is whole and on disk.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    os::fd::AsFd,
    path::Path,
};

use flate2::{bufread::MultiGzDecoder, write::GzEncoder};

use super::{Fault, IoContext, durable::Staged};

const BUFFER: usize = 256 << 10;

/// `None` for standard input or output, which users name by `-` or by nothing.
pub fn named(path: Option<&Path>) -> Option<&Path> {
    path.filter(|path| *path != Path::new("-"))
}

/// What messages call an input.
pub fn input_name(path: Option<&Path>) -> String {
    named(path).map_or("standard input".into(), |path| path.display().to_string())
}

/// Opens a file, or standard input, as it is.
pub fn open(path: Option<&Path>) -> Result<File, Fault> {
    let Some(path) = named(path) else {
        let stdin = io::stdin().as_fd().try_clone_to_owned();
        return stdin.map(File::from).doing(|| "read standard input");
    };
    let opened = if path.is_dir() {
        Err(io::ErrorKind::IsADirectory.into())
    } else {
        File::open(path)
    };
    opened.doing(|| format!("open {}", path.display()))
}

/// Refuses an output that would replace an input which it does not contain.
pub fn keep_input(input: &Path, output: Option<&Path>) -> Result<(), Fault> {
    let real = |path| fs::canonicalize(path).ok().filter(|path| path.is_file());
    match named(output) {
        Some(output) if real(output).is_some() && real(output) == real(input) => {
            Err(Fault::bad_request(format!(
                "{} is also an input; write to another file",
                output.display()
            )))
        }
        _ => Ok(()),
    }
}

/// Undoes gzip or zstd, which are known by their first bytes. Other packings are refused, not read as text.
pub fn decompressed(mut input: impl Read + Send + 'static) -> io::Result<Box<dyn BufRead + Send>> {
    let mut magic = Vec::new();
    input.by_ref().take(6).read_to_end(&mut magic)?;
    let input = BufReader::with_capacity(BUFFER, io::Cursor::new(magic.clone()).chain(input));
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(BufReader::with_capacity(BUFFER, MultiGzDecoder::new(input))),
        // The second is a skippable frame, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Box::new(
            BufReader::with_capacity(BUFFER, zstd::Decoder::with_buffer(input)?),
        ),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => return Err(unread("xz")),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A'] => return Err(unread("bzip2")),
        [b'P', b'K', 3, 4, ..] => return Err(unread("zip (if it is a workbook, save it as CSV)")),
        [0x04, 0x22, 0x4d, 0x18, ..] => return Err(unread("lz4")),
        [b'7', b'z', 0xbc, 0xaf, ..] => return Err(unread("7z")),
        _ => Box::new(input),
    })
}

fn unread(packing: &str) -> io::Error {
    let message = format!("it is packed with {packing}; give plain text, gzip or zstd");
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// Where a command's result goes. Dropped without [`Output::finish`], it leaves a file as it was.
pub struct Output {
    encoder: Encoder,
    name: String,
}

enum Encoder {
    Plain(BufWriter<Sink>),
    Gzip(BufWriter<GzEncoder<Sink>>),
    Zstd(zstd::Encoder<'static, Sink>),
}

impl Output {
    /// Writes bytes as they are, to a file or standard output.
    pub fn create(path: Option<&Path>) -> Result<Self, Fault> {
        Self::with_extension(path, None)
    }

    /// Like [`Output::create`], but compresses a file whose name ends in `.gz` or `.zst`.
    pub fn compressed(path: Option<&Path>) -> Result<Self, Fault> {
        let extension = path.and_then(Path::extension).and_then(|e| e.to_str());
        Self::with_extension(path, extension.map(str::to_ascii_lowercase).as_deref())
    }

    fn with_extension(path: Option<&Path>, extension: Option<&str>) -> Result<Self, Fault> {
        let path = named(path);
        let name = path.map_or("standard output".into(), |path| path.display().to_string());
        let create = || {
            let file = Sink::open(path)?;
            Ok(match extension {
                Some("gz") => {
                    let gzip = GzEncoder::new(file, flate2::Compression::new(3));
                    Encoder::Gzip(BufWriter::with_capacity(BUFFER, gzip))
                }
                Some("zst") => Encoder::Zstd(zstd::Encoder::new(file, 1)?),
                _ => Encoder::Plain(BufWriter::with_capacity(BUFFER, file)),
            })
        };
        let encoder = create().doing(|| format!("write {name}"))?;
        Ok(Self { encoder, name })
    }

    /// The file's name, or "standard output", for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Writes what is buffered. A file is then synced and given its name.
    pub fn finish(self) -> Result<(), Fault> {
        let finish = || {
            let file = match self.encoder {
                Encoder::Plain(writer) => writer.into_inner()?,
                Encoder::Gzip(writer) => writer.into_inner()?.finish()?,
                Encoder::Zstd(writer) => writer.finish()?,
            };
            match file {
                Sink::Staged(staged) => staged.publish(),
                Sink::Direct(file) if file.metadata()?.is_file() => file.sync_data(),
                Sink::Direct(_) => Ok(()),
            }
        };
        finish().doing(|| format!("write {}", self.name))
    }

    fn writer(&mut self) -> &mut dyn Write {
        match &mut self.encoder {
            Encoder::Plain(writer) => writer,
            Encoder::Gzip(writer) => writer,
            Encoder::Zstd(writer) => writer,
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}

enum Sink {
    Staged(Staged),
    /// Standard output, a pipe or a device, which cannot be replaced.
    Direct(File),
}

impl Sink {
    fn open(path: Option<&Path>) -> io::Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("/dev/stdout")) else {
            return Ok(Self::Direct(
                io::stdout().as_fd().try_clone_to_owned()?.into(),
            ));
        };
        // These name what the shell has opened, which may be a log that it appends to.
        let descriptor = ["/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|name| path.starts_with(name));
        match fs::metadata(path) {
            Ok(existing) if descriptor || !existing.is_file() => {
                File::options().append(true).open(path).map(Self::Direct)
            }
            // A symbolic link stays, and the file that it points to is replaced.
            Ok(_) => Staged::create(&fs::canonicalize(path)?, 0o666).map(Self::Staged),
            // Otherwise this would fail only when the whole output has been made.
            Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                Err(io::Error::other("it names a directory; give a file"))
            }
            Err(_) => Staged::create(path, 0o666).map(Self::Staged),
        }
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Staged(staged) => staged.write(bytes),
            Self::Direct(file) => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_appears_only_when_finished_and_reads_back_in_every_compression() {
        let dir = tempfile::tempdir().unwrap();
        for (name, first_byte) in [("a.txt", b'h'), ("a.GZ", 0x1f), ("a.zst", 0x28)] {
            let path = dir.path().join(name);
            let mut output = Output::compressed(Some(&path)).unwrap();
            output.write_all(b"hello").unwrap();
            assert!(!path.exists());
            output.finish().unwrap();

            assert_eq!(fs::read(&path).unwrap()[0], first_byte);
            let input = decompressed(open(Some(&path)).unwrap()).unwrap();
            assert_eq!(io::read_to_string(input).unwrap(), "hello");
        }
    }

    #[test]
    fn pzstd_is_read_and_other_packings_are_refused_by_name() {
        let read =
            |bytes: Vec<u8>| decompressed(io::Cursor::new(bytes)).and_then(io::read_to_string);
        let skippable = b"\x50\x2a\x4d\x18\x04\0\0\0abcd".to_vec();
        assert_eq!(
            read([skippable, zstd::encode_all(&b"key"[..], 1).unwrap()].concat()).unwrap(),
            "key"
        );
        for (start, name) in [
            (&b"\xfd7zXZ\0"[..], "xz"),
            (b"BZh91AY&SY", "bzip2"),
            (b"PK\x03\x04\x14\0", "zip"),
        ] {
            assert!(read(start.to_vec()).unwrap_err().to_string().contains(name));
        }
        assert_eq!(read(b"BZh".to_vec()).unwrap(), "BZh");
    }

    #[test]
    fn file_named_by_its_descriptor_is_appended_to() {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        log.write_all(b"old ").unwrap();
        let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&log));
        let mut output = Output::create(Some(Path::new(&path))).unwrap();
        output.write_all(b"new").unwrap();
        output.finish().unwrap();
        assert_eq!(fs::read(&log).unwrap(), b"old new");
    }

    #[test]
    fn abandoned_output_leaves_the_old_file_and_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("out");
        fs::write(&path, "old").unwrap();
        Output::create(Some(&path))
            .unwrap()
            .write_all(b"new")
            .unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}
