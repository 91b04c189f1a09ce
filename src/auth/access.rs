//! The users, tokens, rules and quotas of a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use minicbor::{Decode, Encode};

use super::rule::Rules;
use super::{Entity, Login, Operation, Proof, Rates, Resource, ResourceType, Rule};
use super::{Token, TokenId, User};
use crate::ids::Timestamp;

/// A part that is stored, and copied, as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shelf {
    Users = 0,
    Tokens = 1,
    Rules = 2,
    Quotas = 3,
}

impl Shelf {
    pub const ALL: [Self; 4] = [Self::Users, Self::Tokens, Self::Rules, Self::Quotas];
}

/// Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub users: Arc<BTreeMap<Arc<str>, Arc<User>>>,
    pub tokens: Arc<BTreeMap<TokenId, Arc<Token>>>,
    pub(super) rules: Arc<Rules>,
    pub quotas: Arc<BTreeMap<Entity, Rates>>,
}

impl Access {
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter()
    }

    pub fn has_admin(&self) -> bool {
        self.users.values().any(|user| user.is_admin)
    }

    /// The user, unless they or what they signed in with has been revoked.
    pub fn user_of(&self, login: &Login, now: impl FnOnce() -> Timestamp) -> Option<&User> {
        let user = self.users.get(login.name.as_str())?;
        let stands = match &login.proof {
            Proof::Password(mechanism, used) => user.credentials.get(mechanism) == Some(used),
            Proof::Token(id) => self.tokens.get(id).is_some_and(|it| it.expires_at > now()),
            Proof::Certificate => true,
        };
        (stands && user.id == login.user_id).then_some(&**user)
    }

    pub fn allows(&self, login: &Login, operation: Operation, resource: Resource<'_>) -> bool {
        let user = self.user_of(login, Timestamp::now);
        user.is_some_and(|user| user.is_admin || self.rules.allow(login, operation, resource))
    }

    pub fn allows_on_some(&self, login: &Login, operation: Operation, kind: ResourceType) -> bool {
        let user = self.user_of(login, Timestamp::now);
        user.is_some_and(|user| user.is_admin || self.rules.allow_on_some(login, operation, kind))
    }

    /// A CBOR array, or `None` for a shelf that is empty.
    pub fn stored(&self, shelf: Shelf) -> Option<Vec<u8>> {
        fn array<T: Encode<()>>(items: impl Iterator<Item = T>) -> Option<Vec<u8>> {
            let items = Some(Vec::from_iter(items)).filter(|items| !items.is_empty())?;
            Some(minicbor::to_vec(items).expect("a vector takes any write"))
        }
        match shelf {
            Shelf::Users => array(self.users.values().map(Arc::as_ref)),
            Shelf::Tokens => array(self.tokens.values().map(Arc::as_ref)),
            Shelf::Rules => array(self.rules()),
            Shelf::Quotas => array(self.quotas.iter()),
        }
    }

    /// `key` is the number of the shelf.
    pub fn restore(&mut self, key: &[u8], stored: &[u8]) -> Result<(), minicbor::decode::Error> {
        fn items<'a, T: Decode<'a, ()>>(
            stored: &'a [u8],
        ) -> Result<Vec<T>, minicbor::decode::Error> {
            minicbor::decode(stored)
        }
        match Shelf::ALL.into_iter().find(|shelf| key == [*shelf as u8]) {
            Some(Shelf::Users) => items(stored)?.into_iter().for_each(|it| self.put_user(it)),
            Some(Shelf::Tokens) => items(stored)?.into_iter().for_each(|it| self.put_token(it)),
            Some(Shelf::Rules) => {
                let rules = Arc::make_mut(&mut self.rules);
                items(stored)?.into_iter().for_each(|it| rules.insert(it));
            }
            Some(Shelf::Quotas) => {
                self.quotas = Arc::new(items::<(Entity, Rates)>(stored)?.into_iter().collect());
            }
            None => return Err(minicbor::decode::Error::message("an unknown shelf")),
        }
        Ok(())
    }

    pub(super) fn put_user(&mut self, user: User) {
        Arc::make_mut(&mut self.users).insert(user.name.as_str().into(), user.into());
    }

    pub(super) fn put_token(&mut self, token: Token) {
        Arc::make_mut(&mut self.tokens).insert(token.id, token.into());
    }
}
