//! A peer's lane, with each of its messages read as every kind. The first byte is where the
//! network cuts the lane in two, or zero if the rest is one message without its length.

use bytes::Bytes;
use plait::ids::{GroupId, LogIndex, Moment, NodeId, Offset, ReplicaId, Serial, Term};
use plait::peer::dry_run;
use plait::peer::liveness::{Condition, Heartbeat, Identity, Liveness};
use plait::replica::{Body, Claim, Envelope, Message, to_cbor};
use raft::eraftpb::{self, MessageType};
use tokio::io::AsyncReadExt;

use crate::journal::entry;
use crate::{Target, finish, sized};

pub const TARGET: Target = Target {
    name: "peer",
    seeds,
    run,
};

fn identity(node: u32) -> Identity {
    Identity {
        node: NodeId(node),
        serial: Serial(1),
        run: 9,
        recovered_frame: 3,
    }
}

fn replica_messages() -> impl Iterator<Item = Message> {
    let (after, through, term) = (LogIndex(1), LogIndex(8), Term(4));
    let append = eraftpb::Message {
        msg_type: MessageType::MsgAppend,
        term: 3,
        context: "context".into(),
        ..Default::default()
    };
    let bodies = [
        Body::Raft(Box::new(append)),
        Body::Seeking,
        Body::NotLeading(term),
        Body::Offer {
            term,
            applied: through,
            keys: vec![("key".into(), "value".into())],
        },
        Body::Pull { after, through },
        Body::Chunk {
            after,
            through,
            entries: vec![entry(2, 5), entry(7, 0)],
        },
        Body::Mend {
            cleaned: Offset(4),
            entry: entry(1, 3),
        },
    ];
    let envelopes = bodies.map(|body| Envelope {
        group: GroupId(5),
        from: ReplicaId(1),
        to: ReplicaId(2),
        body,
    });
    let claim = Message::Claim(Claim {
        group: GroupId(5),
        term,
        version: 1,
        in_sync: vec![ReplicaId(1)],
        sealed: Serial(3),
    });
    envelopes.into_iter().map(Message::Envelope).chain([claim])
}

fn seeds() -> Vec<Vec<u8>> {
    let mut messages = Vec::from_iter(replica_messages().map(|message| encode(message).to_vec()));
    let (echo, no_verdict) = ((9, 0), None::<u8>);
    let beat = (
        identity(2),
        1,
        1,
        echo,
        Condition::default(),
        [1],
        no_verdict,
    );
    let wait = std::time::Duration::from_millis(1500);
    let others = [
        to_cbor(&beat),
        to_cbor(&(0, ["refused"])),
        to_cbor(&(1, [identity(2)])),
        to_cbor(&(2, (5, wait, [0; 0]))),
        to_cbor(&(31, [[5, 6]])),
    ];
    messages.extend(others.iter().map(|message| message.to_vec()));

    let keep_alive = [0xff; 4].to_vec();
    let lane = messages
        .iter()
        .flat_map(|message| [sized(message), keep_alive.clone()]);
    let lane = [vec![7], lane.flatten().collect()].concat();
    let alone = messages.iter().map(|message| [&[0], &message[..]].concat());
    alone.chain([lane]).collect()
}

fn encode(message: Message) -> Bytes {
    let out = message.encode();
    [out.head, out.payloads.concat()].concat().into()
}

fn run(input: &[u8]) -> bool {
    let messages = match input {
        [] => return false,
        [0, message @ ..] => vec![Bytes::copy_from_slice(message)],
        [cut, lane @ ..] => {
            let (first, second) = lane.split_at(lane.len().min(usize::from(*cut)));
            let messages = finish(dry_run::messages(first.chain(second)));
            assert_eq!(messages, finish(dry_run::messages(lane)));
            messages
        }
    };
    let mut liveness = Liveness::new(identity(1), Default::default());
    liveness.set_connected(NodeId(2), true);
    let understood = messages.iter().filter(|message| {
        let for_replica = Message::decode((*message).clone()).inspect(|decoded| {
            assert_eq!(
                Message::decode(encode(decoded.clone())).as_ref(),
                Ok(decoded)
            );
        });
        let beat = minicbor::decode::<Heartbeat>(message).map(|beat| {
            liveness.receive(beat, Moment::default());
            liveness.tick(liveness.deadline(), Condition::default());
            liveness.take_events()
        });
        for_replica.is_ok()
            | beat.is_ok()
            | dry_run::is_handshake(message)
            | plait::broker::is_call(message)
    });
    understood.count() == messages.len() && !messages.is_empty()
}
