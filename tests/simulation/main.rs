//! Whole clusters in one thread, on virtual time, from a seed. See `docs/simulation.md`.

#[macro_use]
mod trace;

mod agenda;
mod checks;
mod cluster;
mod counts;
mod faults;
mod plan;
mod scenario;
mod seeds;
mod stories;
mod workloads;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
