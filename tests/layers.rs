//! Imports run one way: a folder of `src/` uses only folders in the rows below its own.

use std::fs;
use std::path::{Path, PathBuf};

const ROWS: &[&[&str]] = &[
    &["cli"],
    &["node"],
    &["kafka", "http"],
    &["drill"],
    &["client"],
    &["broker"],
    &["partition", "cluster", "groups", "transactions", "queues"],
    &["replica"],
    &["storage", "peer", "paxos"],
    &["telemetry", "tls"],
    &["record", "auth", "config", "fault"],
    &["ids"],
];

fn row(folder: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&folder))
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|e| sources(&e.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The folders that `text` uses although `folder` may not.
fn trespasses<'a>(folder: &str, text: &'a str) -> Vec<&'a str> {
    let own = row(folder).unwrap_or_else(|| panic!("src/{folder} is in no row"));
    let code = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let names = |path: &'a str| {
        let count = if path.starts_with('{') { usize::MAX } else { 1 };
        path.split(|c: char| !c.is_alphanumeric() && c != '_')
            .take(count)
    };
    let is_barred = |used: &&str| *used != folder && row(used).is_some_and(|row| row <= own);
    paths.flat_map(names).filter(is_barred).collect()
}

#[test]
fn no_folder_uses_one_beside_or_above_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    for file in sources(&src) {
        let top = file.strip_prefix(&src).unwrap().iter().next().unwrap();
        let folder = top.to_str().unwrap().trim_end_matches(".rs");
        let is_code = file.extension().is_some_and(|ending| ending == "rs");
        if is_code && !["lib", "main"].contains(&folder) {
            let text = fs::read_to_string(&file).unwrap();
            let used = trespasses(folder, &text).into_iter();
            found.extend(used.map(|used| format!("{} uses {used}", file.display())));
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn an_import_from_above_or_beside_is_noticed() {
    let text = "use crate::ids::Term;\nuse crate::{broker, fault};\ncrate::peer::greet()";
    assert_eq!(trespasses("storage", text), ["broker", "peer"]);
}
