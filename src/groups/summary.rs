//! A group as operators see it, in one shape for every protocol.

use minicbor::{Decode, Encode};

use super::{Catalog, Client, Group, Phase, Protocol, Slot, embedded};
use crate::ids::{Offset, Timestamp};

#[derive(Clone, Debug, Encode, Decode)]
pub struct Summary {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub protocol: Protocol,
    #[n(2)]
    pub phase: Phase,
    #[n(3)]
    pub epoch: i32,
    #[n(4)]
    pub members: Vec<MemberSummary>,
    /// Each with the time of its commit.
    #[n(5)]
    pub offsets: Vec<(Slot, Offset, Timestamp)>,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct MemberSummary {
    #[n(0)]
    pub id: String,
    #[n(1)]
    pub instance: Option<String>,
    #[n(2)]
    pub client: Client,
    #[n(3)]
    pub slots: Vec<Slot>,
}

impl Group {
    pub fn summary(&self, name: &str, catalog: &dyn Catalog) -> Summary {
        let consumes = self.head.protocol_type == embedded::CONSUMER;
        let members = self.members.iter().map(|(id, member)| MemberSummary {
            id: id.clone(),
            instance: member.instance.clone(),
            client: member.client.clone(),
            slots: match member.classic().filter(|_| consumes) {
                Some(own) => embedded::assigned(&own.assignment, catalog).unwrap_or_default(),
                None => member.held(),
            },
        });
        let offsets = self.offsets.iter();
        Summary {
            name: name.to_owned(),
            protocol: self.head.protocol,
            phase: self.phase(),
            epoch: self.head.epoch,
            members: members.collect(),
            offsets: offsets
                .filter_map(|(&slot, known)| Some((slot, known.place()?, known.at)))
                .collect(),
        }
    }
}
