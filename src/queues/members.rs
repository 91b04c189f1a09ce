//! Kafka's members of a queue (KIP-932). Each is given every partition of its topics, since
//! workers share records and not partitions.

use std::time::Duration;

use minicbor::{Decode, Encode};

use super::record::Record;
use super::{Denial, Edit, Queue, Steward, limits};
use crate::ids::TopicId;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// Of an id, a rack or a topic's name.
const TEXT_BYTES: usize = 1 << 10;

/// A topic, and how many partitions it has.
pub type Share = (TopicId, i32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Member {
    #[n(0)]
    pub epoch: i32,
    #[n(1)]
    previous_epoch: i32,
    #[n(2)]
    pub rack: Option<String>,
    #[n(3)]
    pub client_id: String,
    #[n(4)]
    pub host: String,
    /// In order.
    #[n(5)]
    pub topics: Vec<String>,
    #[n(6)]
    pub assignment: Vec<Share>,
}

/// A member's heartbeat. What is `None` has not changed.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Beat {
    #[n(0)]
    pub member: String,
    #[n(1)]
    pub epoch: i32,
    #[n(2)]
    pub rack: Option<String>,
    #[n(3)]
    pub client_id: String,
    #[n(4)]
    pub host: String,
    #[n(5)]
    pub topics: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Pulse {
    #[n(0)]
    pub epoch: i32,
    #[n(1)]
    pub interval: Duration,
    /// Unless the member knows it.
    #[n(2)]
    pub assignment: Option<Vec<Share>>,
}

impl Member {
    pub(super) fn weight_bytes(&self) -> usize {
        let texts = self.topics.iter().chain(&self.rack);
        let texts = texts.chain([&self.client_id, &self.host]);
        256 + texts.map(|text| text.len() + 48).sum::<usize>()
    }
}

impl Beat {
    pub fn check(&self) -> Result<(), Denial> {
        let topics = self.topics.as_deref().unwrap_or_default();
        let mut texts = (topics.iter().chain(&self.rack)).chain([&self.member, &self.client_id]);
        let why = if self.member.trim().is_empty() {
            "a member needs an id".into()
        } else if self.rack.as_ref().is_some_and(|it| it.trim().is_empty()) {
            "a rack's name cannot be empty".into()
        } else if self.epoch < LEAVING {
            format!("{} is not an epoch", self.epoch)
        } else if self.epoch == JOINING && topics.is_empty() {
            "a member names its topics as it joins".into()
        } else if topics.len() > limits::SUBSCRIBED_TOPICS {
            format!("a member has at most {} topics", limits::SUBSCRIBED_TOPICS)
        } else if texts.any(|text| text.len() > TEXT_BYTES) {
            format!("an id or a name has at most {TEXT_BYTES} bytes")
        } else {
            return Ok(());
        };
        Err(Denial::Invalid(why))
    }
}

impl Queue {
    /// The member as a heartbeat leaves it, and the answer. Its epoch is then the queue's.
    fn after(
        &self,
        beat: &Beat,
        look_up: impl Fn(&str) -> Option<Share>,
    ) -> Result<(Member, Pulse), Denial> {
        let known = self.members.get(&beat.member);
        if beat.epoch != JOINING {
            self.check_in_use()?;
            let known = known.ok_or(Denial::UnknownMember)?;
            if ![known.epoch, known.previous_epoch, LEAVING].contains(&beat.epoch) {
                return Err(Denial::FencedEpoch);
            }
        }
        let old = known.cloned().unwrap_or_default();
        let mut member = Member {
            rack: beat.rack.clone().or_else(|| old.rack.clone()),
            client_id: beat.client_id.clone(),
            host: beat.host.clone(),
            topics: beat.topics.as_ref().unwrap_or(&old.topics).clone(),
            assignment: Vec::new(),
            ..old
        };
        member.topics.sort();
        member.topics.dedup();
        member.assignment = member.topics.iter().filter_map(|it| look_up(it)).collect();
        let is_reassigned = member.assignment != old.assignment;
        let epoch = self.epoch() + i32::from(is_reassigned || member.topics != old.topics);
        if epoch != old.epoch {
            (member.previous_epoch, member.epoch) = (old.epoch, epoch);
        }
        let is_news = is_reassigned || beat.topics.is_some() || beat.epoch != old.epoch;
        let pulse = Pulse {
            epoch,
            interval: self.settings.heartbeat,
            assignment: is_news.then(|| member.assignment.clone()),
        };
        Ok((member, pulse))
    }

    /// The answer to a heartbeat that changes nothing.
    pub fn echo(&self, beat: &Beat, look_up: impl Fn(&str) -> Option<Share>) -> Option<Pulse> {
        let (member, pulse) = self.after(beat, look_up).ok()?;
        (beat.epoch > JOINING && self.members.get(&beat.member) == Some(&member)).then_some(pulse)
    }
}

impl Edit<'_> {
    pub fn heartbeat(
        &mut self,
        who: &Steward,
        beat: Beat,
        look_up: impl Fn(&str) -> Option<Share>,
    ) -> Result<Pulse, Denial> {
        let (member, pulse) = self.after(&beat, look_up)?;
        if beat.epoch == LEAVING {
            self.remove_member(&beat.member);
            return Ok(Pulse {
                epoch: LEAVING,
                interval: Duration::ZERO,
                assignment: None,
            });
        }
        let known = self.members.get(&beat.member);
        if known.is_none() && self.members.len() >= limits::MEMBERS {
            return Err(Denial::QueueFull);
        }
        if known.map_or(0, Member::weight_bytes) < member.weight_bytes() {
            self.check_room()?;
        }
        if known != Some(&member) {
            self.change_head(who, |head| head.epoch = member.epoch);
            self.emit(Record::Member(beat.member, Some(member)));
        }
        Ok(pulse)
    }

    /// Its leases run on, since its last acknowledgements may still be on their way.
    pub fn remove_member(&mut self, id: &str) {
        if let Some(mut head) = self.head.clone().filter(|_| self.members.contains_key(id)) {
            head.epoch += 1;
            self.emit(Record::Member(id.to_owned(), None));
            self.emit(Record::Head(Some(head)));
        }
    }
}
