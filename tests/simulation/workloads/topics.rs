//! Creates one topic that stays, and others that come and go.

use plait::cluster::{Controller, Denial, Granted, NewTopic, Request};
use plait::ids::TopicId;
use rand::Rng;

use super::{Me, Workload, reply_of};
use crate::agenda::{MS, SECOND, Time};
use crate::cluster::{Cluster, Outcome};
use crate::counts::Count;

const RETRY: Time = 50 * MS;

#[derive(Default)]
pub struct Topics {
    /// How many requests have been granted, which is also the tag of the one in hand.
    done: u64,
    in_hand: Option<Request>,
    rests_until: Time,
}

impl Topics {
    /// Request zero creates the topic that stays. Then each odd one creates what the next deletes.
    fn next_request(&self, cluster: &mut Cluster) -> Request {
        let number = self.done.div_ceil(2);
        let id = TopicId(u128::from(number).to_be_bytes());
        if self.done > 0 && self.done.is_multiple_of(2) {
            return Request::DeleteTopic(id);
        }
        let (fewest, most) = (cluster.plan.fewest_replicas, cluster.plan.nodes);
        let replicas = cluster.rng.random_range(fewest..=most + 3).min(most);
        let topic = NewTopic {
            name: format!("t{}", number.min(1)),
            partitions: Some(1 + i32::from(cluster.rng.random_ratio(1, 4))),
            replicas: Some(replicas as i32),
            ..Default::default()
        };
        Request::CreateTopic(id, topic)
    }
}

impl Workload for Topics {
    fn act(&mut self, cluster: &mut Cluster, me: Me, winding_down: bool) -> Option<Time> {
        if self.in_hand.is_none() {
            if winding_down {
                return None;
            }
            if cluster.now() < self.rests_until {
                return Some(RETRY);
            }
            self.in_hand = Some(self.next_request(cluster));
        }
        cluster.ask_controller(self.in_hand.clone()?, me.ticket(self.done));
        Some(RETRY)
    }

    fn answered(&mut self, cluster: &mut Cluster, tag: u64, outcome: Outcome) {
        let Some(request) = self.in_hand.as_ref().filter(|_| tag == self.done) else {
            return;
        };
        match (request, reply_of::<Controller>(outcome)) {
            (Request::CreateTopic(id, _), Ok(Ok(Granted::Topic(_)))) => {
                assert!(
                    cluster.state.topic(*id).is_some(),
                    "topics: {id} is missing"
                );
                cluster.counts.note(Count::TopicsCreated);
            }
            (Request::DeleteTopic(_), Ok(Ok(Granted::Done))) => {}
            // Some nodes have yet to join.
            (_, Err(_) | Ok(Err(Denial::Replicas(_)))) => return,
            // A late copy of an earlier request has taken the name again.
            (_, Ok(Err(Denial::Exists(_)))) => {}
            (request, reply) => panic!("topics: {request:?} got {reply:?}"),
        }
        (self.done, self.in_hand) = (self.done + 1, None);
        self.rests_until = cluster.now() + cluster.up_to(2 * SECOND);
    }
}
