//! Work queues: `receive` leases records, `settle` ends their leases, and `admin` has the rest.

pub mod admin;
mod receipt;
pub mod receive;
pub mod settle;

use crate::queues::Denial;

/// The status, the code and the hint.
pub fn of_denial(denial: &Denial) -> (u16, &'static str, &'static str) {
    const FIX: &str = "Correct the request, and send it again.";
    match denial {
        Denial::UnknownQueue => (404, "unknown_queue", "`plait queue list` shows the queues."),
        Denial::InvalidSetting(_) => (400, "invalid_config", FIX),
        Denial::Live(_) => (
            409,
            "queue_has_members",
            "Stop them, and try again once they have left.",
        ),
        Denial::LeaseLost => (
            409,
            "lease_lost",
            "Another worker may do the job too. Ask for a longer lease_ms, or extend in time.",
        ),
        Denial::QueueFull | Denial::CoordinatorFull => (409, "queue_limit", "Use fewer queues."),
        Denial::InvalidName | Denial::Invalid(_) | Denial::UnknownMember | Denial::FencedEpoch => {
            (400, "invalid_request", FIX)
        }
    }
}
