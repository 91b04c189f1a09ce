//! A line for each thing that happens, which costs nothing unless it is asked for.

use std::fmt;

use plait::ids::ReplicaId;
use plait::replica::Body;

use crate::agenda::Time;

macro_rules! trace {
    ($cluster:expr, $($words:tt)*) => {
        if !matches!($cluster.trace, $crate::trace::Trace::Off) {
            let line = format!($($words)*);
            $cluster.trace.add($cluster.agenda.now(), line);
        }
    };
}

pub enum Trace {
    Off,
    Printed,
    Kept(Vec<String>),
}

impl Trace {
    pub fn add(&mut self, now: Time, line: String) {
        let line = format!("{:>3}.{:06} {line}", now / 1_000_000, now % 1_000_000);
        match self {
            Self::Off => {}
            Self::Printed => println!("{line}"),
            Self::Kept(lines) => lines.push(line),
        }
    }
}

/// Shows a replica as its node and serial.
pub struct Named(pub ReplicaId);

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n{}.{}", self.0.node(), self.0.serial())
    }
}

/// A message without its payloads.
pub fn outline(body: &Body) -> String {
    match body {
        Body::Raft(message) => format!(
            "{:?}{} term {} index {}/{} +{} commit {}",
            message.msg_type,
            if message.reject { " refused" } else { "" },
            message.term,
            message.index,
            message.log_term,
            message.entries.len(),
            message.commit,
        ),
        Body::Offer { term, applied, .. } => format!("Offer term {term} applied {applied}"),
        Body::Chunk { after, entries, .. } => format!("Chunk after {after} +{}", entries.len()),
        Body::Mend { entry, .. } => format!("Mend {}", entry.index),
        other => format!("{other:?}"),
    }
}
