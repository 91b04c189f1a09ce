//! Every fuzz target in one program, which `fuzz/run` builds with coverage and links to libFuzzer.
//!
//! `PLAIT_FUZZ` names the target, and the arguments are libFuzzer's. The first of them is the
//! folder of inputs, to which the target's seeds are added.

mod batch;
mod cursor;
mod journal;
mod kafka;
mod node;
mod peer;
mod tls;

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, bail};

struct Target {
    name: &'static str,
    seeds: fn() -> Vec<Vec<u8>>,
    /// Panics on a fault. Says whether the input was accepted, as every seed must be.
    run: fn(&[u8]) -> bool,
}

static TARGETS: [Target; 7] = [
    batch::TARGET,
    peer::TARGET,
    tls::TARGET,
    journal::TARGET,
    cursor::TARGET,
    kafka::TARGET,
    node::TARGET,
];

static CHOSEN: OnceLock<&Target> = OnceLock::new();

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *mut *const c_char,
        run: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

fn main() -> anyhow::Result<()> {
    let name = env::var("PLAIT_FUZZ").unwrap_or_default();
    let Some(target) = TARGETS.iter().find(|target| target.name == name) else {
        let names = TARGETS.each_ref().map(|target| target.name);
        bail!("set PLAIT_FUZZ to one of: {}", names.join(", "));
    };
    CHOSEN.get_or_init(|| target);
    // libFuzzer keeps the input of an abort, whichever thread it comes from.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    if let Some(corpus) = env::args().nth(1).filter(|path| Path::new(path).is_dir()) {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            let path = format!("{corpus}/seed-{number}");
            fs::write(&path, seed).with_context(|| format!("cannot write {path}"))?;
        }
    }
    let arguments: Vec<CString> = env::args().map(CString::new).collect::<Result<_, _>>()?;
    let pointers = arguments.iter().map(|argument| argument.as_ptr());
    let mut pointers: Vec<_> = pointers.chain([std::ptr::null()]).collect();
    let (mut count, mut first) = (arguments.len() as c_int, pointers.as_mut_ptr());
    // Only `fuzz/run` links libFuzzer, so no other build may refer to it.
    if const { option_env!("PLAIT_LIBFUZZER").is_some() } {
        // SAFETY: these are `count` C strings and a null, which outlive the call.
        std::process::exit(unsafe { LLVMFuzzerRunDriver(&mut count, &mut first, run) });
    }
    bail!("this was built without libFuzzer; use make fuzz")
}

/// # Safety
/// `data` points to `length` bytes, as libFuzzer promises.
unsafe extern "C" fn run(data: *const u8, length: usize) -> c_int {
    // SAFETY: as above. It is never null, even for an empty input.
    let input = unsafe { std::slice::from_raw_parts(data, length) };
    (CHOSEN.wait().run)(input);
    0
}

/// Runs a future that reads only from memory.
fn finish<T>(work: impl Future<Output = T>) -> T {
    thread_local! {
        static RUNTIME: tokio::runtime::Runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap();
    }
    RUNTIME.with(|runtime| runtime.block_on(work))
}

/// Kafka and the peer protocol both put a length before each message.
fn sized(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_be_bytes(), message].concat()
}

/// A harness that has fallen behind a format would otherwise fuzz only the first check.
#[test]
fn every_seed_is_accepted_and_noise_is_not() {
    for Target { name, seeds, run } in &TARGETS {
        let seeds = seeds();
        assert!(!seeds.is_empty(), "{name} has no seeds");
        for (number, seed) in seeds.iter().enumerate() {
            assert!(run(seed), "{name} refuses its seed {number}: {seed:02x?}");
        }
        assert!(!run(&[0x55; 200]), "{name} accepts noise");
    }
}
