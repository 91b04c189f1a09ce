//! Finds, damages and copies the files of a node.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::root::shell;
use super::workload::Record;
use crate::harness::{Node, wait_for};

/// The tests put no record that they look for deeper into a segment than this.
const SEARCHED_BYTES: u64 = 12 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Harm {
    FlipBit,
    Truncate,
    Delete,
}

impl Harm {
    pub const ALL: [Self; 3] = [Self::FlipBit, Self::Truncate, Self::Delete];
}

/// One byte of one file.
#[derive(Debug)]
pub struct Spot {
    path: PathBuf,
    offset: u64,
}

impl Spot {
    /// Near the start of the last file that matches `folder/prefix*suffix` in the data directory.
    #[track_caller]
    pub fn in_file(node: &Node, folder: &str, prefix: &str, suffix: &str) -> Self {
        let found = list(&node.data_dir.join(folder), prefix, suffix).pop();
        let path = found.unwrap_or_else(|| panic!("there is no {folder}/{prefix}*{suffix}"));
        Self { path, offset: 10 }
    }

    /// Where the journal holds an intact copy of this record, once it does.
    #[track_caller]
    pub fn of_record(node: &Node, record: &Record) -> Self {
        let value = &record.value;
        let what = format!("node {} to store {value:.20}", node.id);
        wait_for(&what, || Self::find(node, value).ok_or("no intact copy"))
    }

    fn find(node: &Node, value: &str) -> Option<Self> {
        let segments = list(&node.data_dir.join("journal"), "", ".seg");
        segments.into_iter().rev().find_map(|path| {
            let mut bytes = Vec::new();
            let mut start = File::open(&path).ok()?.take(SEARCHED_BYTES);
            start.read_to_end(&mut bytes).unwrap();
            let offset = memchr::memmem::Finder::new(value)
                .find_iter(&bytes)
                .last()?;
            let offset = (offset + value.len() / 2) as u64;
            Some(Self { path, offset })
        })
    }

    pub fn suffer(&self, harm: Harm) {
        let file = File::options().read(true).write(true).open(&self.path);
        let file = file.unwrap();
        match harm {
            Harm::FlipBit => {
                let mut byte = [0];
                file.read_exact_at(&mut byte, self.offset).unwrap();
                file.write_all_at(&[byte[0] ^ 1], self.offset).unwrap();
            }
            Harm::Truncate => file.set_len(self.offset).unwrap(),
            Harm::Delete => fs::remove_file(&self.path).unwrap(),
        }
        file.sync_all().unwrap();
    }
}

fn list(folder: &Path, prefix: &str, suffix: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().flatten().filter(|file| {
        let name = file.file_name().into_string().unwrap();
        name.starts_with(prefix) && name.ends_with(suffix)
    });
    let mut paths = Vec::from_iter(files.map(|file| file.path()));
    paths.sort();
    paths
}

pub fn wipe(node: &Node) {
    fs::remove_dir_all(&node.data_dir).unwrap();
}

/// Copies the directory of a node that is stopped.
pub fn back_up(node: &Node) {
    let (from, to) = (&node.data_dir, node.data_dir.with_extension("copy"));
    shell(&format!("cp -a --sparse=always {from:?} {to:?}"));
}

pub fn restore(node: &Node) {
    wipe(node);
    fs::rename(node.data_dir.with_extension("copy"), &node.data_dir).unwrap();
}
