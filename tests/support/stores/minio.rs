//! MinIO with one bucket. Its URLs carry the endpoint and the keys, so no client looks elsewhere.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use super::Database;
use crate::support::{Process, RunExt, Sandbox, certs::Authority, free_port, tool, wait_until};

pub struct Minio {
    process: Process,
    pub endpoint: String,
    pub authority: Authority,
    command: Command,
    disk: PathBuf,
    home: Sandbox,
}

impl Minio {
    pub const KEY: &str = "tester";
    pub const SECRET: &str = "MARK-secret";

    pub fn start() -> Self {
        Self::with_scheme("http")
    }

    pub fn with_scheme(scheme: &str) -> Self {
        let home = Sandbox::new();
        Self::launch(scheme, home.path("disk"), home)
    }

    /// With its data in `disk`.
    pub fn on(disk: &Path) -> Self {
        Self::launch("http", disk.to_owned(), Sandbox::new())
    }

    fn launch(scheme: &str, disk: PathBuf, home: Sandbox) -> Self {
        let authority = Authority::new(&home.path("ca"));
        if scheme == "https" {
            let issued = authority.issue("minio");
            home.write("certs/public.crt", fs::read(issued.certificate).unwrap());
            home.write("certs/private.key", fs::read(issued.key).unwrap());
            home.write("certs/CAs/ca.crt", fs::read(&authority.file).unwrap());
        }
        fs::create_dir_all(disk.join("bucket")).unwrap();
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = tool("minio");
        command
            .args(["server", "--quiet", "--address", &address, "--certs-dir"])
            .args([&home.path("certs"), &disk])
            .env_clear()
            .env("HOME", home.path(""))
            .envs([
                ("MINIO_ROOT_USER", Self::KEY),
                ("MINIO_ROOT_PASSWORD", Self::SECRET),
            ])
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        let minio = Self {
            process: command.start(),
            endpoint: format!("{scheme}://{address}"),
            authority,
            command,
            disk,
            home,
        };
        minio.wait_until_ready();
        minio
    }

    fn wait_until_ready(&self) {
        let mut list = self
            .home
            .haulyard(["chunk", "ls", "--store", &self.url_of("unused")]);
        list.arg("--ca-file").arg(&self.authority.file);
        wait_until("MinIO", || list.run().code == Some(0));
    }

    pub fn url_of(&self, path: &str) -> String {
        format!(
            "s3://{}:{}@bucket/{path}?endpoint={}",
            Self::KEY,
            Self::SECRET,
            self.endpoint
        )
    }

    /// The usual variables, for a URL that has only a bucket and a path.
    pub fn variables(&self) -> [(&str, &str); 3] {
        [
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_ACCESS_KEY_ID", Self::KEY),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET),
        ]
    }

    /// MinIO keeps each object as a directory of its name.
    pub fn on_disk(&self, name: &str) -> PathBuf {
        self.disk.join("bucket").join(name)
    }
}

impl Database for Minio {
    fn url(&self) -> String {
        self.url_of("store")
    }

    fn kill(&mut self) {
        self.process.kill();
    }

    fn restart(&mut self) {
        self.process = self.command.start();
        self.wait_until_ready();
    }

    fn cpu_time(&self) -> Duration {
        self.process.cpu_time()
    }
}
