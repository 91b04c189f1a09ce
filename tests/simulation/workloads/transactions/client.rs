//! One transactional producer, with the part that its partitions' leaders play for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plait::cluster::Topic;
use plait::ids::{GroupId, Offset, PartitionIndex};
use plait::partition::{Clearance, Rejection};
use plait::record::{Batch, Permit, Record, Sequence};
use plait::transactions::{Action, Denial, Identity, Reply, Target, markers_for};
use rand::Rng;

use super::{History, Step, group_of};
use crate::cluster::Cluster;
use crate::counts::Count;
use crate::plan::{Planted, pick};

const TIMEOUT: Duration = Duration::from_millis(800);

pub struct Client {
    pub id: Arc<str>,
    /// It takes a new epoch from each transaction.
    pub bumps: bool,
    pub is_waiting: bool,
    identity: Option<Identity>,
    sequences: BTreeMap<GroupId, i32>,
    /// Where the transaction has yet to write, and whether it will then commit.
    plan: Option<(Vec<Target>, bool)>,
    permit: Option<Permit>,
    serial: u64,
}

impl Client {
    pub fn new(id: &str, bumps: bool) -> Self {
        Self {
            id: id.into(),
            bumps,
            is_waiting: false,
            identity: None,
            sequences: BTreeMap::new(),
            plan: None,
            permit: None,
            serial: 0,
        }
    }

    fn die(&mut self) {
        *self = Self::new(&self.id, self.bumps);
    }

    /// While winding down it falls silent, and leaves its transaction to run out of time.
    pub fn next(&mut self, cluster: &mut Cluster, topic: &Topic, is_over: bool) -> Option<Step> {
        if self.is_waiting || is_over {
            return None;
        }
        if cluster.rng.random_ratio(1, 50) {
            self.die();
        }
        self.is_waiting = true;
        let coordinate = |action| Some(Step::Coordinate(self.id.clone(), action));
        let Some(by) = self.identity else {
            let (timeout, held) = (TIMEOUT, None);
            return coordinate(Action::Init { timeout, held });
        };
        let (targets, commits) = self.plan.get_or_insert_with(|| {
            let places = pick(&mut cluster.rng, &[&[0][..], &[0, 1], &[1, 0, 1]]);
            let target = |&place: &i32| {
                let group = topic.partitions[place as usize].group;
                Target::Partition(topic.id, PartitionIndex(place), group)
            };
            (places.iter().map(target).collect(), cluster.rng.random())
        });
        let Some(target) = targets.last() else {
            let (commits, bumps) = (*commits, self.bumps);
            return coordinate(Action::End { by, commits, bumps });
        };
        let Some(permit) = self.permit.clone() else {
            return coordinate(Action::Enrol(by, vec![target.clone()]));
        };
        let group = group_of(target);
        let sequence = Sequence {
            producer: by.producer,
            epoch: by.epoch,
            first: *self.sequences.entry(group).or_default(),
        };
        let record = Record {
            key: Some(self.serial.to_be_bytes().to_vec().into()),
            ..Record::default()
        };
        // A leader asks for no permit if it has the transaction open.
        let node = cluster.route(group);
        let status = cluster.partition(node, group).filter(|it| it.serving);
        let is_open = status.is_some_and(|status| status.view.0.is_open(sequence));
        let asked_at = Offset(0);
        let clearance = (!is_open).then_some(Clearance { permit, asked_at });
        let batch = Batch::build_transactional(&[record], sequence);
        Some(Step::Write(group, batch, clearance))
    }

    pub fn coordinated(
        &mut self,
        cluster: &mut Cluster,
        history: &mut History,
        action: Action,
        reply: Option<Reply>,
    ) {
        self.is_waiting = false;
        let Some(Reply {
            outcome, endings, ..
        }) = reply
        else {
            return;
        };
        match (action, outcome) {
            (_, Err(Denial::Busy)) => {}
            (_, Err(Denial::Fenced)) => {
                cluster.counts.note(Count::FencedProducers);
                self.die();
            }
            (action, Err(denial)) => panic!("transactions: {action:?} gets {denial:?}"),
            (Action::Enrol(_, targets), Ok(grant)) => {
                let is_hasty = cluster.plan.planted == Some(Planted::WriteBeforeMarkers);
                if self.bumps || endings.is_empty() || is_hasty {
                    let (serial, earlier) = (grant.serial, markers_for(&endings, &targets[0]));
                    if !earlier.is_empty() {
                        cluster.counts.note(Count::MarkersOvertaken);
                    }
                    (self.serial, self.permit) = (serial, Some(Permit { serial, earlier }));
                }
            }
            (Action::End { by, commits, .. }, Ok(grant)) => {
                history.check_told(by.producer, self.serial, commits);
                cluster.counts.note(Count::TransactionsEnded);
                (self.identity, self.plan) = (Some(grant.identity), None);
                if self.bumps {
                    self.sequences.clear();
                }
            }
            (_, Ok(grant)) => self.identity = Some(grant.identity),
        }
    }

    pub fn wrote(
        &mut self,
        cluster: &mut Cluster,
        group: GroupId,
        reply: Option<Result<Offset, Rejection>>,
    ) {
        self.is_waiting = false;
        match reply {
            None => {}
            Some(Ok(_)) => {
                *self.sequences.entry(group).or_default() += 1;
                self.plan.iter_mut().for_each(|plan| drop(plan.0.pop()));
                self.permit = None;
            }
            Some(Err(Rejection::Unconfirmed)) => self.permit = None,
            Some(Err(Rejection::StaleEpoch)) => {
                cluster.counts.note(Count::FencedProducers);
                self.die();
            }
            Some(Err(rejection)) => panic!("transactions: g{group} answers {rejection:?}"),
        }
    }
}
