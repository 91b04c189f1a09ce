//! The documents about users, tokens, rules and quotas, and what a client signs in with.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::auth::{Rule, Secret};
use crate::ids::Timestamp;

/// The code of a request that was refused untouched, and will pass once its quota has refilled.
pub const OVER_QUOTA: &str = "over_quota";

/// How a client knows the nodes, and they know it. By default, it is anonymous.
#[derive(Clone, Default)]
pub struct Credentials {
    /// For the `Authorization` header.
    pub authorization: Option<Secret>,
    /// Trusted in place of the system's CAs.
    pub cas: Vec<reqwest::Certificate>,
    pub identity: Option<reqwest::Identity>,
}

impl Credentials {
    pub fn basic(user: &str, password: &Secret) -> Secret {
        let pair = format!("{user}:{}", password.expose());
        Secret::new(format!("Basic {}", STANDARD.encode(pair)))
    }

    pub fn bearer(token: &Secret) -> Secret {
        Secret::new(format!("Bearer {}", token.expose()))
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    /// Null on a node that has no authentication.
    pub user: Option<String>,
    /// Whether the caller may do anything.
    pub admin: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateUser {
    pub name: String,
    /// Without one, the user signs in by certificate or token.
    pub password: Option<Secret>,
    #[serde(default)]
    pub admin: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AlterUser {
    /// Ends the connections that used the old one, and revokes the user's tokens.
    pub password: Option<Secret>,
    pub admin: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UserInfo {
    pub name: String,
    pub admin: bool,
    /// The kinds of SCRAM that the user has a password for.
    pub mechanisms: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UserList {
    pub users: Vec<UserInfo>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateToken {
    /// By default, the caller.
    pub user: Option<String>,
    pub label: Option<String>,
    /// By default, 90 days.
    pub life_ms: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenInfo {
    pub id: String,
    pub user: String,
    pub label: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// For `Authorization: Bearer`. It is shown once, when it is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Secret>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    pub tokens: Vec<TokenInfo>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleList {
    pub rules: Vec<Rule>,
}

/// Bytes a second on each node. Null is no limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    /// `*` is each user who has no quota of their own.
    pub user: Option<String>,
    /// A Kafka client's id, or `http`. `*` is each that has no quota of its own.
    pub client: Option<String>,
    pub produce: Option<u64>,
    pub consume: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QuotaList {
    pub quotas: Vec<Quota>,
}
