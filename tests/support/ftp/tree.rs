//! Directories as values, to compare a source with its destination.

use std::{collections::BTreeMap, fs, os::unix::ffi::OsStrExt, path::Path};

/// Each file's relative path and contents.
pub type Tree = BTreeMap<Vec<u8>, Vec<u8>>;

/// The files under `root`, without Haulyard's own folder. One that goes meanwhile is left out.
pub fn tree(root: &Path) -> Tree {
    let (mut files, mut pending) = (Tree::new(), vec![root.to_owned()]);
    while let Some(dir) = pending.pop() {
        for path in fs::read_dir(dir)
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
        {
            if let Ok(contents) = fs::read(&path) {
                files.insert(
                    path.strip_prefix(root)
                        .unwrap()
                        .as_os_str()
                        .as_bytes()
                        .into(),
                    contents,
                );
            } else if !path.is_symlink() && !path.ends_with(".haulyard") {
                pending.push(path);
            }
        }
    }
    files
}

/// How many names `dir` has, besides Haulyard's own folder.
pub fn count(dir: &Path) -> usize {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name() != ".haulyard")
        .count()
}
