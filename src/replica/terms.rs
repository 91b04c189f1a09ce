//! Which term wrote which part of a log, as one run for each term.

use std::sync::Arc;

use minicbor::{Decode, Encode};

use crate::ids::{LogIndex, Offset, Term};

/// The entries of one term begin here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Run {
    #[n(0)]
    pub term: Term,
    #[n(1)]
    pub first_index: LogIndex,
    #[n(2)]
    pub first_offset: Offset,
}

/// Every run since the log began, in order. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms(Arc<Vec<Run>>);

impl Terms {
    pub(super) fn new(runs: Vec<Run>) -> Self {
        Self(Arc::new(runs))
    }

    /// The runs that begin in `after < index <= through`.
    pub(super) fn runs_between(&self, after: LogIndex, through: LogIndex) -> &[Run] {
        &self.0[self.begun_by(after)..self.begun_by(through)]
    }

    fn begun_by(&self, index: LogIndex) -> usize {
        self.0.partition_point(|run| run.first_index <= index)
    }

    /// The term of an entry, or zero before the log.
    pub fn at_index(&self, index: LogIndex) -> Term {
        let run = self.0[..self.begun_by(index)].last();
        run.map_or(Term(0), |run| run.term)
    }

    /// The term that wrote an offset, or that will if the log ends there.
    pub fn at_offset(&self, offset: Offset) -> Term {
        let begun = self.0.partition_point(|run| run.first_offset <= offset);
        self.0[..begun].last().map_or(Term(0), |run| run.term)
    }

    /// The latest term that is no later than `asked`, and the offset where it ended, in a log
    /// that ends at `end`. A term older than any is taken to have ended where the log begins.
    /// `None` for a term that the log has not reached.
    pub fn end_of(&self, asked: Term, end: Offset) -> Option<(Term, Offset)> {
        let (through, later) = self
            .0
            .split_at(self.0.partition_point(|run| run.term <= asked));
        let term = through.last().map_or(asked, |run| run.term);
        match later.first() {
            Some(next) => Some((term, next.first_offset)),
            None => (term == asked).then_some((term, end)),
        }
    }

    /// The last index, up to `limit`, through which two logs hold the same entries.
    pub(super) fn agreed_through(&self, other: &Self, limit: LogIndex) -> LogIndex {
        let mut index = limit;
        while self.at_index(index) != other.at_index(index) {
            let start = |terms: &Self| {
                let run = terms.0[..terms.begun_by(index)].last();
                run.map_or(1, |run| run.first_index.0)
            };
            index = LogIndex(start(self).max(start(other)) - 1);
        }
        index
    }

    /// Notes an entry at the end of the log, whose records would begin at `base_offset`.
    pub(super) fn extend(&mut self, index: LogIndex, term: Term, base_offset: Offset) {
        if self.0.last().is_none_or(|run| run.term != term) {
            Arc::make_mut(&mut self.0).push(Run {
                term,
                first_index: index,
                first_offset: base_offset,
            });
        }
    }

    pub(super) fn truncate(&mut self, after: LogIndex) {
        let kept = self.begun_by(after);
        if kept < self.0.len() {
            Arc::make_mut(&mut self.0).truncate(kept);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(runs: &[(u64, u64, i64)]) -> Terms {
        let mut terms = Terms::default();
        for &(term, index, offset) in runs {
            terms.extend(LogIndex(index), Term(term), Offset(offset));
        }
        terms
    }

    #[test]
    fn a_term_ends_where_the_next_begins() {
        let terms = terms(&[(2, 1, 0), (4, 9, 50), (7, 10, 50)]);
        let end = |asked| {
            let found = terms.end_of(Term(asked), Offset(80));
            found.map(|(term, offset)| (term.0, offset.0))
        };
        assert_eq!(end(1), Some((1, 0)));
        assert_eq!(end(3), Some((2, 50)));
        assert_eq!(end(4), Some((4, 50)));
        assert_eq!(end(7), Some((7, 80)));
        assert_eq!(end(8), None);
        assert_eq!(terms.at_offset(Offset(49)), Term(2));
        assert_eq!(terms.at_offset(Offset(50)), Term(7));
    }

    #[test]
    fn two_logs_agree_until_their_terms_part() {
        let leader = terms(&[(1, 1, 0), (2, 2, 0), (5, 8, 0)]);
        let agreed = |runs, last| leader.agreed_through(&terms(runs), LogIndex(last)).0;
        assert_eq!(agreed(&[], 0), 0);
        assert_eq!(agreed(&[(1, 1, 0), (2, 2, 0)], 5), 5);
        assert_eq!(agreed(&[(1, 1, 0), (2, 2, 0)], 12), 7);
        assert_eq!(agreed(&[(1, 1, 0), (2, 2, 0), (3, 6, 0)], 12), 5);
    }
}
