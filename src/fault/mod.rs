//! What a node knows of its own health, and the switches that break it on purpose.
//! Uses only `ids`.

mod switch;
mod vitals;

pub use switch::{Switch, Switches};
pub use vitals::{Organ, Vitals};
