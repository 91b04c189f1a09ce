//! Kafka's ACLs: what a rule says, and what a set of them allows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Denial, Login, Operation, Pattern, Permission, Resource, ResourceType, User};

/// As a user, or a literal name.
const EVERY: &str = "*";
const LONGEST_NAME: usize = 1024;

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, Serialize, Deserialize, ToSchema,
)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[n(0)]
    pub resource_type: ResourceType,
    /// `*` is every one. The cluster's is `kafka-cluster`.
    #[n(1)]
    pub name: String,
    #[n(2)]
    #[serde(default = "literal")]
    pub pattern: Pattern,
    /// `*` is everyone who has signed in.
    #[n(3)]
    pub user: String,
    /// The caller's IP address. Without one, the rule holds from anywhere.
    #[n(4)]
    #[schema(value_type = Option<String>)]
    pub host: Option<IpAddr>,
    #[n(5)]
    pub operation: Operation,
    #[n(6)]
    pub permission: Permission,
}

fn literal() -> Pattern {
    Pattern::Literal
}

impl Rule {
    pub fn check(&self) -> Result<(), Denial> {
        let is_clusters = (self.pattern, &*self.name) == (Pattern::Literal, Resource::CLUSTER_NAME);
        let why = if !(1..=LONGEST_NAME).contains(&self.name.len()) {
            format!("a rule's resource has a name of 1 to {LONGEST_NAME} bytes")
        } else if !(1..=User::LONGEST_NAME).contains(&self.user.len()) {
            format!(
                "a rule's user has a name of 1 to {} bytes",
                User::LONGEST_NAME
            )
        } else if self.resource_type == ResourceType::Cluster && !is_clusters {
            format!(
                "the cluster's name is literally {:?}",
                Resource::CLUSTER_NAME
            )
        } else {
            return Ok(());
        };
        Err(Denial::Invalid(why))
    }

    fn covers(&self, name: &str) -> bool {
        match self.pattern {
            Pattern::Literal => self.name == EVERY || self.name == name,
            Pattern::Prefixed => name.starts_with(&self.name),
        }
    }

    /// Being allowed to use or change something implies being allowed to see it.
    fn bears_on(&self, login: &Login, asked: Operation) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (self.operation, asked),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        (self.user == EVERY || self.user == login.name)
            && self
                .host
                .is_none_or(|host| host.to_canonical() == login.host)
            && ([All, asked].contains(&self.operation)
                || is_implied && self.permission == Permission::Allow)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            permission,
            user,
            operation,
            pattern,
            resource_type,
            name,
            host,
        } = self;
        write!(
            f,
            "{permission} {user:?} to {operation} {pattern} {resource_type} {name:?}"
        )?;
        host.map_or(Ok(()), |host| write!(f, " from {host}"))
    }
}

/// Picks rules. What is `None` may be anything.
#[derive(Clone, Debug, Default)]
pub struct RuleFilter {
    pub resource_type: Option<ResourceType>,
    pub name: Option<String>,
    /// Picks each rule that covers `name`, and not only those that are written with it.
    pub covering: bool,
    pub pattern: Option<Pattern>,
    pub user: Option<String>,
    pub host: Option<Option<IpAddr>>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl RuleFilter {
    pub fn picks(&self, rule: &Rule) -> bool {
        fn is<T: PartialEq>(wanted: &Option<T>, found: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == found)
        }
        let covers = self.covering && self.name.as_ref().is_some_and(|name| rule.covers(name));
        (covers || is(&self.name, &rule.name))
            && is(&self.resource_type, &rule.resource_type)
            && is(&self.pattern, &rule.pattern)
            && is(&self.user, &rule.user)
            && is(&self.host, &rule.host)
            && is(&self.operation, &rule.operation)
            && is(&self.permission, &rule.permission)
    }
}

type ByName = BTreeMap<Arc<[u8]>, Arc<BTreeSet<Rule>>>;

/// Indexed by resource, so that a decision looks only at the rules that cover it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    index: BTreeMap<(ResourceType, Pattern), ByName>,
    count: usize,
}

impl Rules {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        let sets = self.index.values().flat_map(BTreeMap::values);
        sets.flat_map(|set| set.iter())
    }

    pub fn contains(&self, rule: &Rule) -> bool {
        let names = self.index.get(&(rule.resource_type, rule.pattern));
        let set = names.and_then(|names| names.get(rule.name.as_bytes()));
        set.is_some_and(|set| set.contains(rule))
    }

    pub fn insert(&mut self, rule: Rule) {
        let names = self.index.entry((rule.resource_type, rule.pattern));
        let set = names.or_default().entry(rule.name.as_bytes().into());
        self.count += usize::from(Arc::make_mut(set.or_default()).insert(rule));
    }

    pub fn remove(&mut self, rule: &Rule) {
        let (key, name) = ((rule.resource_type, rule.pattern), rule.name.as_bytes());
        let names = self.index.entry(key).or_default();
        if let Some(set) = names.get_mut(name) {
            self.count -= usize::from(Arc::make_mut(set).remove(rule));
            if set.is_empty() {
                names.remove(name);
            }
        }
        if names.is_empty() {
            self.index.remove(&key);
        }
    }

    /// Some rule must allow it, and none may deny it.
    pub fn allow(&self, login: &Login, operation: Operation, resource: Resource<'_>) -> bool {
        let mut is_allowed = false;
        for rule in self.covering(resource.kind(), resource.name().as_bytes()) {
            match rule.permission {
                _ if !rule.bears_on(login, operation) => {}
                Permission::Allow => is_allowed = true,
                Permission::Deny => return false,
            }
        }
        is_allowed
    }

    /// Whether there could be a resource of this type that the operation is allowed on.
    pub fn allow_on_some(&self, login: &Login, operation: Operation, kind: ResourceType) -> bool {
        let names = Pattern::EVERY
            .iter()
            .filter_map(|&it| self.index.get(&(kind, it)));
        let rules = names.flat_map(BTreeMap::values).flat_map(|set| set.iter());
        let says = |rule: &Rule, it| rule.permission == it && rule.bears_on(login, operation);
        let overrides = |denial: &Rule, rule: &Rule| {
            says(denial, Permission::Deny)
                && (denial.pattern >= rule.pattern || denial.name == EVERY)
        };
        let mut allowing = rules.filter(|rule| says(rule, Permission::Allow));
        allowing
            .any(|rule| !(self.covering(kind, rule.name.as_bytes())).any(|it| overrides(it, rule)))
    }

    fn covering<'a>(
        &'a self,
        kind: ResourceType,
        name: &'a [u8],
    ) -> impl Iterator<Item = &'a Rule> {
        let literal = self.index.get(&(kind, Pattern::Literal));
        let literal = [name, EVERY.as_bytes()].map(|name| literal?.get(name));
        let prefixed = self.index.get(&(kind, Pattern::Prefixed));
        // The longest prefix that is left is the nearest key below, or a prefix of that key.
        let mut rest = name;
        let prefixes = std::iter::from_fn(move || {
            loop {
                let mut below = prefixed?.range::<[u8], _>((Unbounded, Included(rest)));
                let (key, set) = below.next_back()?;
                let shared = key.iter().zip(rest).take_while(|(a, b)| a == b).count();
                if shared == key.len() {
                    rest = &rest[..shared.checked_sub(1)?];
                    return Some(set);
                }
                rest = &rest[..shared];
            }
        });
        let sets = literal.into_iter().flatten().chain(prefixes);
        sets.flat_map(|set| set.iter())
    }
}
