//! Transactions in one partition: which are open, which were aborted, and who may begin one.
//!
//! A transaction begins only with its coordinator's permit, so its marker is bound to come. Each
//! marker leaves its serial behind, which voids that permit and any copy of the marker.

use std::sync::Arc;

use minicbor::{Decode, Encode};

use super::aborts::{Abort, Aborted, Aborts};
use super::{Command, Partition, Rejection, View};
use crate::ids::{Offset, ProducerId, Timestamp};
use crate::record::{Batch, Marker, Permit, Sequence};
use crate::replica::{Draft, to_cbor};
use crate::storage::Span;

pub const MOST_OPEN_TRANSACTIONS: usize = 5_000;
pub const MOST_ABORTED_TRANSACTIONS: usize = 1_000_000;

/// A permit, and where the partition ended before it was asked for.
#[derive(Clone, Debug)]
pub struct Clearance {
    pub permit: Permit,
    pub asked_at: Offset,
}

/// What is kept of a producer that uses transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(super) struct Part {
    /// Its transactions up to this serial are over here.
    #[n(0)]
    closed: u64,
    /// A permit has vouched for `closed`. Until then, a later marker may have been forgotten.
    #[n(1)]
    is_vouched: bool,
    /// Where its open transaction begins.
    #[n(2)]
    pub open: Option<Offset>,
    #[n(3)]
    pub marked_at: Option<Offset>,
}

/// What readers need. A partition that has had no transactions has none.
#[derive(Clone, Debug, Default)]
pub(super) struct Ledger {
    /// Where each begins, with its producer and epoch. In order.
    pub open: Vec<(Offset, ProducerId, i16)>,
    pub aborts: Aborts,
}

impl Part {
    /// Returns where the transaction began, if it wrote here.
    fn close(&mut self, serial: u64, at: Offset) -> Option<Offset> {
        (self.closed, self.marked_at) = (serial, Some(at));
        self.open.take()
    }

    fn vouch(&mut self, serial: u64) {
        self.closed = self.closed.max(serial.saturating_sub(1));
        self.is_vouched = true;
    }
}

impl Partition {
    fn ledger_mut(&mut self) -> &mut Ledger {
        Arc::make_mut(self.ledger.get_or_insert_default())
    }

    /// With the leader's drafts.
    fn part(&self, producer: ProducerId) -> Part {
        let known = self.producers.current(producer);
        known.and_then(|known| known.part).unwrap_or_default()
    }

    /// Drafts those that are new.
    pub(super) fn mark(&mut self, markers: &[Marker], now: Timestamp, draft: &mut Draft) {
        for marker in markers {
            if marker.serial > self.part(marker.producer).closed {
                let producer = self.producers.drafting(marker.producer);
                producer.fence(marker.epoch);
                let part = producer.part.get_or_insert_default();
                part.close(marker.serial, draft.span().end_offset);
                super::write(&marker.to_batch(now), now, draft);
            }
        }
    }

    pub(super) fn abandon(
        &mut self,
        producer: ProducerId,
        first: Offset,
        now: Timestamp,
        draft: &mut Draft,
    ) {
        let (part, known) = (self.part(producer), self.producers.current(producer));
        if let Some(known) = known.filter(|_| part.open == Some(first)) {
            tracing::warn!(%producer, %first, "aborting a transaction that no coordinator knows of");
            let marker = Marker {
                producer,
                epoch: known.epoch.saturating_add(1),
                serial: part.closed + 1,
                commits: false,
            };
            self.mark(&[marker], now, draft);
        }
    }

    pub(super) fn check_outside_transaction(&self, batch: &Batch) -> Result<(), Rejection> {
        let producer = batch.header().sequence.map(|sequence| sequence.producer);
        match producer.and_then(|producer| self.part(producer).open) {
            _ if batch.is_transactional() => Err(Rejection::Unconfirmed),
            Some(_) => Err(Rejection::OutsideTransaction),
            None => Ok(()),
        }
    }

    pub(super) fn append_transactional(
        &mut self,
        batch: &Batch,
        clearance: Option<Clearance>,
        now: Timestamp,
        draft: &mut Draft,
    ) -> Result<Offset, Rejection> {
        let sequence = batch.header().sequence.ok_or(Rejection::Unconfirmed)?;
        if let Some(clearance) = &clearance {
            self.mark(&clearance.permit.earlier, now, draft);
        }
        let opens = self.admit(sequence, clearance).inspect_err(|_| {
            self.producers.expect(sequence);
        })?;
        let base_offset = draft.span().end_offset;
        let verdict = self.producers.draft(batch.header(), base_offset)?;
        if let super::Verdict::Repeat(first_time) = verdict {
            return Ok(first_time);
        }
        if let Some(serial) = opens {
            let producer = self.producers.drafting(sequence.producer);
            let part = producer.part.get_or_insert_default();
            if !part.is_vouched {
                part.vouch(serial);
                draft.command(&to_cbor(&Command::Vouch(sequence.producer, serial, now)));
            }
            part.open = Some(base_offset);
        }
        super::write(batch, now, draft);
        Ok(base_offset)
    }

    /// Returns the serial of the transaction, if the batch would be its first here.
    fn admit(
        &self,
        sequence: Sequence,
        clearance: Option<Clearance>,
    ) -> Result<Option<u64>, Rejection> {
        let part = self.part(sequence.producer);
        let epoch = self.producers.current(sequence.producer).map(|it| it.epoch);
        if epoch > Some(sequence.epoch) {
            return Err(Rejection::StaleEpoch);
        }
        let is_void = |it: &Clearance| {
            it.permit.serial <= part.closed
                || (!part.is_vouched && it.asked_at < self.upkeep.forgotten_at)
        };
        let is_full = |ledger: &Ledger| {
            ledger.open.len() >= MOST_OPEN_TRANSACTIONS
                || ledger.aborts.count() >= MOST_ABORTED_TRANSACTIONS
        };
        match (part.open, clearance) {
            (_, Some(clearance)) if is_void(&clearance) => Err(Rejection::Unconfirmed),
            (Some(_), _) if epoch == Some(sequence.epoch) => Ok(None),
            (Some(_), _) | (None, None) => Err(Rejection::Unconfirmed),
            _ if self.ledger.as_deref().is_some_and(is_full) => Err(Rejection::TooManyTransactions),
            (None, Some(clearance)) => Ok(Some(clearance.permit.serial)),
        }
    }

    pub(super) fn apply_vouch(&mut self, producer: ProducerId, serial: u64, at: Timestamp) {
        (self.producers).change(producer, at, |known| {
            known.part.get_or_insert_default().vouch(serial);
        });
    }

    pub(super) fn apply_transactional(&mut self, batch: &Batch, at: Timestamp) {
        let (header, offset) = (batch.header(), batch.header().base_offset);
        if self.upkeep.shown_end.is_none() {
            self.upkeep_mut().shown_end = Some(offset);
        }
        if let Some(marker) = batch.marker() {
            let mut end = None;
            let began = self.producers.change(marker.producer, at, |known| {
                end = known.end().filter(|_| marker.commits);
                known.fence(marker.epoch);
                (known.part.get_or_insert_default()).close(marker.serial, offset)
            });
            if let Some(first) = began {
                self.upkeep_mut().shown_end = end.max(self.upkeep.shown_end);
                self.close(marker, first, offset);
            }
        } else if let Some(sequence) = header.sequence {
            let began = self.producers.change(sequence.producer, at, |known| {
                known.record(sequence, header.offset_count, offset);
                *known
                    .part
                    .get_or_insert_default()
                    .open
                    .get_or_insert(offset)
            });
            if began == offset {
                let open = (offset, sequence.producer, sequence.epoch);
                self.ledger_mut().open.push(open);
            }
        }
    }

    fn close(&mut self, marker: Marker, first: Offset, at: Offset) {
        let ledger = self.ledger_mut();
        ledger.open.retain(|&(began, ..)| began != first);
        if !marker.commits {
            let chunk = ledger.aborts.push(Abort {
                producer: marker.producer,
                first,
                marker: at,
                stable: ledger.open.first().map_or(Offset(at.0 + 1), |open| open.0),
            });
            self.changed_aborts.insert(chunk);
        }
    }

    /// Forgets the aborts whose records retention, or every member's cleaner, has dropped.
    pub(super) fn prune_aborts(&mut self) {
        if self.ledger.is_some() {
            let below = self.upkeep.start.offset.max(self.upkeep.compaction.purged);
            let gone = self.ledger_mut().aborts.prune(below);
            self.changed_aborts.extend(gone);
        }
    }
}

impl View {
    /// Every transaction below here has ended, in a log that has reached `span`.
    pub fn stable_offset(&self, span: Span) -> Offset {
        let first = self.oldest_open().map(|(_, first)| first);
        first.map_or(span.end_offset, |first| first.max(self.start_offset()))
    }

    /// From here up to the stable offset, there are only markers and aborted records.
    pub fn shown_end(&self, span: Span) -> Offset {
        let stable = self.stable_offset(span);
        let shown = self.upkeep.shown_end.unwrap_or(stable);
        shown.min(stable).max(self.start_offset())
    }

    /// A reader who has come this far has missed nothing. Some clients never commit past a marker.
    pub fn caught_up_at(&self, span: Span) -> Offset {
        match (self.oldest_open(), self.upkeep.shown_end) {
            (None, Some(shown)) => shown,
            _ => span.end_offset,
        }
    }

    /// A reader who has come this far has lost nothing to retention but markers and aborted records.
    pub fn lost_end(&self, span: Span) -> Offset {
        self.start_offset().min(self.caught_up_at(span))
    }

    pub fn oldest_open(&self) -> Option<(ProducerId, Offset)> {
        let &(first, producer, _) = self.ledger.as_ref()?.open.first()?;
        Some((producer, first))
    }

    /// Whether the batch's transaction is open here, so that it needs no permit.
    pub fn is_open(&self, sequence: Sequence) -> bool {
        let mut open = self.ledger.iter().flat_map(|ledger| &ledger.open);
        open.any(|&(_, producer, epoch)| (producer, epoch) == (sequence.producer, sequence.epoch))
    }

    pub fn aborted(&self, from: Offset, to: Offset) -> Aborted {
        let ledger = self.ledger.as_ref();
        ledger.map_or_else(Aborted::default, |it| it.aborts.between(from, to))
    }
}
