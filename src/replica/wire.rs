//! The bytes of a [`Message`]: big-endian fields, then any payloads end to end.

use bytes::{Buf, BufMut, Bytes, TryGetError};
use protobuf::ProtobufEnum;
use raft::eraftpb::{self, MessageType};

use super::leaders::Claim;
use super::log::{from_raft, to_raft};
use super::message::{Body, Envelope, Message};
use crate::ids::{GroupId, LogIndex, Offset, ReplicaId, Serial, Term, Timestamp};
use crate::peer::Outgoing;
use crate::storage::{Entry, EntryKind, Span};

pub(super) const SPAN_BYTES: usize = 40;

const CLAIM: u8 = 0;
const RAFT: u8 = 1;
const SEEKING: u8 = 2;
const STILL_LEADING: u8 = 3;
const NOT_LEADING: u8 = 4;
const ABSENT: u8 = 5;
const OFFER: u8 = 6;
const PULL: u8 = 7;
const CHUNK: u8 = 8;
const WANT: u8 = 9;
const MEND: u8 = 10;
const DROPPED: u8 = 11;

/// Proposals, and the crate's notes to itself, are never taken from the network.
const RAFT_TYPES: [MessageType; 9] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgTimeoutNow,
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a replica's message {0}")]
pub struct Malformed(&'static str);

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self("is cut short")
    }
}

pub(super) fn span_to_bytes(span: Span) -> [u8; SPAN_BYTES] {
    let mut bytes = [0; SPAN_BYTES];
    let mut out = &mut bytes[..];
    out.put_i64(span.end_offset.0);
    out.put_u64(span.end_bytes);
    out.put_i64(span.high_timestamp.0);
    out.put_i64(span.max_timestamp.0);
    out.put_i64(span.written_at.0);
    bytes
}

pub(super) fn span_from_bytes(bytes: &[u8; SPAN_BYTES]) -> Span {
    let mut bytes = &bytes[..];
    Span {
        end_offset: Offset(bytes.get_i64()),
        end_bytes: bytes.get_u64(),
        high_timestamp: Timestamp(bytes.get_i64()),
        max_timestamp: Timestamp(bytes.get_i64()),
        written_at: Timestamp(bytes.get_i64()),
    }
}

impl Message {
    pub fn encode(self) -> Outgoing {
        let mut out = Outgoing {
            head: Vec::with_capacity(160),
            payloads: Vec::new(),
        };
        match self {
            Self::Claim(claim) => {
                let in_sync = claim.in_sync.iter().map(|replica| replica.0);
                let fields = [
                    claim.group.0,
                    claim.term.0,
                    claim.version,
                    claim.sealed.0.into(),
                ];
                put(&mut out, CLAIM, fields.into_iter().chain(in_sync));
            }
            Self::Envelope(envelope) => put_envelope(&mut out, envelope),
        }
        out
    }

    /// Payloads share the allocation of `bytes`.
    pub fn decode(mut bytes: Bytes) -> Result<Self, Malformed> {
        let tag = bytes.try_get_u8()?;
        let [group, first, second] = numbers(&mut bytes)?;
        let group = GroupId(group);
        let message = if tag == CLAIM {
            let sealed = Serial(bytes.try_get_u64()? as u32);
            let in_sync = std::iter::from_fn(|| bytes.try_get_u64().ok().map(ReplicaId));
            Self::Claim(Claim {
                group,
                term: Term(first),
                version: second,
                in_sync: in_sync.collect(),
                sealed,
            })
        } else {
            let (from, to) = (ReplicaId(first), ReplicaId(second));
            Self::Envelope(Envelope {
                group,
                from,
                to,
                body: get_body(tag, from, to, &mut bytes)?,
            })
        };
        if bytes.has_remaining() {
            return Err(Malformed("is too long"));
        }
        Ok(message)
    }
}

fn put(out: &mut Outgoing, tag: u8, fields: impl IntoIterator<Item = u64>) {
    out.head.put_u8(tag);
    fields.into_iter().for_each(|field| out.head.put_u64(field));
}

fn put_bytes(out: &mut Outgoing, bytes: &[u8]) {
    out.head.put_u32(bytes.len() as u32);
    out.head.put_slice(bytes);
}

fn put_envelope(out: &mut Outgoing, envelope: Envelope) {
    let address = [envelope.group.0, envelope.from.0, envelope.to.0];
    let mut begin = |tag, fields: &[u64]| put(out, tag, address.iter().chain(fields).copied());
    match envelope.body {
        Body::Raft(mut m) => {
            let (index, hint) = (m.index, m.reject_hint);
            begin(
                RAFT,
                &[m.term, m.log_term, index, m.commit, m.commit_term, hint],
            );
            out.head.put_u8(m.msg_type.value() as u8);
            out.head.put_u8(m.reject.into());
            put_bytes(out, &m.context);
            let entries = m.take_entries().into_vec().into_iter();
            put_entries(out, entries.map(|entry| from_raft(entry, Span::START)));
        }
        Body::Seeking => begin(SEEKING, &[]),
        Body::StillLeading => begin(STILL_LEADING, &[]),
        Body::NotLeading(term) => begin(NOT_LEADING, &[term.0]),
        Body::Absent => begin(ABSENT, &[]),
        Body::Offer {
            term,
            applied,
            keys,
        } => {
            begin(OFFER, &[term.0, applied.0]);
            for (key, value) in keys {
                put_bytes(out, &key);
                put_bytes(out, &value);
            }
        }
        Body::Pull { after, through } => begin(PULL, &[after.0, through.0]),
        Body::Chunk {
            after,
            through,
            entries,
        } => {
            begin(CHUNK, &[after.0, through.0]);
            put_entries(out, entries.into_iter());
        }
        Body::Want(index) => begin(WANT, &[index.0]),
        Body::Dropped(through) => begin(DROPPED, &[through.0]),
        Body::Mend { cleaned, entry } => {
            begin(MEND, &[cleaned.0 as u64]);
            put_entries(out, std::iter::once(entry));
        }
    }
}

fn put_entries(out: &mut Outgoing, entries: impl ExactSizeIterator<Item = Entry>) {
    out.head.put_u32(entries.len() as u32);
    for entry in entries {
        let kind = match entry.kind {
            EntryKind::Records => 0,
            EntryKind::Command => 1,
            EntryKind::Membership => 2,
        };
        put(out, kind, [entry.index.0, entry.term.0]);
        out.head.put_slice(&span_to_bytes(entry.span));
        out.head.put_u32(entry.payload.len() as u32);
        out.payloads.push(entry.payload);
    }
}

fn numbers<const N: usize>(bytes: &mut Bytes) -> Result<[u64; N], Malformed> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = bytes.try_get_u64()?;
    }
    Ok(numbers)
}

fn take(bytes: &mut Bytes, length: u32) -> Result<Bytes, Malformed> {
    match length as usize {
        0 => Ok(Bytes::new()),
        length if length <= bytes.len() => Ok(bytes.split_to(length)),
        _ => Err(Malformed("is cut short")),
    }
}

fn get_bytes(bytes: &mut Bytes) -> Result<Bytes, Malformed> {
    let length = bytes.try_get_u32()?;
    take(bytes, length)
}

fn get_body(tag: u8, from: ReplicaId, to: ReplicaId, bytes: &mut Bytes) -> Result<Body, Malformed> {
    Ok(match tag {
        RAFT => Body::Raft(Box::new(get_raft(from, to, bytes)?)),
        SEEKING => Body::Seeking,
        STILL_LEADING => Body::StillLeading,
        NOT_LEADING => Body::NotLeading(Term(bytes.try_get_u64()?)),
        ABSENT => Body::Absent,
        OFFER => {
            let [term, applied] = numbers(bytes)?;
            let mut keys = Vec::new();
            while bytes.has_remaining() {
                keys.push((get_bytes(bytes)?, get_bytes(bytes)?));
            }
            Body::Offer {
                term: Term(term),
                applied: LogIndex(applied),
                keys,
            }
        }
        PULL => {
            let [after, through] = numbers(bytes)?.map(LogIndex);
            Body::Pull { after, through }
        }
        CHUNK => {
            let [after, through] = numbers(bytes)?.map(LogIndex);
            Body::Chunk {
                after,
                through,
                entries: get_entries(bytes)?,
            }
        }
        WANT => Body::Want(LogIndex(bytes.try_get_u64()?)),
        MEND => Body::Mend {
            cleaned: Offset(bytes.try_get_i64()?),
            entry: get_entries(bytes)?.pop().ok_or(Malformed("has no entry"))?,
        },
        DROPPED => Body::Dropped(LogIndex(bytes.try_get_u64()?)),
        _ => return Err(Malformed("is of an unknown kind")),
    })
}

fn get_raft(
    from: ReplicaId,
    to: ReplicaId,
    bytes: &mut Bytes,
) -> Result<eraftpb::Message, Malformed> {
    let [term, log_term, index, commit, commit_term, reject_hint] = numbers(bytes)?;
    let msg_type = MessageType::from_i32(bytes.try_get_u8()?.into())
        .filter(|kind| RAFT_TYPES.contains(kind) && term != 0)
        .ok_or(Malformed("is not one that peers may send"))?;
    let reject = bytes.try_get_u8()? != 0;
    let context = get_bytes(bytes)?;
    let entries = get_entries(bytes)?;
    let follows = |(entry, step): (&Entry, u64)| index.checked_add(step) == Some(entry.index.0);
    if !entries.iter().zip(1..).all(follows) {
        return Err(Malformed("has entries out of order"));
    }
    Ok(eraftpb::Message {
        msg_type,
        from: from.0,
        to: to.0,
        term,
        log_term,
        index,
        commit,
        commit_term,
        reject,
        reject_hint,
        context,
        entries: entries.iter().map(to_raft).collect(),
        ..Default::default()
    })
}

fn get_entries(bytes: &mut Bytes) -> Result<Vec<Entry>, Malformed> {
    let mut heads = Vec::new();
    for _ in 0..bytes.try_get_u32()? {
        let kind = match bytes.try_get_u8()? {
            0 => EntryKind::Records,
            1 => EntryKind::Command,
            2 => EntryKind::Membership,
            _ => return Err(Malformed("has an entry of an unknown kind")),
        };
        let [index, term] = numbers(bytes)?;
        let mut span = [0; SPAN_BYTES];
        bytes.try_copy_to_slice(&mut span)?;
        heads.push((kind, index, term, span, bytes.try_get_u32()?));
    }
    let entries = heads.into_iter().map(|(kind, index, term, span, length)| {
        Ok(Entry {
            index: LogIndex(index),
            term: Term(term),
            kind,
            span: span_from_bytes(&span),
            payload: take(bytes, length)?,
        })
    });
    entries.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(index: u64) -> Entry {
        Entry {
            index: LogIndex(index),
            term: Term(3),
            kind: EntryKind::Records,
            span: Span {
                end_offset: Offset(9),
                ..Span::START
            },
            payload: Bytes::from(vec![index as u8; 5]),
        }
    }

    fn raft(msg_type: MessageType, indexes: &[u64]) -> Body {
        Body::Raft(Box::new(eraftpb::Message {
            msg_type,
            from: 1,
            to: 2,
            term: 3,
            index: 6,
            commit: 4,
            entries: indexes.iter().map(|&at| to_raft(&entry(at))).collect(),
            ..Default::default()
        }))
    }

    fn message(body: Body) -> Message {
        Message::Envelope(Envelope {
            group: GroupId(5),
            from: ReplicaId(1),
            to: ReplicaId(2),
            body,
        })
    }

    fn bytes_of(message: Message) -> Bytes {
        let out = message.encode();
        [out.head, out.payloads.concat()].concat().into()
    }

    #[test]
    fn every_message_arrives_as_it_left_and_no_part_of_one_passes_for_it() {
        let (after, through) = (LogIndex(1), LogIndex(8));
        let bodies = [
            raft(MessageType::MsgAppend, &[7, 8]),
            Body::Seeking,
            Body::StillLeading,
            Body::NotLeading(Term(4)),
            Body::Absent,
            Body::Offer {
                term: Term(4),
                applied: through,
                keys: vec![("key".into(), "value".into())],
            },
            Body::Pull { after, through },
            Body::Chunk {
                after,
                through,
                entries: vec![entry(2), entry(7)],
            },
            Body::Want(after),
            Body::Mend {
                cleaned: Offset(4),
                entry: entry(1),
            },
            Body::Dropped(through),
        ];
        let claim = Message::Claim(Claim {
            group: GroupId(5),
            term: Term(2),
            version: 1,
            in_sync: vec![ReplicaId(1)],
            sealed: Serial(3),
        });
        for sent in bodies.into_iter().map(message).chain([claim]) {
            let bytes = bytes_of(sent.clone());
            assert_eq!(Message::decode(bytes.clone()).as_ref(), Ok(&sent));
            for length in 0..bytes.len() {
                assert_ne!(Message::decode(bytes.slice(..length)).as_ref(), Ok(&sent));
            }
        }
    }

    #[test]
    fn a_proposal_or_a_gap_from_the_network_is_refused() {
        for body in [
            raft(MessageType::MsgPropose, &[]),
            raft(MessageType::MsgAppend, &[7, 9]),
        ] {
            assert!(Message::decode(bytes_of(message(body))).is_err());
        }
    }
}
