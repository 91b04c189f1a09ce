//! What can go wrong with a disk, sorted by what must happen next.

use std::io;
use std::path::Path;

use crate::ids::{LogIndex, Offset};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Votes or acknowledged entries may be missing.
    #[error("{0}")]
    Damaged(String),
    /// Not damage: permissions, no space, a format newer than this release knows.
    #[error("{0}")]
    Unusable(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// The first row that was asked for has a bad payload. It held the offsets `from..to`.
    #[error("entry {index}, with offsets {from} up to {to}, is damaged on disk")]
    Damaged {
        index: LogIndex,
        from: Offset,
        to: Offset,
    },
    #[error("{0}")]
    Failed(String),
}

/// A failure of a file or of the index.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiskError {
    /// What was stored is gone, or has changed.
    #[error("{0}")]
    Damaged(String),
    /// A segment could not be made for lack of space. Trying again later is safe.
    #[error("{0}")]
    Full(String),
    #[error("{0}")]
    Failed(String),
}

pub(super) type Result<T, E = DiskError> = std::result::Result<T, E>;

impl DiskError {
    /// An error from reading what must be there, so that its absence is damage.
    pub(super) fn reading(path: &Path, error: io::Error) -> Self {
        use io::ErrorKind::{NotFound, UnexpectedEof};
        let text = format!("cannot read {}: {error}", path.display());
        let unreadable = error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error());
        if unreadable || matches!(error.kind(), NotFound | UnexpectedEof) {
            Self::Damaged(text)
        } else {
            Self::Failed(text)
        }
    }

    pub(super) fn writing(path: &Path, error: io::Error) -> Self {
        Self::Failed(format!("cannot write {}: {error}", path.display()))
    }
}

impl From<bytes::TryGetError> for DiskError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Damaged("a stored record is cut short".into())
    }
}

impl From<DiskError> for OpenError {
    fn from(error: DiskError) -> Self {
        match error {
            DiskError::Damaged(text) => Self::Damaged(text),
            DiskError::Full(text) | DiskError::Failed(text) => Self::Unusable(text),
        }
    }
}
