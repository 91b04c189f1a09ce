//! Runs a test that needs root, in namespaces that end with it.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::harness::run;

const TOOLS: [&str; 5] = ["ip", "nft", "mkfs.ext4", "mount", "umount"];

/// Proof that this thread, and all that it starts, has a network and mounts of its own.
pub struct Root(());

/// The kernel removes the test's links, rules, mounts and loop devices when its last thread and
/// process are gone, however they end.
pub fn as_root(test: impl FnOnce(&Root) + Send) {
    let name = std::thread::current().name().unwrap_or("a test").to_owned();
    let isolated = || match isolate() {
        Ok(root) => test(&root),
        Err(why) => skip(&name, &why),
    };
    if let Err(panic) = std::thread::scope(|scope| scope.spawn(isolated).join()) {
        std::panic::resume_unwind(panic);
    }
}

fn isolate() -> Result<Root, String> {
    unshare(libc::CLONE_NEWNET | libc::CLONE_NEWNS)
        .map_err(|error| format!("it needs root to make namespaces: {error}"))?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_missing = |tool: &&str| !std::env::split_paths(&path).any(|dir| dir.join(tool).exists());
    if let Some(tool) = TOOLS.into_iter().find(is_missing) {
        return Err(format!("it needs {tool}, which is not installed"));
    }
    if !Path::new("/dev/loop-control").exists() {
        return Err("it needs loop devices".into());
    }
    shell("mount --make-rprivate / && ip link set lo up");
    Ok(Root(()))
}

fn skip(name: &str, why: &str) {
    let may_skip = std::env::var_os("CI").is_none();
    assert!(may_skip, "CI is set, so this must not be skipped: {why}");
    announce(&format!("SKIPPED {name}: {why}"));
}

/// Prints past the test runner, which hides what a test that passes says with `eprintln!`.
pub fn announce(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Moves the calling thread into new namespaces.
pub fn unshare(kinds: libc::c_int) -> std::io::Result<()> {
    // SAFETY: the call takes no pointer, and these kinds leave the file descriptors shared.
    match unsafe { libc::unshare(kinds) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

#[track_caller]
pub fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script]), b"").success();
}
