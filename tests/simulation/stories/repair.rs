//! Damage in a group whose checkpoint is its whole state.

use std::sync::Arc;
use std::time::Duration;

use plait::cluster::Controller;
use plait::ids::{GroupId, LogIndex, Moment, NodeId, Offset, ReplicaId, Serial, Term};
use plait::peer::{SessionId, Sessions};
use plait::replica::{Body, Core, Effect, Envelope, Input, Tuning, founding_write};
use plait::storage::{Change, Entry, EntryKind, Span, TailCache};

/// Returns what the replica writes, which is synced at once.
fn tell(core: &mut Core<Controller, ()>, input: Input<Controller, ()>, second: u64) -> Vec<Change> {
    let now = Moment(Duration::from_secs(second));
    core.step(input, now);
    let mut changes = Vec::new();
    for effect in core.flush(now) {
        if let Effect::Write(write, token) = effect {
            changes.extend(write.changes);
            if let Some(token) = token {
                changes.extend(tell(core, Input::Synced(token), second));
            }
        }
    }
    changes
}

#[test]
fn a_damaged_command_that_the_others_have_dropped_is_dropped_too() {
    let [to, from] = [0, 1].map(|node| ReplicaId::new(NodeId(node), Serial(1)));
    let (group, index) = (GroupId::CONTROLLER, LogIndex(2));
    let write = founding_write(group, to, &[to], &Controller::default());
    let (tail, tuning) = (TailCache::new(0).tail(), Tuning::of::<Controller>());
    let mut core = Core::create(&write, tail, tuning, 0).unwrap();
    let mut sessions = Sessions::default();
    sessions.trusted.insert(from.node(), SessionId(1));
    tell(&mut core, Input::Sessions(Arc::new(sessions)), 0);
    assert_eq!(core.status().applied, index);

    tell(&mut core, Input::Damaged(index), 1);
    tell(&mut core, Input::Tick, 2);
    assert!(core.deadline().is_some(), "it goes on asking");

    // The other replica's floor is above the entry, so it answers with an empty one.
    let entry = Entry {
        index,
        term: Term(2),
        kind: EntryKind::Records,
        span: Span::START,
        payload: Default::default(),
    };
    let body = Body::Mend {
        cleaned: Offset(0),
        entry,
    };
    let changes = tell(
        &mut core,
        Input::Message(Envelope {
            group,
            from,
            to,
            body,
        }),
        2,
    );
    assert!(changes.contains(&Change::Trim { through: index }));
    tell(&mut core, Input::Tick, 3);
    assert_eq!(core.deadline(), None);
}
