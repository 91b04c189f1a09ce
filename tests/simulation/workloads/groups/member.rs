//! A member of either Kafka protocol. It has one request out at a time, and repeats one whose
//! outcome it does not learn.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use plait::groups::classic::{Join, Joining, Sync};
use plait::groups::consumer::{Beat, Pulse};
use plait::groups::membership::Leave;
use plait::groups::offsets::{Commit, Mark};
use plait::groups::{Action, Client, Coordinator, Denial, Group, Slot, Strategy, Who};
use plait::ids::{Offset, PartitionIndex};
use plait::replica::{Ask, Refusal};
use rand::Rng;
use rand::seq::IteratorRandom;

use super::ledger::Ledger;
use super::{TOPIC, group_at, send, shard, term_led};
use crate::cluster::{Cluster, Outcome, Ticket};
use crate::counts::Count;
use crate::workloads::reply_of;

/// Longer than any storm, so a member that is dropped was dropped wrongly.
const TIMEOUT: Duration = Duration::from_secs(60);

/// What a member does next, until it has an answer.
#[derive(Clone, Debug)]
enum Step {
    Away,
    Join,
    AwaitGeneration,
    Sync(BTreeMap<String, Vec<u8>>),
    AwaitShare,
    Idle,
    /// Reads the offsets and, for a classic member, is its heartbeat too.
    Look,
    Beat,
    Commit(Slot, Offset),
    Leave,
}

pub struct Member {
    client: Client,
    is_classic: bool,
    pub who: Who,
    /// Each with the offset that it goes on from, once it has read that.
    pub owned: BTreeMap<Slot, Option<Offset>>,
    /// The node that it last asked.
    pub node: usize,
    step: Step,
    /// While a request is out, the commits that had been acknowledged before it.
    asked_after: Option<BTreeMap<Slot, Offset>>,
    /// Replies that it has missed since it last learned its epoch.
    missed: u32,
}

fn slot(partition: u8) -> Slot {
    Slot {
        topic: TOPIC.id,
        partition: PartitionIndex(partition.into()),
    }
}

fn reply<A: Action>(outcome: Outcome) -> Result<A::Reply, Denial> {
    reply_of::<Coordinator>(outcome)
        .expect("it was not refused")
        .to::<A>()
}

impl Member {
    pub fn new(place: usize, is_classic: bool) -> Self {
        Self {
            client: Client {
                id: format!("m{place}"),
                ..Client::default()
            },
            is_classic,
            who: Who::default(),
            owned: BTreeMap::new(),
            node: 0,
            step: Step::Away,
            asked_after: None,
            missed: 0,
        }
    }

    /// Whether it has no part in a rebalance that would end this generation.
    pub fn rests_in(&self, epoch: i32) -> bool {
        match self.step {
            Step::Away => true,
            Step::Idle | Step::Look | Step::Beat | Step::Commit(..) => self.who.epoch == epoch,
            _ => false,
        }
    }

    pub fn act(&mut self, cluster: &mut Cluster, ledger: &mut Ledger, ticket: Ticket) {
        if self.asked_after.is_some() {
            return;
        }
        self.choose(cluster, ledger);
        let (node, who) = (cluster.route(shard()), self.who.clone());
        self.node = node;
        match self.step.clone() {
            Step::Away | Step::Idle => return,
            Step::Join => {
                let join = self.join(cluster.rng.random());
                send(cluster, node, join, ticket);
            }
            Step::Sync(assignments) => {
                let sync = Sync {
                    who,
                    protocol_type: None,
                    strategy: None,
                    assignments,
                };
                send(cluster, node, sync, ticket);
            }
            Step::AwaitGeneration | Step::AwaitShare | Step::Look => {
                cluster.ask::<Coordinator>(node, shard(), Ask::Confirm, ticket);
            }
            Step::Beat => {
                let believed = term_led(cluster, node).and_then(|_| group_at(cluster, node));
                match believed.and_then(|group| self.beat().echo(&group)) {
                    Some(pulse) => return self.take(pulse),
                    None => send(cluster, node, self.beat(), ticket),
                }
            }
            Step::Commit(slot, offset) => {
                let marks = vec![Mark::at(slot, offset)];
                send(
                    cluster,
                    node,
                    Commit {
                        who,
                        knows_epochs: true,
                        marks,
                    },
                    ticket,
                );
            }
            Step::Leave => send(cluster, node, Leave(vec![who]), ticket),
        }
        self.asked_after = Some(ledger.acknowledged.clone());
    }

    fn choose(&mut self, cluster: &mut Cluster, ledger: &mut Ledger) {
        let rng = &mut cluster.rng;
        self.step = match self.step {
            Step::Away
                if rng.random_ratio(
                    1,
                    if ledger.group.members.len() < 2 {
                        2
                    } else {
                        60
                    },
                ) =>
            {
                ledger.settled_in = None;
                self.who = Who::default();
                if self.is_classic {
                    Step::Join
                } else {
                    self.who.member = format!("{}-{}", self.client.id, rng.random::<u32>());
                    Step::Beat
                }
            }
            Step::Idle if rng.random_ratio(1, 100) => {
                ledger.settled_in = None;
                self.owned.clear();
                Step::Leave
            }
            Step::Idle => match self.owned.iter().choose(rng).filter(|_| rng.random()) {
                Some((&slot, Some(offset))) => Step::Commit(slot, Offset(offset.0 + 1)),
                None if !self.is_classic => Step::Beat,
                _ => Step::Look,
            },
            _ => return,
        };
    }

    fn join(&self, nonce: u32) -> Join {
        Join {
            who: self.who.clone(),
            nonce: nonce.to_string(),
            wants_invitation: true,
            client: self.client.clone(),
            session_timeout: TIMEOUT,
            rebalance_timeout: TIMEOUT,
            protocol_type: "test".into(),
            strategies: vec![Strategy {
                name: "s".into(),
                metadata: Vec::new(),
            }],
        }
    }

    fn beat(&self) -> Beat {
        Beat {
            who: self.who.clone(),
            rebalance_timeout: Some(TIMEOUT),
            topics: Some(BTreeSet::from([TOPIC.name.into()])),
            owned: Some(self.owned.keys().copied().collect()),
            ..Beat::default()
        }
    }

    fn take(&mut self, pulse: Pulse) {
        if let Some(slots) = pulse.assignment {
            let position = |slot| (slot, self.owned.get(&slot).copied().flatten());
            self.owned = slots.into_iter().map(position).collect();
        }
        (self.who.epoch, self.step, self.missed) = (pulse.epoch, Step::Idle, 0);
    }

    pub fn answered(&mut self, cluster: &mut Cluster, ledger: &mut Ledger, outcome: Outcome) {
        let acknowledged = self.asked_after.take().expect("it had asked");
        let followed = match outcome {
            Err(refusal) => return self.missed += u32::from(refusal == Refusal::Unknown),
            Ok(None) => match group_at(cluster, self.node) {
                Some(group) => self.read(cluster, ledger, &group, acknowledged),
                None => return,
            },
            outcome => self.hear(cluster, ledger, outcome),
        };
        match followed {
            Ok(()) => {}
            Err(Denial::Rebalancing | Denial::WrongGeneration) => {
                self.owned.clear();
                self.step = Step::Join;
            }
            // The protocol forgives one missed epoch, and has a member that missed two join again.
            Err(Denial::FencedEpoch) if self.missed >= 2 => {
                ledger.settled_in = None;
                self.owned.clear();
                (self.who.epoch, self.step) = (0, Step::Beat);
            }
            Err(denial) => panic!(
                "group stability: {:?} at {:?} was told {denial:?}",
                self.who, self.step
            ),
        }
    }

    fn hear(
        &mut self,
        cluster: &mut Cluster,
        ledger: &mut Ledger,
        outcome: Outcome,
    ) -> Result<(), Denial> {
        match self.step {
            Step::Join => match reply::<Join>(outcome)? {
                Joining::Invited(id) => self.who.member = id,
                Joining::Admitted(admitted) => {
                    (self.who, self.step) = (admitted.who, Step::AwaitGeneration)
                }
            },
            Step::Sync(_) => {
                reply::<Sync>(outcome)?;
                self.step = Step::AwaitShare;
            }
            Step::Beat => self.take(reply::<Beat>(outcome)?),
            Step::Commit(slot, offset) => {
                assert_eq!(reply::<Commit>(outcome)?, [Ok(())]);
                ledger.acknowledge(slot, offset);
                cluster.counts.note(Count::OffsetsCommitted);
                self.owned.insert(slot, Some(offset));
                self.step = Step::Idle;
            }
            // A repeat finds that it has left already.
            _ => self.step = Step::Away,
        }
        Ok(())
    }

    fn read(
        &mut self,
        cluster: &mut Cluster,
        ledger: &mut Ledger,
        group: &Group,
        acknowledged: BTreeMap<Slot, Offset>,
    ) -> Result<(), Denial> {
        for (slot, offset) in acknowledged {
            let read = group.offset(slot);
            assert!(
                read >= Some(offset),
                "group offsets: {read:?} was read after {offset} was acknowledged"
            );
        }
        match self.step {
            Step::AwaitGeneration => {
                if let Some(generation) = group.joined(&self.who).transpose()? {
                    let mut shares = BTreeMap::<_, Vec<u8>>::new();
                    for partition in 0..TOPIC.partitions as u8 {
                        if let Some((id, ..)) = generation.members.iter().choose(&mut cluster.rng) {
                            shares.entry(id.clone()).or_default().push(partition);
                        }
                    }
                    (self.who.epoch, self.step) = (generation.number, Step::Sync(shares));
                }
            }
            Step::AwaitShare => {
                if let Some(share) = group.synced(&self.who).transpose()? {
                    for slot in share.assignment.into_iter().map(slot) {
                        ledger.give(self.who.epoch, slot, &self.who.member);
                        self.owned.insert(slot, None);
                    }
                    self.step = Step::Idle;
                    cluster.counts.note(Count::Shares);
                }
            }
            _ => {
                if self.is_classic {
                    group.heartbeat(&self.who)?;
                }
                for (&slot, position) in &mut self.owned {
                    position.get_or_insert(group.offset(slot).unwrap_or_default());
                }
                self.step = Step::Idle;
            }
        }
        Ok(())
    }
}
