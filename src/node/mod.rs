//! Wires one node together.

/// Runs a node until it is told to stop. Blocks, and starts its own runtime.
pub fn serve(_settings: crate::config::Settings) -> anyhow::Result<()> {
    todo!()
}
