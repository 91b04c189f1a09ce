//! Whether a caller may do something. Every operation asks here, so no front end can skip it.

use std::sync::Arc;

use super::{Broker, Error, Topic, TopicRef};
use crate::auth::{Access, Operation, Principal, Resource, ResourceType};
use crate::ids::TopicId;

impl Broker {
    pub fn requires_auth(&self) -> bool {
        self.settings.security.requires_auth
    }

    /// As far as this node has heard from the controller, which waits meanwhile.
    pub(super) fn with_access<R>(&self, look: impl FnOnce(&Access) -> R) -> R {
        (self.hosted.controller).peek(|status| look(&status.view.access))
    }

    /// For filtering a listing, where leaving something out is no refusal.
    pub fn may(&self, who: &Principal, operation: Operation, resource: Resource<'_>) -> bool {
        match who {
            Principal::Node => true,
            Principal::Anonymous => !self.requires_auth(),
            Principal::User(login) => self.with_access(|it| it.allows(login, operation, resource)),
        }
    }

    /// Ask before looking for the resource, so that a refusal does not tell whether it exists.
    /// Refusals, and each use of an operation that administers, go to the audit log.
    pub fn authorize(
        &self,
        who: &Principal,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Error> {
        use Operation::{Alter, AlterConfigs, Create, Delete};
        if !self.may(who, operation, resource) {
            return Err(self.forbid(who, operation, resource));
        }
        if matches!(operation, Create | Delete | Alter | AlterConfigs) {
            self.auditor.allowed(who, operation, resource);
        }
        Ok(())
    }

    pub(super) fn forbid(
        &self,
        who: &Principal,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Error {
        let action = format!("{operation} {resource}");
        self.auditor.refused(who, &action);
        Error::Forbidden(
            resource.kind(),
            format!("user {:?} may not {action}", who.name()),
        )
    }

    /// Finds a topic for a caller who may do this to it.
    pub fn topic_to(
        &self,
        who: &Principal,
        operation: Operation,
        topic: TopicRef<'_>,
    ) -> Result<Arc<Topic>, Error> {
        match topic {
            TopicRef::Name(name) => {
                self.authorize(who, operation, Resource::Topic(name))?;
                self.find_topic(topic)
            }
            TopicRef::Id(id) => {
                let found = self.find_topic(topic)?;
                let resource = Resource::Topic(&found.name);
                if !self.may(who, operation, resource) {
                    // The caller may not know its name.
                    return Err(self.forbid(who, operation, Resource::Topic(&id.to_string())));
                }
                self.authorize(who, operation, resource)
                    .map(|()| found.clone())
            }
        }
    }

    pub fn visible_topic(&self, who: &Principal, id: TopicId) -> Option<Arc<Topic>> {
        let found = self.find_topic(TopicRef::Id(id)).ok();
        found.filter(|topic| self.may(who, Operation::Describe, Resource::Topic(&topic.name)))
    }

    /// Using a group for some topics takes this operation on the group, and Read on each of them.
    pub(super) fn authorize_in_group(
        &self,
        who: &Principal,
        operation: Operation,
        group: &str,
        topics: impl IntoIterator<Item = TopicId>,
    ) -> Result<(), Error> {
        self.authorize(who, operation, Resource::Group(group))?;
        if who.login().is_none() {
            return Ok(());
        }
        let mut last = None;
        for id in topics
            .into_iter()
            .filter(|&id| last.replace(id) != Some(id))
        {
            match self.topic_to(who, Operation::Read, TopicRef::Id(id)) {
                // The coordinator deals with a topic that has gone.
                Ok(_) | Err(Error::UnknownTopicId) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(())
    }

    /// As in Kafka, whoever may write to some topic may have a producer id.
    pub(super) fn authorize_idempotence(&self, who: &Principal) -> Result<(), Error> {
        let writes = |login| {
            self.with_access(|it| it.allows_on_some(login, Operation::Write, ResourceType::Topic))
        };
        match who.login().is_some_and(writes) {
            true => Ok(()),
            false => self.authorize(who, Operation::IdempotentWrite, Resource::Cluster),
        }
    }

    pub(super) fn may_list_group(&self, who: &Principal, name: &str) -> bool {
        let may = |resource| self.may(who, Operation::Describe, resource);
        may(Resource::Cluster) || may(Resource::Group(name))
    }

    /// Those of the operations on its type of resource that the caller may do to this one.
    pub fn operations(&self, who: &Principal, resource: Resource<'_>) -> Vec<Operation> {
        let all = resource.kind().operations().iter().copied();
        Vec::from_iter(all.filter(|&operation| self.may(who, operation, resource)))
    }
}
