//! The limit on open files, which the process inherits rather than reads from its settings.

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, getrlimit, setrlimit};

/// Above the default limit on connections. The kernel's table for so many takes 256 KiB.
const MOST_PREPARED: u64 = 32 << 10;

/// The limit in force, if there is one.
pub fn limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// Raises the limit as far as it may go, and has the kernel size its table now. Once there are
/// threads, Linux holds up every one that opens a file for about 15 ms whenever the table doubles.
pub fn prepare() {
    let mut raised = getrlimit(Resource::Nofile);
    raised.current = raised.maximum;
    // If either step fails, the node only has fewer connections, or those pauses.
    let _ = setrlimit(Resource::Nofile, raised);
    let prepared = limit().unwrap_or(u64::MAX).min(MOST_PREPARED);
    let _ = fcntl_dupfd_cloexec(std::io::stderr(), prepared as i32 - 1);
}
