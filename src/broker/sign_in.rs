//! Turns a password, a token or a certificate into a principal, and says when one is revoked.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::{Broker, Error};
use crate::auth::{Access, Challenge, Change, Credential, Denial, Mechanism, Opening};
use crate::auth::{Principal, Proof, Secret, TokenId, User};
use crate::cluster::Request;
use crate::ids::Timestamp;
use crate::tls::Holder;

/// Slows down guessing.
const FAILURE_DELAY: Duration = Duration::from_millis(100);
const LONGEST_QUEUE: Duration = Duration::from_secs(5);
const RECHECK: Duration = Duration::from_millis(50);
const WRONG_PASSWORD: &str = "the user's name or password is wrong";

/// A keyed hash of a password, and the credential that it fitted.
type Fit = (Vec<u8>, Arc<Credential>);

pub(super) struct Reception {
    /// One, so that hashing never takes more than a core from the records.
    turns: Arc<Semaphore>,
    /// The latest of each user.
    fitted: Mutex<HashMap<String, Fit>>,
    key: [u8; 32],
    /// A real salt is the same on each node and after a restart, so a decoy's must be too.
    decoy_key: Vec<u8>,
    users_changed: Notify,
    /// Apart from the other, so that a sign-in does not wake every connection.
    users_or_tokens_changed: Notify,
}

impl Reception {
    pub fn new(decoy_key: Vec<u8>) -> Self {
        Self {
            turns: Arc::new(Semaphore::new(1)),
            fitted: Mutex::default(),
            key: rand::random(),
            decoy_key,
            users_changed: Notify::new(),
            users_or_tokens_changed: Notify::new(),
        }
    }
}

/// A SCRAM exchange that waits for the client's proof.
pub struct Scram {
    pub challenge: Challenge,
    name: String,
    claim: Claim,
}

/// Who a caller says that they are, and what their password must fit.
struct Claim {
    user: Option<Arc<User>>,
    mechanism: Mechanism,
    credential: Arc<Credential>,
}

impl Claim {
    /// `None` if the credential is a decoy.
    fn stored(&self) -> Option<&Arc<Credential>> {
        self.user.as_ref()?.credentials.get(&self.mechanism)
    }
}

impl Broker {
    /// Hashes a password once, off the arbiters. After that it costs one HMAC.
    pub async fn sign_in(
        &self,
        name: &str,
        password: Secret,
        host: IpAddr,
    ) -> Result<Principal, Error> {
        let look_up = || self.claim(name, &Mechanism::BOTH);
        let claim = look_up();
        let mark = Mechanism::Sha256.sign(&self.reception.key, password.expose().as_bytes());
        let has_fitted = || {
            let fitted = self.reception.fitted.lock();
            (fitted.get(name)).is_some_and(|(known, credential)| {
                *credential == claim.credential && bool::from(known.ct_eq(&mark))
            })
        };
        let mut fits = has_fitted();
        if !fits {
            let busy =
                |_| Error::Unavailable("too many passwords are waiting to be checked".into());
            let turn = timeout(LONGEST_QUEUE, self.hashing_turn())
                .await
                .map_err(busy)?;
            let (mechanism, credential) = (claim.mechanism, claim.credential.clone());
            // The same password may have been just ahead in the queue.
            fits =
                has_fitted() || hash(turn, move || credential.fits(mechanism, &password)).await?;
            if fits {
                let proven = (mark, claim.credential.clone());
                self.reception.fitted.lock().insert(name.to_owned(), proven);
            }
        }
        self.judge(claim, look_up, fits, host, "password").await
    }

    pub fn begin_scram(&self, mechanism: Mechanism, opening: &Opening<'_>) -> Scram {
        let claim = self.claim(&opening.name, &[mechanism]);
        let challenge = opening.challenge(mechanism, &claim.credential, Secret::random().expose());
        Scram {
            challenge,
            name: opening.name.to_string(),
            claim,
        }
    }

    /// Also returns the message that proves this node to the client.
    pub async fn finish_scram(
        &self,
        scram: Scram,
        answer: &[u8],
        host: IpAddr,
    ) -> Result<(Principal, String), Error> {
        let last = scram.challenge.judge(&scram.claim.credential, answer);
        let mechanism = scram.claim.mechanism;
        let look_up = || self.claim(&scram.name, &[mechanism]);
        let who = self
            .judge(scram.claim, look_up, last.is_some(), host, "scram")
            .await?;
        Ok((who, last.unwrap_or_default()))
    }

    pub async fn sign_in_by_token(
        &self,
        secret: &Secret,
        host: IpAddr,
    ) -> Result<Principal, Error> {
        let find = || {
            self.with_access(|access| {
                let token = access.tokens.get(&TokenId::of(secret)?)?;
                let user = access.users.get(token.user.as_str())?;
                Some((token.clone(), user.clone()))
            })
        };
        let found = find();
        if let Some((token, user)) = &found
            && token.is(secret)
            && token.expires_at > Timestamp::now()
        {
            return Ok(user.login(host, Proof::Token(token.id)));
        }
        let why = "the token is wrong, has expired, or was revoked";
        let user = found.as_ref().map(|it| &*it.1);
        let has_changed = || find() != found;
        Err(self.turn_away(user, host, "token", why, has_changed).await)
    }

    /// `None` if the certificate names no user.
    pub fn sign_in_by_certificate(&self, holder: &Holder, host: IpAddr) -> Option<Principal> {
        match holder {
            Holder::Node => Some(Principal::Node),
            Holder::User(name) => Some(self.user(name).ok()?.login(host, Proof::Certificate)),
        }
    }

    /// The same, for a caller who has no other way to sign in.
    pub async fn sign_in_by_certificate_alone(
        &self,
        holder: &Holder,
        host: IpAddr,
    ) -> Result<Principal, Error> {
        let find = || self.sign_in_by_certificate(holder, host);
        if let Some(who) = find() {
            return Ok(who);
        }
        let (why, has_changed) = ("the certificate names no user", || find().is_some());
        Err((self.turn_away(None, host, "certificate", why, has_changed)).await)
    }

    /// The error for a caller who asks for something without having signed in.
    pub fn turn_away_stranger(&self, host: IpAddr) -> Error {
        self.auditor.failed(None, host, "nothing");
        Denial::SignIn("this node serves only those who have signed in".into()).into()
    }

    /// Resolves once the user, or what they signed in with, is gone.
    pub async fn revoked(&self, who: &Principal) {
        let Some(login) = who.login() else {
            return std::future::pending().await;
        };
        loop {
            let (changed, token) = match login.proof {
                Proof::Token(id) => (self.reception.users_or_tokens_changed.notified(), Some(id)),
                _ => (self.reception.users_changed.notified(), None),
            };
            let standing = self.with_access(|access| {
                access.user_of(login, Timestamp::now)?;
                Some(token.and_then(|id| Some(access.tokens.get(&id)?.expires_at)))
            });
            match standing {
                None => return,
                Some(None) => changed.await,
                Some(Some(expires_at)) => {
                    let left_ms = (expires_at.0 - Timestamp::now().0).max(1) as u64;
                    let _ = timeout(Duration::from_millis(left_ms), changed).await;
                }
            }
        }
    }

    /// Runs for as long as the node does, and wakes those who wait in [`Self::revoked`].
    pub async fn watch_for_revocations(self) {
        let (changed, mut seen) = (Arc::new(Notify::new()), Access::default());
        loop {
            let now = self.hosted.controller.watch(&changed).view.access.clone();
            let has_same_users = Arc::ptr_eq(&seen.users, &now.users);
            if !has_same_users {
                let mut fitted = self.reception.fitted.lock();
                fitted.retain(|name, _| now.users.contains_key(name.as_str()));
                self.reception.users_changed.notify_waiters();
            }
            if !has_same_users || !Arc::ptr_eq(&seen.tokens, &now.tokens) {
                self.reception.users_or_tokens_changed.notify_waiters();
            }
            seen = now;
            changed.notified().await;
        }
    }

    /// Makes this user the admin, if the cluster has none.
    pub async fn appoint_first_admin(self, admin: Option<User>) {
        while self.requires_auth() && !self.with_access(Access::has_admin) {
            match &admin {
                _ if !self.is_ready() => {}
                Some(admin) => {
                    let request = Request::Access(Change::FirstAdmin(admin.clone()));
                    if self.ask_controller(request).await.is_ok() {
                        let name = &admin.name;
                        return self.audit(
                            &Principal::Node,
                            format_args!("offer {name:?} as the first admin"),
                        );
                    }
                }
                None => return tracing::warn!("{NO_ADMIN}"),
            }
            sleep(RECHECK).await;
        }
    }

    /// Runs work that hashes a password.
    pub(super) async fn hash<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> Result<R, Error> {
        hash(self.hashing_turn().await, work).await
    }

    async fn hashing_turn(&self) -> Option<OwnedSemaphorePermit> {
        self.reception.turns.clone().acquire_owned().await.ok()
    }

    fn claim(&self, name: &str, mechanisms: &[Mechanism]) -> Claim {
        let user = self.user(name).ok();
        let own = |&it: &Mechanism| Some((it, user.as_ref()?.credentials.get(&it)?.clone()));
        let (mechanism, credential) = mechanisms.iter().find_map(own).unwrap_or_else(|| {
            let decoy = Credential::decoy(mechanisms[0], &self.reception.decoy_key, name);
            (mechanisms[0], decoy.into())
        });
        Claim {
            user,
            mechanism,
            credential,
        }
    }

    async fn judge(
        &self,
        claim: Claim,
        look_up_again: impl FnOnce() -> Claim,
        fits: bool,
        host: IpAddr,
        means: &'static str,
    ) -> Result<Principal, Error> {
        match &claim.user {
            Some(user) if fits => {
                Ok(user.login(host, Proof::Password(claim.mechanism, claim.credential)))
            }
            user => {
                let has_changed = || look_up_again().stored() != claim.stored();
                let user = user.as_deref();
                Err((self.turn_away(user, host, means, WRONG_PASSWORD, has_changed)).await)
            }
        }
    }

    /// Clients give up for good when they are refused, so a node that may be behind does not.
    /// It may also have caught up since it looked the caller up, so `has_changed` looks again, last.
    async fn turn_away(
        &self,
        user: Option<&User>,
        host: IpAddr,
        means: &'static str,
        why: &str,
        has_changed: impl FnOnce() -> bool,
    ) -> Error {
        self.auditor.failed(user, host, means);
        let error = if !self.is_ready() {
            Error::Unavailable(format!(
                "{why}, as far as this node knows without a controller"
            ))
        } else if !self.with_access(Access::has_admin) {
            Error::Unavailable(NO_ADMIN.into())
        } else if has_changed() {
            Error::Unavailable("the user changed while signing in".into())
        } else {
            Denial::SignIn(why.into()).into()
        };
        sleep(FAILURE_DELAY).await;
        error
    }
}

const NO_ADMIN: &str = "the cluster has no admin yet; a node makes one when it starts with \
                        admin_password_file or PLAIT_ADMIN_PASSWORD";

async fn hash<R: Send + 'static>(
    turn: Option<OwnedSemaphorePermit>,
    work: impl FnOnce() -> R + Send + 'static,
) -> Result<R, Error> {
    let done = tokio::task::spawn_blocking(move || (work(), turn)).await;
    let stopping = |_| Error::Unavailable("the node is stopping".into());
    Ok(done.map_err(stopping)?.0)
}
