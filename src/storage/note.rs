//! A small file that is replaced whole, with a version and a checksum.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::error::Result;
use super::{DiskError, OpenError};

const MAGIC: &[u8] = b"PLN";
const VERSION: u8 = 1;

/// Replaces the file, and syncs it and its folder.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    replace(path, &seal(content))
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>, OpenError> {
    let Some(sealed) = read_if_present(path)? else {
        return Ok(None);
    };
    Ok(Some(unseal(&path.display().to_string(), &sealed)?.to_vec()))
}

pub(super) fn seal(content: &[u8]) -> Vec<u8> {
    let mut sealed = [MAGIC, &[VERSION], content].concat();
    sealed.extend(crc_fast::crc32_iscsi(&sealed).to_be_bytes());
    sealed
}

pub(super) fn unseal<'a>(name: &str, sealed: &'a [u8]) -> Result<&'a [u8]> {
    // The checksum comes first, so that a flipped bit is not taken for a newer version.
    let body = sealed
        .split_last_chunk()
        .filter(|(body, crc)| crc_fast::crc32_iscsi(body) == u32::from_be_bytes(**crc))
        .and_then(|(body, _)| body.strip_prefix(MAGIC)?.split_first());
    match body {
        Some((&VERSION, content)) => Ok(content),
        Some((&version, _)) => Err(too_new(name, version)),
        None => Err(DiskError::Damaged(format!("{name} fails its checksum"))),
    }
}

pub(super) fn too_new(name: &str, version: u8) -> DiskError {
    DiskError::Failed(format!(
        "{name} has format {version}, which this release does not know; run a newer release"
    ))
}

pub(super) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(DiskError::reading(path, error)),
    }
}

pub(super) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".new");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    sync_parent(path)
}

/// Makes the creation, renaming or removal of `path` durable.
pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}
