//! A member of a group, under each of the three protocols.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use minicbor::{Decode, Encode};

use super::limits::{NAME_BYTES, check_size};
use super::{Assignor, Denial, Slot};

/// About what a member, and each partition or name in its sets, takes in memory.
const MEMBER_BYTES: usize = 512;
const ITEM_BYTES: usize = 48;

/// Who a request says that it is from.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Who {
    #[n(0)]
    pub member: String,
    #[n(1)]
    pub instance: Option<String>,
    /// The generation, or the member's epoch. Negative from a caller that is not a member.
    #[n(2)]
    pub epoch: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Client {
    #[n(0)]
    pub id: String,
    #[n(1)]
    pub host: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Member {
    /// A static member's lasting name.
    #[n(0)]
    pub instance: Option<String>,
    #[n(1)]
    pub client: Client,
    #[n(2)]
    pub session_timeout: Duration,
    #[n(3)]
    pub rebalance_timeout: Duration,
    #[n(4)]
    pub(super) role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) enum Role {
    #[n(0)]
    Classic(#[n(0)] Classic),
    #[n(1)]
    Consumer(#[n(0)] Box<Consumer>),
    /// The partitions that it has leased.
    #[n(2)]
    Http(#[n(0)] BTreeSet<Slot>),
}

/// A way of assigning that a classic member supports, and what it tells the leader for it.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Strategy {
    #[n(0)]
    pub name: String,
    #[cbor(n(1), with = "minicbor::bytes")]
    pub metadata: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Classic {
    /// The last generation that it has asked to be part of.
    #[n(0)]
    pub joined: i32,
    /// In order of preference.
    #[n(1)]
    pub strategies: Vec<Strategy>,
    #[cbor(n(2), with = "minicbor::bytes")]
    pub assignment: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Consumer {
    #[n(0)]
    pub epoch: i32,
    #[n(1)]
    pub previous_epoch: i32,
    #[n(2)]
    pub rack: Option<String>,
    #[n(3)]
    pub topics: BTreeSet<String>,
    #[n(4)]
    pub pattern: Option<String>,
    #[n(5)]
    pub assignor: Option<Assignor>,
    /// What it should come to hold.
    #[n(6)]
    pub target: BTreeSet<Slot>,
    /// What no other member may be given, each with the epoch in which this one got it.
    #[n(7)]
    pub held: BTreeMap<Slot, i32>,
    /// The part of `held` that it has been told to give up.
    #[n(8)]
    pub revoking: BTreeSet<Slot>,
}

impl Who {
    pub(super) fn check(&self, client: &Client) -> Result<(), Denial> {
        // A member id that a coordinator makes is the client's id and a little more.
        check_size("the member id", self.member.len(), 2 * NAME_BYTES)?;
        let instance_bytes = self.instance.as_ref().map_or(0, String::len);
        check_size("the instance id", instance_bytes, NAME_BYTES)?;
        check_size("the client id", client.id.len(), NAME_BYTES)
    }
}

impl Classic {
    pub fn metadata(&self, strategy: &str) -> Option<&[u8]> {
        let found = self.strategies.iter().find(|own| own.name == strategy);
        found.map(|own| &own.metadata[..])
    }
}

impl Consumer {
    /// What it has been told to consume.
    pub fn assigned(&self) -> impl Iterator<Item = Slot> {
        let held = self.held.keys().copied();
        held.filter(|slot| !self.revoking.contains(slot))
    }

    pub(super) fn subscription_bytes(&self) -> usize {
        let texts = self.topics.iter().chain(&self.pattern).chain(&self.rack);
        texts.map(|text| ITEM_BYTES + text.len()).sum()
    }
}

impl Member {
    pub fn classic(&self) -> Option<&Classic> {
        match &self.role {
            Role::Classic(classic) => Some(classic),
            _ => None,
        }
    }

    pub fn consumer(&self) -> Option<&Consumer> {
        match &self.role {
            Role::Consumer(consumer) => Some(consumer),
            _ => None,
        }
    }

    pub(super) fn with_role(&self, role: Role) -> Self {
        Self {
            instance: self.instance.clone(),
            client: self.client.clone(),
            role,
            ..*self
        }
    }

    /// The partitions that the coordinator keeps from others. Classic members settle that among
    /// themselves.
    pub(super) fn held(&self) -> Vec<Slot> {
        match &self.role {
            Role::Classic(_) => Vec::new(),
            Role::Consumer(consumer) => consumer.held.keys().copied().collect(),
            Role::Http(leased) => leased.iter().copied().collect(),
        }
    }

    pub(super) fn weight_bytes(&self) -> usize {
        let own = match &self.role {
            Role::Classic(classic) => {
                strategy_bytes(&classic.strategies) + classic.assignment.len()
            }
            Role::Consumer(consumer) => {
                let slots = consumer.target.len() + consumer.held.len();
                consumer.subscription_bytes() + slots * ITEM_BYTES
            }
            Role::Http(leased) => leased.len() * ITEM_BYTES,
        };
        let instance_bytes = self.instance.as_ref().map_or(0, String::len);
        MEMBER_BYTES + instance_bytes + self.client.id.len() + own
    }
}

pub(super) fn strategy_bytes(strategies: &[Strategy]) -> usize {
    let each = strategies.iter();
    each.map(|own| own.name.len() + own.metadata.len()).sum()
}
