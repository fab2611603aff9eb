//! A small FTP server over files in memory, for the faults that no real server will show on demand.
//! A script sees each command first, and may answer it in any way.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use parking_lot::Mutex;

/// Says whether it has answered the command. An error drops the connection.
type Script = dyn Fn(&mut Client, &str, &str) -> io::Result<bool> + Send + Sync;

/// Serves one directory, `/in`, whose files were all modified long ago.
pub struct Scripted {
    port: u16,
    pub state: Arc<State>,
}

#[derive(Default)]
pub struct State {
    pub files: Mutex<BTreeMap<String, Vec<u8>>>,
    /// Every command, as it was received.
    pub commands: Mutex<Vec<String>>,
    stopped: AtomicBool,
}

pub struct Client {
    pub state: Arc<State>,
    pub control: TcpStream,
    /// As REST set it.
    pub offset: usize,
    passive: Option<TcpListener>,
}

impl Scripted {
    pub fn start(
        files: &[(&str, &[u8])],
        script: impl Fn(&mut Client, &str, &str) -> io::Result<bool> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
        };
        server.state.files.lock().extend(
            files
                .iter()
                .map(|(name, bytes)| (name.to_string(), bytes.to_vec())),
        );
        let (state, script): (_, Arc<Script>) = (server.state.clone(), Arc::new(script));
        thread::spawn(move || {
            for control in listener
                .incoming()
                .flatten()
                .take_while(|_| !state.stopped.load(Relaxed))
            {
                let client = Client {
                    state: state.clone(),
                    control,
                    offset: 0,
                    passive: None,
                };
                let script = script.clone();
                thread::spawn(move || client.serve(&*script));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("ftp://127.0.0.1:{}/", self.port)
    }

    pub fn names(&self) -> Vec<String> {
        self.state.files.lock().keys().cloned().collect()
    }

    /// The arguments of every command with this verb.
    pub fn received(&self, verb: &str) -> Vec<String> {
        let commands = self.state.commands.lock();
        commands
            .iter()
            .filter_map(|line| Some(line.strip_prefix(verb)?.trim_start().into()))
            .collect()
    }
}

impl Drop for Scripted {
    fn drop(&mut self) {
        self.state.stopped.store(true, Relaxed);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Client {
    pub fn reply(&mut self, line: &str) -> io::Result<bool> {
        self.control
            .write_all(format!("{line}\r\n").as_bytes())
            .map(|()| true)
    }

    pub fn hang_up(&mut self) -> io::Result<bool> {
        self.control.shutdown(Shutdown::Both)?;
        Err(io::ErrorKind::ConnectionAborted.into())
    }

    /// Takes the data connection, and says 150.
    pub fn accept(&mut self) -> io::Result<TcpStream> {
        let (data, _) = self
            .passive
            .take()
            .ok_or(io::ErrorKind::NotConnected)?
            .accept()?;
        self.reply("150 Here it comes").map(|_| data)
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<bool> {
        let sent = self.accept()?.write_all(bytes);
        self.reply(if sent.is_ok() {
            "226 Done"
        } else {
            "426 Cut short"
        })
    }

    pub fn file(&self, name: &str) -> Option<Vec<u8>> {
        self.state.files.lock().get(name).cloned()
    }

    /// How many commands with this verb the server has had, this one included.
    pub fn count(&self, verb: &str) -> usize {
        self.state
            .commands
            .lock()
            .iter()
            .filter(|line| line.starts_with(verb))
            .count()
    }

    fn serve(mut self, script: &Script) -> io::Result<()> {
        self.control.set_nodelay(true)?;
        self.reply("220 Scripted")?;
        for line in BufReader::new(self.control.try_clone()?).lines() {
            let line = line?;
            self.state.commands.lock().push(line.clone());
            let (verb, argument) = line.split_once(' ').unwrap_or((&line, ""));
            let name = argument.strip_prefix("./").unwrap_or(argument);
            if !script(&mut self, verb, name)? {
                self.answer(verb, name)?;
            }
        }
        Ok(())
    }

    fn answer(&mut self, verb: &str, name: &str) -> io::Result<bool> {
        let files = self.state.files.lock().clone();
        match (verb, files.get(name)) {
            ("USER", _) => self.reply("331 Password, please"),
            ("PASS", _) => self.reply("230 Welcome"),
            ("TYPE", _) => self.reply("200 Yes"),
            ("PWD", _) => self.reply("257 \"/in\""),
            ("CWD", _) if name == "/in" => self.reply("250 Yes"),
            ("EPSV", _) => {
                let port = self
                    .passive
                    .insert(TcpListener::bind("127.0.0.1:0")?)
                    .local_addr()?
                    .port();
                self.reply(&format!("229 (|||{port}|)"))
            }
            ("REST", _) => {
                self.offset = name.parse().map_err(io::Error::other)?;
                self.reply("350 Yes")
            }
            ("NLST", _) => self.send(
                files
                    .keys()
                    .map(|name| format!("{name}\r\n"))
                    .collect::<String>()
                    .as_bytes(),
            ),
            ("LIST", _) => {
                let shown = files
                    .iter()
                    .filter(|(file, _)| matches!(name, "" | "-a") || *file == name);
                let line = |(name, bytes): (&String, &Vec<u8>)| {
                    format!("-rw-r--r-- 1 a a {} Jan 1 2020 {name}\r\n", bytes.len())
                };
                self.send(shown.map(line).collect::<String>().as_bytes())
            }
            ("SIZE", Some(bytes)) => self.reply(&format!("213 {}", bytes.len())),
            ("MDTM", Some(_)) => self.reply("213 20200101000000"),
            ("RETR", Some(bytes)) => {
                let offset = std::mem::take(&mut self.offset);
                self.send(&bytes[offset..])
            }
            ("DELE", Some(_)) => {
                self.state.files.lock().remove(name);
                self.reply("250 Gone")
            }
            ("CWD" | "SIZE" | "MDTM" | "RETR" | "DELE", _) => self.reply("550 No such thing"),
            _ => self.reply("502 Not here"),
        }
    }
}
