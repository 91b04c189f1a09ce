//! A report as other tools and people want it. JSON is the report itself.

mod chart;
mod junit;
mod page;

pub use junit::junit;
pub use page::html;
