//! The rules of docs/architecture.md that the compiler does not hold us to.

use std::{
    fs,
    path::{Path, PathBuf},
};

const SERVICES: [&str; 4] = ["fetch", "chunkstore", "kvsweep", "iplocate"];

/// Each module of the library, its folder, and the others that it may name.
fn layers() -> Vec<(&'static str, String, &'static [&'static str])> {
    let below_a_service: &[&str] = &["jobs", "server", "client", "base", "proto"];
    let mut layers: Vec<(_, _, &[_])> = vec![
        ("base", "services/base".into(), &["proto"]),
        ("client", "clients/rust".into(), &["base", "proto"]),
        ("server", "services/server".into(), &["base", "proto"]),
        ("jobs", "services/jobs".into(), &["server", "base", "proto"]),
    ];
    layers.extend(SERVICES.map(|name| (name, format!("services/{name}"), below_a_service)));
    layers
}

/// The product's Rust files under `folder`, from the package's root, each without comments or unit tests.
fn sources(folder: impl AsRef<Path>) -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut found = Vec::new();
    for entry in fs::read_dir(root.join(&folder)).unwrap() {
        let path = folder.as_ref().join(entry.unwrap().file_name());
        if root.join(&path).is_dir() {
            found.extend(sources(path));
        } else if path.extension().is_some_and(|end| end == "rs") && !path.ends_with("fuzz.rs") {
            let text = fs::read_to_string(root.join(&path)).unwrap();
            let code = text
                .lines()
                .take_while(|line| *line != "mod tests {")
                .filter(|line| !line.trim_start().starts_with("//"));
            found.push((path, code.collect::<Vec<_>>().join("\n")));
        }
    }
    found
}

/// The first name of each path that follows `prefix`, in braces or not.
fn named_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let word = |text: &'a str| {
        let mut words = text
            .trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        words.next().filter(|word| !word.is_empty())
    };
    let mut names = Vec::new();
    for (at, _) in code.match_indices(prefix) {
        let rest = &code[at + prefix.len()..];
        names.extend(word(rest));
        let mut depth = 0;
        for (at, sign) in rest.char_indices() {
            depth += i32::from(sign == '{') - i32::from(sign == '}');
            match (depth, sign) {
                (0, _) => break,
                (1, '{' | ',') => names.extend(word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn imports_are_found_however_they_are_grouped() {
    let code = "use crate::{\n a::{b, c},\n d,\n};\nlet x = crate::e::f(g, h);";
    assert_eq!(named_after("crate::", code), ["a", "d", "e"]);
}

#[test]
fn imports_run_one_way_and_no_service_names_another() {
    let mut broken = Vec::new();
    for (layer, folder, allowed) in layers() {
        for (path, code) in sources(&folder) {
            // So many `super`s lead to the library's root too.
            let within = path.strip_prefix(&folder).unwrap().components().count();
            let root = "super::".repeat(within + usize::from(!path.ends_with("mod.rs")));
            let modules = [named_after("crate::", &code), named_after(&root, &code)].concat();
            let upward = |name: &&str| *name != layer && !allowed.contains(name);
            // The client has every service's messages. The rest have the common ones, and their own.
            let foreign =
                |name: &&str| layer != "client" && *name != layer && SERVICES.contains(name);
            let packages = named_after("proto::", &code).into_iter().filter(foreign);
            let names = modules.into_iter().filter(upward).chain(packages);
            broken.extend(names.map(|name| format!("{} names {name}", path.display())));
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn only_a_services_grpc_file_names_tonic() {
    let folders = SERVICES.iter().chain(&["jobs"]);
    let files = folders.flat_map(|name| sources(format!("services/{name}")));
    let (naming, _): (Vec<_>, Vec<_>) = files.filter(|(_, code)| code.contains("tonic::")).unzip();
    assert_eq!(naming.len(), 5, "{naming:?}");
    assert!(
        naming.iter().all(|path| path.ends_with("grpc.rs")),
        "{naming:?}"
    );
}
