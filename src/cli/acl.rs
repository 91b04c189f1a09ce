//! `plait acl` and `plait quota`.

use std::net::IpAddr;

use anyhow::ensure;
use bytesize::ByteSize;

use super::output::{cell, note, show, table};
use crate::auth::{Operation, Pattern, Permission, Resource, ResourceType, Rule};
use crate::client::{self, Client, QuotaList, RuleList, UserList};

#[derive(clap::Subcommand)]
pub enum Acl {
    /// Let a user do something
    #[command(after_help = "\
Examples:
  plait acl allow shop write --topic orders
  plait acl allow billing read --topic orders --group billing
  plait acl allow team-a all --topic 'team-a.*' --group 'team-a.*'
  plait acl allow prometheus describe --cluster")]
    Allow(Rules),
    /// Forbid something, whatever other rules allow
    #[command(after_help = "Examples:\n  plait acl deny '*' delete --topic 'audit.*'")]
    Deny(Rules),
    /// List the rules
    #[command(after_help = "Examples:\n  plait acl list\n  plait acl list billing")]
    List {
        /// Only those that hold for this user
        #[arg(value_name = "USER")]
        subject: Option<String>,
    },
    /// Remove rules, written as they were added
    #[command(after_help = "Examples:\n  plait acl remove allow shop write --topic orders")]
    Remove {
        permission: Permission,
        #[command(flatten)]
        rules: Rules,
    },
}

/// One for each operation on each resource.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("resources").required(true).multiple(true))]
pub struct Rules {
    /// '*' is everyone who has signed in
    #[arg(value_name = "USER")]
    subject: String,
    /// One, or several with commas
    #[arg(required = true, num_args = 1, value_delimiter = ',', ignore_case = true, action = clap::ArgAction::Set)]
    operations: Vec<Operation>,
    /// A topic. A name that ends in '*' is a prefix, here and below
    #[arg(long, value_name = "NAME", group = "resources")]
    topic: Vec<String>,
    /// A consumer group, or a queue
    #[arg(long, value_name = "NAME", group = "resources")]
    group: Vec<String>,
    /// A transactional producer's id
    #[arg(long, value_name = "NAME", group = "resources")]
    transactional_id: Vec<String>,
    /// The cluster: its health, metrics, nodes, users, rules and quotas
    #[arg(long, group = "resources")]
    cluster: bool,
    /// Only for requests from this address
    #[arg(long, value_name = "IP")]
    host: Option<IpAddr>,
}

impl Rules {
    fn with(self, permission: Permission) -> RuleList {
        let cluster = Vec::from_iter(self.cluster.then(|| Resource::CLUSTER_NAME.to_owned()));
        let mut rules = Vec::new();
        for (resource_type, names) in [
            (ResourceType::Topic, self.topic),
            (ResourceType::Group, self.group),
            (ResourceType::TransactionalId, self.transactional_id),
            (ResourceType::Cluster, cluster),
        ] {
            for written in &names {
                let (name, pattern) = match written.strip_suffix('*') {
                    None | Some("") => (&**written, Pattern::Literal),
                    Some(prefix) => (prefix, Pattern::Prefixed),
                };
                rules.extend(self.operations.iter().map(|&operation| Rule {
                    resource_type,
                    name: name.to_owned(),
                    pattern,
                    user: self.subject.clone(),
                    host: self.host,
                    operation,
                    permission,
                }));
            }
        }
        RuleList { rules }
    }
}

impl Acl {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let post = async |path: &[&str], rules: &RuleList| {
            anyhow::Ok(
                client
                    .post::<RuleList>(path, serde_json::to_vec(rules)?.into())
                    .await?,
            )
        };
        let add = async |rules: Rules, permission| {
            let subject = rules.subject.clone();
            let added = post(&["v1", "acls"], &rules.with(permission)).await?;
            warn_if_unknown(client, &subject).await;
            anyhow::Ok(added)
        };
        let shown = match self {
            Self::Allow(rules) => add(rules, Permission::Allow).await?,
            Self::Deny(rules) => add(rules, Permission::Deny).await?,
            Self::List { subject } => {
                let mut all: RuleList = client.get(&["v1", "acls"], &[]).await?;
                all.rules.retain(|rule| {
                    rule.user == "*" || subject.as_ref().is_none_or(|it| *it == rule.user)
                });
                all.rules.sort_by(|a, b| a.user.cmp(&b.user));
                all
            }
            Self::Remove { permission, rules } => {
                let removed = post(&["v1", "acls", "remove"], &rules.with(permission)).await?;
                ensure!(
                    !removed.rules.is_empty(),
                    "there is no such rule; `plait acl list` shows them"
                );
                removed
            }
        };
        show(&shown, json, rules)
    }
}

/// A mistyped name would otherwise leave a rule or a quota that does nothing.
async fn warn_if_unknown(client: &Client, name: &str) {
    let known = client.get::<UserList>(&["v1", "users"], &[]).await;
    if name != "*" && known.is_ok_and(|all| all.users.iter().all(|user| user.name != name)) {
        note(format_args!("warning: there is no user {name:?} yet"));
    }
}

fn rules(list: &RuleList) -> String {
    let rows = list.rules.iter().map(|rule| {
        let star = if rule.pattern == Pattern::Prefixed {
            "*"
        } else {
            ""
        };
        [
            rule.permission.to_string(),
            rule.user.escape_debug().to_string(),
            rule.operation.to_string(),
            rule.resource_type.to_string(),
            format!("{}{star}", rule.name.escape_debug()),
            cell(rule.host),
        ]
    });
    table(["RULE", "USER", "OPERATION", "TYPE", "NAME", "HOST"], rows)
}

#[derive(clap::Subcommand)]
pub enum Quota {
    /// Limit the bytes a second that someone moves through each node
    #[command(after_help = "\
Examples:
  plait quota set shop --produce 10MiB
  plait quota set '*' --produce 1MiB --consume 5MiB
  plait quota set --client backfill --consume 20MiB")]
    Set {
        #[command(flatten)]
        whose: Whose,
        #[arg(long, value_name = "SIZE", required_unless_present = "consume")]
        produce: Option<ByteSize>,
        #[arg(long, value_name = "SIZE")]
        consume: Option<ByteSize>,
    },
    /// List the quotas
    #[command(after_help = "Examples:\n  plait quota list")]
    List,
    /// Remove a quota
    #[command(after_help = "Examples:\n  plait quota remove shop")]
    Remove(Whose),
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Whose {
    /// '*' is each user who has no quota of their own
    #[arg(value_name = "USER")]
    subject: Option<String>,
    /// A Kafka client's id, or http for all that comes by HTTP. '*' is each that has none
    #[arg(long, value_name = "ID")]
    client: Option<String>,
}

impl Quota {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let all: QuotaList = client.get(&["v1", "quotas"], &[]).await?;
        let (whose, rates) = match self {
            Self::List => return show(&all, json, quotas),
            Self::Set {
                whose,
                produce,
                consume,
            } => (whose, Some((produce, consume))),
            Self::Remove(whose) => (whose, None),
        };
        let mut asked = client::Quota {
            user: whose.subject,
            client: whose.client,
            ..Default::default()
        };
        let mut old = all.quotas.into_iter();
        let old = old.find(|it| (&it.user, &it.client) == (&asked.user, &asked.client));
        if let Some((produce, consume)) = rates {
            let old = old.unwrap_or_default();
            asked.produce = produce.map(|it| it.0).or(old.produce);
            asked.consume = consume.map(|it| it.0).or(old.consume);
            if let Some(user) = &asked.user {
                warn_if_unknown(client, user).await;
            }
        } else {
            ensure!(
                old.is_some(),
                "there is no such quota; `plait quota list` shows them"
            );
        }
        let now = client.post(&["v1", "quotas"], serde_json::to_vec(&asked)?.into());
        show(
            &QuotaList {
                quotas: vec![now.await?],
            },
            json,
            quotas,
        )
    }
}

fn quotas(list: &QuotaList) -> String {
    let name = |name: &Option<String>| cell(name.as_deref().map(str::escape_debug));
    let rate =
        |rate: Option<u64>| cell(rate.map(|it| format!("{}/s", ByteSize(it)).replace(' ', "")));
    let rows = list.quotas.iter();
    let rows = rows.map(|it| {
        [
            name(&it.user),
            name(&it.client),
            rate(it.produce),
            rate(it.consume),
        ]
    });
    table(["USER", "CLIENT", "PRODUCE", "CONSUME"], rows)
}
