//! Kafka's heartbeats, and changes to a queue as a whole.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{QueueCall, shard_for};
use crate::auth::{Operation, Principal, Resource};
use crate::broker::{Broker, Error, Topic};
use crate::cluster::ClusterState;
use crate::ids::{Offset, TopicId};
use crate::queues::{
    Beat, Denial, Pulse, Reconfiguration, Share, Source, Steward, Summary, limits::check_name,
};

fn look_up(cluster: &ClusterState, name: &str) -> Option<Share> {
    let topic = cluster.topic_named(name)?;
    Some((topic.id, topic.partition_count()))
}

impl Broker {
    pub(super) fn check_queue(
        &self,
        who: &Principal,
        act: Operation,
        name: &str,
    ) -> Result<(), Error> {
        self.authorize(who, act, Resource::Group(name))?;
        Ok(check_name(name)?)
    }

    pub async fn queue_heartbeat(
        &self,
        who: &Principal,
        queue: &str,
        beat: Beat,
    ) -> Result<Pulse, Error> {
        self.check_worker(who, queue)?;
        for topic in beat.topics.iter().flatten() {
            self.authorize(who, Operation::Describe, Resource::Topic(topic))?;
        }
        beat.check()?;
        (self.at_queue(queue, QueueCall::Beat(Steward::of(who), beat))).await
    }

    pub(super) async fn hear_beat(
        &self,
        name: &str,
        user: Steward,
        beat: Beat,
    ) -> Result<Pulse, Error> {
        let (applied, cluster) = (self.applied_queues(shard_for(name))?, self.hosted.state());
        let echo = {
            let state = applied.read();
            let queue = state.queue(name);
            if queue.members.contains_key(&beat.member) {
                let mut heard = self.desks.heard.lock();
                let members = heard.entry(name.to_owned()).or_default();
                members.insert(beat.member.clone(), Instant::now());
            }
            queue.echo(&beat, |topic| look_up(&cluster, topic))
        };
        if let Some(pulse) = echo {
            return Ok(pulse);
        }
        let heard = self.edit_queue(name, move |queue| {
            queue.heartbeat(&user, beat, |topic| look_up(&cluster, topic))
        });
        heard.await
    }

    /// Forgets what is unfinished in these partitions, and begins again at these offsets. Creates
    /// the queue if there is none. Refused if it has Kafka members.
    pub async fn seek_queue(
        &self,
        who: &Principal,
        queue: &str,
        starts: Vec<(Source, Offset)>,
    ) -> Result<(), Error> {
        self.check_worker(who, queue)?;
        for &(source, offset) in &starts {
            self.check_source(who, source)?;
            if offset.0 < 0 {
                return Err(Denial::Invalid("an offset cannot be negative".into()).into());
            }
        }
        (self.at_queue(queue, QueueCall::Seek(Steward::of(who), starts))).await
    }

    /// Says of each topic whether the queue consumed it. Refused if it has Kafka members.
    pub async fn forget_queue_topics(
        &self,
        who: &Principal,
        queue: &str,
        topics: Vec<TopicId>,
    ) -> Result<Vec<bool>, Error> {
        self.authorize_in_group(who, Operation::Delete, queue, topics.iter().copied())?;
        self.at_queue(queue, QueueCall::Forget(topics)).await
    }

    /// Its dead-letter topic stays. Refused if it has Kafka members.
    pub async fn delete_queue(&self, who: &Principal, queue: &str) -> Result<(), Error> {
        self.check_queue(who, Operation::Delete, queue)?;
        self.at_queue::<()>(queue, QueueCall::Delete).await?;
        tracing::info!(queue, "deleted a queue");
        Ok(())
    }

    /// The settings that have been given. A queue that does not exist has none.
    pub async fn queue_config(
        &self,
        who: &Principal,
        queue: &str,
    ) -> Result<BTreeMap<String, String>, Error> {
        self.check_queue(who, Operation::DescribeConfigs, queue)?;
        let found: Option<Summary> = self.at_queue(queue, QueueCall::Describe).await?;
        Ok(found.map(|found| found.config).unwrap_or_default())
    }

    /// Creates the queue if there is none. Returns the settings that are then given.
    pub async fn configure_queue(
        &self,
        who: &Principal,
        queue: &str,
        change: Reconfiguration,
    ) -> Result<BTreeMap<String, String>, Error> {
        self.check_queue(who, Operation::AlterConfigs, queue)?;
        if let Some(topic) = change.dead_letter_topic(queue) {
            Topic::check_name(&topic).map_err(|why| {
                Denial::InvalidSetting(format!("for dead letters, {}", Error::from(why)))
            })?;
            self.authorize(who, Operation::Write, Resource::Topic(&topic))?;
        }
        (self.at_queue(queue, QueueCall::Configure(Steward::of(who), change))).await
    }
}
