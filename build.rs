//! Lists the console's files for the binary to embed, and lets the binaries find a shared RocksDB
//! that lives outside the system's library path.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const MEDIA_TYPES: [(&str, &str); 4] = [
    ("html", "text/html; charset=utf-8"),
    ("css", "text/css; charset=utf-8"),
    ("js", "text/javascript; charset=utf-8"),
    ("svg", "image/svg+xml"),
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    println!("cargo::rerun-if-env-changed=ROCKSDB_STATIC");
    if let Ok(folder) = env::var("ROCKSDB_LIB_DIR")
        && env::var_os("ROCKSDB_STATIC").is_none()
    {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    }

    println!("cargo::rerun-if-changed=console");
    let rows = rows(Path::new("console"))?.concat();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("console.rs"), format!("&[{rows}]"))
}

/// As Rust: the path, media type and text of each file that a browser needs.
fn rows(folder: &Path) -> io::Result<Vec<String>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let ending = path.extension().unwrap_or_default();
        if path.is_dir() && !path.ends_with("node_modules") {
            found.extend(rows(&path)?);
        } else if let Some((_, media_type)) = MEDIA_TYPES.iter().find(|(own, _)| ending == *own) {
            let path = format!("/{}", path.display());
            let text = format!(r#"include_str!(concat!(env!("CARGO_MANIFEST_DIR"), {path:?}))"#);
            found.push(format!("({path:?}, {media_type:?}, {text}),\n"));
        }
    }
    found.sort();
    Ok(found)
}
