//! Kafka's operations and kinds of resource, numbered as in its protocol.

use std::fmt;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An enum with Kafka's number and Plait's spelling for each variant.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $code:tt, $word:literal;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Encode, Decode, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
        #[cbor(index_only)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $(#[n($code)] #[value(alias = $word)] $variant = $code),*
        }

        impl $name {
            pub const EVERY: &[Self] = &[$(Self::$variant),*];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::EVERY.iter().copied().find(|it| *it as i8 == code)
            }

            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.word())
            }
        }
    };
}

coded! {
    /// What a caller does to a resource. Only a rule says `all`.
    Operation {
        All = 2, "all";
        Read = 3, "read";
        Write = 4, "write";
        Create = 5, "create";
        Delete = 6, "delete";
        Alter = 7, "alter";
        Describe = 8, "describe";
        ClusterAction = 9, "cluster_action";
        DescribeConfigs = 10, "describe_configs";
        AlterConfigs = 11, "alter_configs";
        IdempotentWrite = 12, "idempotent_write";
    }
}

coded! {
    ResourceType {
        Topic = 2, "topic";
        Group = 3, "group";
        Cluster = 4, "cluster";
        TransactionalId = 5, "transactional_id";
    }
}

coded! {
    /// How a rule's name is compared with a resource's.
    Pattern {
        Literal = 3, "literal";
        Prefixed = 4, "prefixed";
    }
}

coded! {
    Permission {
        Deny = 2, "deny";
        Allow = 3, "allow";
    }
}

impl ResourceType {
    /// Those that mean something for it.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => &[
                Read,
                Write,
                Create,
                Delete,
                Alter,
                Describe,
                DescribeConfigs,
                AlterConfigs,
            ],
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::TransactionalId => &[Write, Describe],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    /// A consumer group, or a share group.
    Group(&'a str),
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    /// The name that Kafka's rules give to the cluster.
    pub const CLUSTER_NAME: &'static str = "kafka-cluster";

    pub fn kind(self) -> ResourceType {
        match self {
            Self::Cluster => ResourceType::Cluster,
            Self::Topic(_) => ResourceType::Topic,
            Self::Group(_) => ResourceType::Group,
            Self::TransactionalId(_) => ResourceType::TransactionalId,
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Cluster => Self::CLUSTER_NAME,
            Self::Topic(name) | Self::Group(name) | Self::TransactionalId(name) => name,
        }
    }
}

/// Quotes no more of a name than a topic's may have.
impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::Cluster {
            return f.write_str("the cluster");
        }
        let name = self.name();
        let quoted = &name[..name.floor_char_boundary(250)];
        write!(f, "{} {quoted:?}", self.kind())
    }
}
