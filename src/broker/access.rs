//! Whether a caller may do something. Every operation asks here, so no front end can skip it.

use super::{Broker, Error};
use crate::auth::{Operation, Principal, Resource};

impl Broker {
    /// For filtering a listing, where leaving something out is no refusal.
    pub fn may(&self, who: &Principal, _operation: Operation, _resource: Resource<'_>) -> bool {
        // A node without authentication lets anyone do anything.
        matches!(who, Principal::Anonymous | Principal::Node)
    }

    /// Ask before looking for the resource, so that a refusal does not tell whether it exists.
    pub fn authorize(
        &self,
        who: &Principal,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Error> {
        if self.may(who, operation, resource) {
            return Ok(());
        }
        let why = format!("user {:?} may not {operation} {resource}", who.name());
        Err(Error::Forbidden(resource.kind(), why))
    }
}
