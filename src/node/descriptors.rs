//! The process's file descriptors.

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, getrlimit, setrlimit};

/// Above the default limit on connections. The kernel's table for so many takes 256 KiB.
const MOST_PREPARED: u64 = 32 << 10;

/// Raises the limit as far as it may go, and has the kernel size its table now. Once there are
/// threads, Linux holds up every one that opens a file for about 15 ms whenever the table doubles.
pub fn prepare() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If either step fails, the node only has fewer connections, or those pauses.
    let _ = setrlimit(Resource::Nofile, limit);
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let _ = fcntl_dupfd_cloexec(std::io::stderr(), limit.min(MOST_PREPARED) as i32 - 1);
}
