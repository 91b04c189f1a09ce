//! Writing records and offsets in a transaction. The first write to each partition, and every
//! write to a group, asks the transaction's coordinator for a permit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};

use super::{shard_for, target_of};
use crate::auth::{Operation, Principal, Resource};
use crate::broker::calls::Call;
use crate::broker::produce::conform_to_settings;
use crate::broker::topics::group_of;
use crate::broker::{Appended, Broker, Error, Topic};
use crate::groups::offsets::Commit;
use crate::groups::transactional::Stage;
use crate::groups::{self, Coordinator};
use crate::ids::{GroupId, PartitionIndex, Service, Timestamp};
use crate::partition::{Clearance, Request};
use crate::record::{Batch, Permit, Sequence};
use crate::transactions::limits::check_id;
use crate::transactions::{Action, Denial, Identity, Target, markers_for};

/// The transaction that a write says it is in.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Claim {
    #[n(0)]
    pub id: String,
    #[n(1)]
    pub by: Identity,
    /// The write adds its target to the transaction (KIP-890). If not, the client has done so.
    #[n(2)]
    pub enrols: bool,
}

/// The coordinator's answer for the batches of one request.
pub struct Clearances {
    claim: Claim,
    /// For the partitions where the transaction was not open yet.
    asked: BTreeMap<GroupId, Result<Clearance, Error>>,
}

impl Broker {
    /// Asks once for all the batches that [`Self::produce_in`] will be given.
    pub async fn clear_batches(
        &self,
        who: &Principal,
        claim: Claim,
        batches: Vec<(&Topic, PartitionIndex, Sequence)>,
    ) -> Result<Clearances, Error> {
        self.authorize(who, Operation::Write, Resource::TransactionalId(&claim.id))?;
        if batches.iter().any(|&(.., by)| claim.by != by.into()) {
            return Err(Denial::UnknownProducer.into());
        }
        let unopened = batches
            .into_iter()
            .filter_map(|(topic, partition, sequence)| {
                let group = group_of(topic, partition).ok()?;
                let replica = self.hosted.partition(group)?;
                let end = replica.peek(|status| {
                    let follows = status.leader.is_some_and(|leader| leader != replica.id());
                    (!follows && !status.view.is_open(sequence)).then_some(status.span.end_offset)
                })?;
                let may_write = self.may(who, Operation::Write, Resource::Topic(&topic.name));
                may_write.then_some(((group, end), target_of(topic, partition).ok()?))
            });
        let (places, targets): (Vec<_>, Vec<_>) = unopened.unzip();
        let mut permits = match targets.is_empty() {
            true => Ok(Vec::new().into_iter()),
            false => self.permits(&claim, targets).await.map(Vec::into_iter),
        };
        let asked = places.into_iter().map(|(group, asked_at)| {
            let permit = match &mut permits {
                Ok(each) => each.next().ok_or(Denial::Unconfirmed.into()),
                Err(error) => Err(error.clone()),
            };
            (group, permit.map(|permit| Clearance { permit, asked_at }))
        });
        let asked = asked.collect();
        Ok(Clearances { claim, asked })
    }

    /// As [`Self::produce`], for a batch of a transaction.
    pub fn produce_in(
        &self,
        who: &Principal,
        cleared: &Clearances,
        (topic, partition, batch): (Arc<Topic>, PartitionIndex, Batch),
        timeout: Duration,
    ) -> Result<impl Future<Output = Result<Appended, Error>> + Send + use<>, Error> {
        self.authorize(who, Operation::Write, Resource::Topic(&topic.name))?;
        let group = group_of(&topic, partition)?;
        let batch = conform_to_settings(&topic, batch)?;
        if batch.header().sequence.map(Identity::from) != Some(cleared.claim.by) {
            return Err(Denial::UnknownProducer.into());
        }
        let clearance = cleared.asked.get(&group).cloned().transpose();
        let clearance = match clearance {
            // The partition refuses it too, and then lets no later batch overtake it.
            Err(Error::Transaction(Denial::Unconfirmed)) => None,
            clearance => clearance?,
        };
        let request = Request::Transactional(batch, clearance, Timestamp::now());
        self.append_here(group, request, timeout)
    }

    /// Stages offsets in a group that this node coordinates, with an outcome for each.
    pub async fn commit_offsets_in(
        &self,
        who: &Principal,
        claim: &Claim,
        group: &str,
        commit: Commit,
    ) -> Result<Vec<Result<(), groups::Denial>>, Error> {
        self.authorize(who, Operation::Write, Resource::TransactionalId(&claim.id))?;
        let topics = commit.marks.iter().map(|it| it.slot.topic);
        self.authorize_in_group(who, Operation::Read, group, topics)?;
        let target = self.group_target(who, group)?;
        self.replica_of::<Coordinator>(Service::Groups.shard_for(group))?;
        let asked_at = Timestamp::now();
        let permit = self.permits(claim, vec![target]).await?.pop();
        self.heard(group, &commit.who.member);
        let stage = Stage {
            commit,
            producer: claim.by.producer,
            permit: permit.ok_or(Denial::Unconfirmed)?,
            asked_at,
        };
        self.act(group, stage).await
    }

    /// One for each target, from wherever the coordinator is.
    async fn permits(&self, claim: &Claim, targets: Vec<Target>) -> Result<Vec<Permit>, Error> {
        check_id(&claim.id)?;
        let call = || Call::Permits(claim.clone(), targets.clone());
        let here = || self.permits_here(claim.clone(), targets.clone());
        let answer = self.ask_leader(shard_for(&claim.id), call, here);
        answer.await.map_err(|error| match error {
            Error::Transaction(denial) if denial != Denial::Busy => error,
            _ => Denial::Unconfirmed.into(),
        })
    }

    pub(in crate::broker) async fn permits_here(
        &self,
        Claim { id, by, enrols }: Claim,
        targets: Vec<Target>,
    ) -> Result<Vec<Permit>, Error> {
        let believed = self.led_transactions(shard_for(&id)).and_then(|applied| {
            let state = applied.read();
            let known = state.get(&id)?;
            Some((known.verify(by, &targets).ok()?, known.endings.clone()))
        });
        let (grant, endings) = match believed {
            Some(granted) => granted,
            None if enrols => (self.transact(&id, Action::Enrol(by, targets.clone()))).await?,
            None => (self.transact(&id, Action::Verify(by, targets.clone()))).await?,
        };
        let permit = |target| Permit {
            serial: grant.serial,
            earlier: markers_for(&endings, target),
        };
        Ok(targets.iter().map(permit).collect())
    }
}
