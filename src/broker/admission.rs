//! Admits connections by count, and requests and replies by bytes, before they cost anything.

/// The limits that all front ends share.
pub struct Admission {}

impl Admission {
    /// `in_flight_bytes` is the share of the memory budget for requests and replies.
    pub fn new(_in_flight_bytes: usize, _max_connections: usize) -> Self {
        Self {}
    }
}
