//! Consumer groups. Kafka's `members` find their coordinator themselves. HTTP's `polling` for
//! `leases` and an operator's `admin` are taken by any node, and passed on as `calls`.

mod admin;
mod calls;
mod catalog;
mod leases;
mod members;
mod patterns;
mod polling;
mod room;
mod seats;

use std::sync::Arc;

pub use self::admin::{GroupView, OffsetMove, Progress};
pub(super) use self::calls::GroupCall;
pub(super) use self::patterns::Matcher;
pub use self::polling::{Outside, Polled, Polling, Round};
pub(super) use self::seats::Seats;
use super::{Broker, Error};
use crate::groups::{Action, Applied, Catalog, Coordinator, Request, State};
use crate::ids::{GroupId, Service, Timestamp};

fn shard_for(group: &str) -> GroupId {
    Service::Groups.shard_for(group)
}

impl Broker {
    /// Has this node's replica decide an action.
    pub(super) async fn act<A: Action>(&self, group: &str, action: A) -> Result<A::Reply, Error> {
        self.act_with(group, action, Arc::new(self.catalog())).await
    }

    async fn act_with<A: Action>(
        &self,
        group: &str,
        action: A,
        catalog: Arc<dyn Catalog>,
    ) -> Result<A::Reply, Error> {
        let request = Request::new(group, action, catalog, Timestamp::now());
        let reply = self
            .decide::<Coordinator>(shard_for(group), request)
            .await?;
        Ok(reply.to::<A>()?)
    }

    pub(super) fn applied(&self, shard: GroupId) -> Result<Arc<Applied>, Error> {
        self.believed::<Coordinator>(shard)
    }

    async fn read_groups<R>(
        &self,
        shard: GroupId,
        read: impl FnOnce(&State) -> R,
    ) -> Result<R, Error> {
        Ok(read(&self.current::<Coordinator>(shard).await?.read()))
    }
}
