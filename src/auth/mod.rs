//! Who is asking. Every broker operation takes a [`Principal`]. Uses nothing else.

/// The caller of a broker operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Principal {
    /// A caller who has not said who they are.
    Anonymous,
}
