//! Whose rights a queue's dead letters are read and written with.

use std::net::IpAddr;
use std::sync::Arc;

use minicbor::{Decode, Encode};

use crate::auth::{Login, Principal, Proof};

/// A user's name and id, and where they asked from. Without authentication, nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Steward(#[n(0)] pub Option<(String, u64, IpAddr)>);

impl Steward {
    pub fn of(who: &Principal) -> Self {
        Self((who.login()).map(|login| (login.name.clone(), login.user_id, login.host)))
    }

    /// It has the rules that the user has now, whatever has become of their password or token, and
    /// none once the user is deleted.
    pub fn principal(&self) -> Principal {
        (self.0.clone()).map_or(Principal::Anonymous, |(name, user_id, host)| {
            Principal::User(Arc::new(Login {
                name,
                user_id,
                host,
                proof: Proof::Certificate,
            }))
        })
    }
}
