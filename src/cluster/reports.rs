//! The reports of past drills, which the controller keeps without looking into them.

use std::collections::BTreeMap;
use std::sync::Arc;

use minicbor::{Decode, Encode};

/// A newer report pushes out the oldest.
pub const KEPT_REPORTS: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct KeptReport {
    #[n(0)]
    pub drill: u64,
    /// Apart from the rest, so that a list is cheap.
    #[cbor(n(1), with = "minicbor::bytes")]
    pub summary: Vec<u8>,
    #[cbor(n(2), with = "minicbor::bytes")]
    pub whole: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reports(BTreeMap<u64, Arc<KeptReport>>);

impl Reports {
    pub fn get(&self, drill: u64) -> Option<&KeptReport> {
        self.0.get(&drill).map(Arc::as_ref)
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &KeptReport> {
        self.0.values().rev().map(Arc::as_ref)
    }

    /// Every drill up to this one is over. Zero if there has been none.
    pub fn last_drill(&self) -> u64 {
        self.newest_first().next().map_or(0, |report| report.drill)
    }

    /// Returns the drills whose reports came or went. A drill's first report stands.
    pub(super) fn keep(&mut self, report: KeptReport) -> Vec<u64> {
        let mut changed = vec![report.drill];
        self.0.entry(report.drill).or_insert(Arc::new(report));
        while self.0.len() > KEPT_REPORTS {
            changed.extend(self.0.pop_first().map(|(drill, _)| drill));
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_reports_are_kept_and_none_is_replaced() {
        let report = |drill, byte| KeptReport {
            drill,
            summary: vec![byte],
            whole: Vec::new(),
        };
        let mut reports = Reports::default();
        for drill in 1..=50 {
            assert_eq!(reports.keep(report(drill, 0)), [drill]);
        }
        assert_eq!(reports.keep(report(51, 0)), [51, 1]);
        reports.keep(report(51, 9));
        assert_eq!(reports.get(51), Some(&report(51, 0)));
        assert_eq!((reports.get(1), reports.last_drill()), (None, 51));
    }
}
