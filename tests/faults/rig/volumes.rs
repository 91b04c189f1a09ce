//! An ext4 file system for each node, which can lose its power.
//!
//! A shutdown without a log flush drops the page cache and all that ext4 has not committed. That
//! covers direct writes too: they go to preallocated extents, which read as zeros until a commit
//! marks them as written. ext4's own timer is set too slow to commit anything.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::root::{Root, shell};
use crate::harness::{Cluster, run, wait_for};

const EXT4_IOC_SHUTDOWN: u32 = 0x8004_587d;
const NO_LOG_FLUSH: u32 = 2;

pub struct Volumes {
    /// A tmpfs with each image, and its mount point.
    folder: TempDir,
    mounts: Vec<PathBuf>,
}

impl Volumes {
    /// Moves the data directories of the nodes, which must not have started.
    pub fn attach(_: &Root, cluster: &mut Cluster) -> Self {
        let mut volumes = Self {
            folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            mounts: Vec::new(),
        };
        shell(&format!(
            "mount -t tmpfs images {:?}",
            volumes.folder.path()
        ));
        for node in &mut cluster.nodes {
            let point = volumes.folder.path().join(node.id.to_string());
            let image = point.with_extension("img");
            shell(&format!(
                "mkdir {point:?}; mkfs.ext4 -q -E lazy_journal_init=1,nodiscard {image:?} 2G"
            ));
            mount(&point);
            node.data_dir = point.join("data");
            volumes.mounts.push(point);
        }
        volumes
    }

    /// Stops every node at once. Each disk comes back with only what was synced.
    pub fn cut_power(&self, cluster: &Cluster) {
        cluster.running().for_each(|node| node.signal(Signal::KILL));
        self.mounts.iter().for_each(|point| shut_down(point));
        cluster.kill_all();
        for point in &self.mounts {
            // A child that another test is starting may briefly hold one of its files.
            wait_for("a volume to be unmounted", || {
                let ran = run(Command::new("umount").arg(point), b"");
                (ran.code == Some(0)).then_some(()).ok_or(ran.stderr)
            });
            mount(point);
        }
    }
}

impl Drop for Volumes {
    fn drop(&mut self) {
        let mut unmount = Command::new("umount");
        let _ = unmount.arg("--lazy").arg(self.folder.path()).status();
    }
}

/// The loop device frees itself when it is unmounted.
fn mount(point: &Path) {
    let image = point.with_extension("img");
    shell(&format!(
        "mount -o loop,commit=3600,noinit_itable {image:?} {point:?}"
    ));
}

fn shut_down(point: &Path) {
    use std::os::unix::fs::MetadataExt;
    let root = File::open(point).unwrap();
    let outside = point.parent().unwrap().metadata().unwrap();
    let is_mounted = root.metadata().unwrap().dev() != outside.dev();
    assert!(is_mounted, "only the test's own file system may be stopped");
    // SAFETY: this request reads one `u32`, which outlives the call.
    let status = unsafe { libc::ioctl(root.as_raw_fd(), EXT4_IOC_SHUTDOWN as _, &NO_LOG_FLUSH) };
    assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
}
