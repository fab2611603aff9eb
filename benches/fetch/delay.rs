//! A round trip of 20 ms between two network namespaces of our own, which reach nothing else. It
//! needs root.
//!
//! Packets are delayed, not bytes: a TCP proxy would hide what each data connection's handshake costs.

use std::{
    fs::File,
    io::{Read, Write},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

use super::tools::{Place, wrapped};
use crate::support::{Process, RunExt, ftp::FtpServer, tool, wait_until};

const ONE_WAY: Duration = Duration::from_millis(10);
const ADDRESSES: [&str; 2] = ["10.99.0.1", "10.99.0.2"];
const TUNSETIFF: Opcode = opcode::write::<i32>(b'T', 202);
/// IFF_TUN and IFF_NO_PI: bare IP packets.
const FLAGS: u16 = 0x1001;

pub struct DelayLine {
    pub place: Place,
    namespaces: [String; 2],
    server: Process,
}

impl DelayLine {
    /// Runs a second vsftpd like `ftp`, on the same files, at the far end.
    pub fn new(ftp: &FtpServer) -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "network namespaces need root"
        );
        let namespaces =
            ["c", "s"].map(|end| format!("hy{}{end}{}", std::process::id(), ftp.port % 1000));
        let [client, server] = [0, 1].map(|end| {
            let (name, device) = (&namespaces[end], open_device(&namespaces[end]));
            ip(&format!("netns add {name}"));
            ip(&format!("link set {name} netns {name}"));
            ip(&format!(
                "-n {name} address add {} peer {} dev {name}",
                ADDRESSES[end],
                ADDRESSES[1 - end]
            ));
            ip(&format!("-n {name} link set {name} txqueuelen 10000 up"));
            Arc::new(device)
        });
        carry(client.clone(), server.clone());
        carry(server, client);

        let mut command = wrapped("ip", &["netns", "exec", &namespaces[1]], ftp.command());
        let server = command
            .arg(format!("-olisten_address={}", ADDRESSES[1]))
            .start();
        wait_until("vsftpd", || {
            !tool("ss")
                .args(["-N", &namespaces[1], "-Hlt"])
                .run()
                .ok()
                .stdout
                .is_empty()
        });
        let place = Place {
            host: ADDRESSES[1],
            port: ftp.port,
            namespace: Some(namespaces[0].clone()),
        };
        Self {
            place,
            namespaces,
            server,
        }
    }
}

impl Drop for DelayLine {
    fn drop(&mut self) {
        self.server.kill();
        for name in &self.namespaces {
            ip(&format!("-n {name} link delete {name}"));
            ip(&format!("netns delete {name}"));
        }
    }
}

fn ip(words: &str) {
    tool("ip").args(words.split(' ')).run().ok();
}

fn open_device(name: &str) -> File {
    let device = File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun")
        .unwrap();
    let mut request = [0_u8; 40];
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[16..18].copy_from_slice(&FLAGS.to_ne_bytes());
    // SAFETY: TUNSETIFF reads and writes one `struct ifreq`, which is these 40 bytes: a name, then flags.
    unsafe { ioctl(&device, Updater::<TUNSETIFF, _>::new(&mut request)) }.unwrap();
    device
}

/// Both threads end when the device is deleted.
fn carry(from: Arc<File>, to: Arc<File>) {
    let (sender, packets) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        let mut packet = [0; 2048];
        while let Ok(length) = (&*from).read(&mut packet) {
            sender
                .send((Instant::now() + ONE_WAY, packet[..length].to_vec()))
                .unwrap();
        }
    });
    thread::spawn(move || {
        for (due, packet) in packets {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            // A device that is down drops packets, as a network would.
            let _ = (&*to).write(&packet);
        }
    });
}
