//! Reads the frames that the index lacks, and tells a torn tail from damage.

use bytes::Bytes;

use super::Shared;
use super::frame::{Frame, Header, Site, VERSION, is_zero};
use super::schema::Position;
use super::segments::{Kind, Segment};
use crate::storage::disk::{Caching, SECTOR_BYTES};
use crate::storage::error::{DiskError, Result};
use crate::storage::note;

const WINDOW_BYTES: u64 = 1 << 20;

/// Hands over each whole frame after `from`, once it is synced. Returns the places where writing
/// may go on, in order: each is after every byte ever written, and has only zeros after it.
pub fn replay(
    shared: &Shared,
    from: Position,
    mut each: impl FnMut(&Frame) -> Result<()>,
) -> Result<Vec<(Segment, u64)>> {
    let mut segments = shared.segments.list();
    segments.retain(|segment| segment.kind == Kind::Frames && segment.id >= from.segment);
    if segments.first().map(|segment| segment.id) != Some(from.segment) {
        let text = format!("the index ends in {}, which is not listed", from.segment);
        return Err(DiskError::Damaged(text));
    }

    // Only these may hide a vote. What another segment has lost is payloads, which peers can mend.
    for segment in &segments {
        segment.check(&*shared.disk)?;
    }

    let mut next_frame = from.frame + 1;
    let mut torn = false;
    let mut clean = Vec::new();
    for segment in segments {
        // A process that was killed may have left a whole frame that is not yet on the disk.
        shared.disk.open_segment(segment.id)?.sync()?;
        let mut scan = Scan {
            shared,
            segment,
            offset: if segment.id == from.segment {
                from.offset
            } else {
                0
            },
            window: Bytes::new(),
        };
        let torn_earlier = torn;
        while !torn {
            match scan.frame(next_frame)? {
                Found::Frame(frame) => {
                    each(&frame)?;
                    next_frame += 1;
                }
                Found::Torn => torn = true,
                Found::Nothing => break,
            }
            clean.clear();
        }
        let end = scan.offset;
        if scan.rest_is_zero(torn)? && torn == torn_earlier {
            clean.push((segment, end));
        } else {
            clean.clear();
        }
    }
    if from.ops > 0 && next_frame == from.frame + 1 {
        let text = format!("frame {next_frame} is partly in the index, but not in the journal");
        return Err(DiskError::Damaged(text));
    }
    Ok(clean)
}

enum Found {
    Frame(Frame),
    /// A frame with its header, but without some other sector.
    Torn,
    /// The end of the segment, or a header that was never written.
    Nothing,
}

/// A walk through one segment.
struct Scan<'a> {
    shared: &'a Shared,
    segment: Segment,
    offset: u64,
    /// The bytes from `offset` on that have been read ahead.
    window: Bytes,
}

impl Scan<'_> {
    /// Moves past the frame here, which must have this number.
    fn frame(&mut self, number: u64) -> Result<Found> {
        let site = self.site();
        let sector = self.peek(SECTOR_BYTES as u64)?;
        if is_zero(sector) {
            return Ok(Found::Nothing);
        }
        let Some(header) = Header::decode(site, sector) else {
            return Err(self.damage("a frame's header fails its checksum"));
        };
        if header.version != VERSION {
            return Err(note::too_new(&format!("frame {number}"), header.version));
        }
        let (length, left) = (header.frame_bytes, self.segment.bytes - self.offset);
        if !(1..=left).contains(&length) || !length.is_multiple_of(SECTOR_BYTES as u64) {
            return Err(self.damage(&format!("frame {number} claims to be {length} bytes")));
        }
        if header.number != number {
            let text = format!("frame {} stands where {number} should", header.number);
            return Err(self.damage(&text));
        }
        let bytes = self.peek(header.frame_bytes)?;
        let found = match header.verify(bytes)? {
            Some(ops) => Found::Frame(Frame {
                number,
                segment: site.segment,
                offset: site.offset,
                bytes: header.frame_bytes,
                ops: ops.to_vec(),
            }),
            None if header.is_torn(bytes) => Found::Torn,
            None => return Err(self.damage(&format!("frame {number} fails its checksum"))),
        };
        self.skip(header.frame_bytes);
        Ok(found)
    }

    /// Looks beyond the last frame. One without its header leaves stray bytes. A later header, or
    /// anything at all after a torn frame, shows that what looked unfinished was once synced.
    fn rest_is_zero(&mut self, after_torn_frame: bool) -> Result<bool> {
        let mut zero = true;
        while self.offset < self.segment.bytes {
            let start = self.site();
            let window = self.peek(WINDOW_BYTES)?;
            let sectors = (start.offset..).step_by(SECTOR_BYTES);
            for (offset, sector) in sectors.zip(window.chunks(SECTOR_BYTES)) {
                if is_zero(sector) {
                    continue;
                }
                if after_torn_frame || Header::decode(Site { offset, ..start }, sector).is_some() {
                    return Err(self.damage("a frame before the last is incomplete"));
                }
                zero = false;
            }
            self.skip(WINDOW_BYTES);
        }
        Ok(zero)
    }

    /// The next bytes, or fewer at the end of the segment.
    fn peek(&mut self, bytes: u64) -> Result<&[u8]> {
        let left = self.segment.bytes.saturating_sub(self.offset);
        let len = bytes.min(left) as usize;
        if self.window.len() < len {
            let ahead = bytes.max(WINDOW_BYTES).min(left) as usize;
            let disk = &self.shared.disk;
            self.window = disk.read(self.segment.id, self.offset, ahead, Caching::Bypassed)?;
        }
        Ok(&self.window[..len])
    }

    fn skip(&mut self, bytes: u64) {
        self.offset += bytes;
        self.window = self.window.slice(self.window.len().min(bytes as usize)..);
    }

    fn site(&self) -> Site {
        Site {
            salt: self.shared.segments.salt,
            segment: self.segment.id,
            offset: self.offset,
        }
    }

    fn damage(&self, what: &str) -> DiskError {
        let (id, offset) = (self.segment.id, self.offset);
        DiskError::Damaged(format!("{what}, near byte {offset} of {id}"))
    }
}
