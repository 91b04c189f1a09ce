//! Tests that run real `plait` processes. They share one binary, so that it is linked once.

pub mod harness;
mod kafka;
