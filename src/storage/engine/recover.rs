//! Start-up: create a store, or check one and bring its index up to date.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::ledger::Ledger;
use super::replay::replay;
use super::schema::{Keys, POSITION, Position};
use super::segments::{FIRST_SEGMENT, Manifest, Segments};
use super::{Indexer, Journal, Parts, Preparer, Reader, Reclaimer, Scrubber, Shared};
use crate::storage::disk::{Batch, Disk, Index};
use crate::storage::error::{DiskError, Result};
use crate::storage::{OpenError, RecoveredGroup, Tuning};

impl Parts {
    /// Recovers, and hands over each group in order of id. After an error, those handed over must
    /// be discarded. A blank disk gets a new store, with `salt`, which clients must not guess.
    pub fn open(
        disk: Arc<dyn Disk>,
        tuning: Tuning,
        salt: u64,
        each: &mut dyn FnMut(RecoveredGroup),
    ) -> Result<Self, OpenError> {
        if let Some(reason) = disk.condemned()? {
            let text = format!("an earlier run found damage: {reason}");
            return Err(OpenError::Damaged(text));
        }
        let manifest = Manifest::load(&*disk, salt)?;
        let unborn = manifest.is_unborn();
        let index = match unborn {
            true => create_index(&*disk)?,
            false => open_index(&*disk, &tuning)?,
        };
        let ledger = Ledger::load(&*index)?;
        let indexed = ledger.position;
        if indexed.frame < manifest.flushed_frame {
            return Err(OpenError::Damaged(format!(
                "the index went back from frame {} to {}",
                manifest.flushed_frame, indexed.frame
            )));
        }
        let shared = Arc::new(Shared {
            segments: Segments::new(disk.clone(), tuning, manifest),
            disk,
            index,
            tuning,
            ledger: Mutex::new(ledger),
            pins: RwLock::new(()),
        });

        let mut indexer = Indexer::load(shared.clone())?;
        let clean = match unborn {
            true => Vec::new(),
            false => replay(&shared, indexed, |frame| indexer.add(frame))?,
        };
        if let [_, .., (spare, _)] = clean[..] {
            shared.segments.keep_spare(spare);
        }
        let (segment, offset) = match clean.first() {
            Some(&place) => place,
            None => (shared.segments.next_for(0)?, 0),
        };
        let position = indexer.resume_at(segment.id, offset)?;

        let shared = || shared.clone();
        let reader = Reader { shared: shared() };
        reader.recover(indexer.heads(), each)?;
        Ok(Self {
            journal: Journal::resume(shared(), segment, position)?,
            indexer,
            reader,
            reclaimer: Reclaimer { shared: shared() },
            scrubber: Scrubber {
                shared: shared(),
                next_key: Vec::new(),
            },
            preparer: Preparer { shared: shared() },
        })
    }
}

/// Comes before the first segment is listed. From then on, a missing index is damage.
fn create_index(disk: &dyn Disk) -> Result<Arc<dyn Index>> {
    let index = disk.create_index()?;
    let start = Position {
        segment: FIRST_SEGMENT,
        ..Position::default()
    };
    let mut batch = Batch::default();
    batch.put(POSITION, |out| start.encode(out));
    index.write(&batch)?;
    index.flush()?;
    Ok(index)
}

fn open_index(disk: &dyn Disk, tuning: &Tuning) -> Result<Arc<dyn Index>> {
    if !disk.has_index()? {
        return Err(DiskError::Damaged("the index is missing".into()));
    }
    let index = disk.open_index()?;
    if index.size_bytes() <= tuning.verify_bytes {
        Keys::all_from(&[]).scan(&*index, |_, _| Ok(()))?;
    }
    Ok(index)
}
