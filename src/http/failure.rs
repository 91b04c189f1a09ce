//! Every way that a request fails, as a status and a `Problem`.

use std::fmt;

use actix_web::http::StatusCode;
use actix_web::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use actix_web::{HttpResponse, ResponseError};

use crate::auth;
use crate::broker::{Error, Setback};
use crate::client::{OVER_QUOTA, Outcome, Problem};
use crate::groups::Denial;
use crate::ids::PartitionIndex;

#[derive(Clone, Debug)]
pub struct Failure {
    status: StatusCode,
    pub problem: Box<Problem>,
}

const UNAVAILABLE: &str = "unavailable";

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        const RETRY: &str = "Try again. If it lasts, `plait cluster health` says what is down.";
        const DESCRIBE: &str = "`plait topic describe` shows the partitions and their offsets.";
        const FIX: &str = "Correct the request, and send it again.";
        let (status, code, hint) = match &error {
            Error::UnknownTopic(_) | Error::UnknownTopicId => (
                404,
                "unknown_topic",
                "Create it with `plait topic create`, or POST /v1/topics.",
            ),
            Error::UnknownPartition(_) => (404, "unknown_partition", DESCRIBE),
            Error::TopicExists(_) => (409, "topic_exists", "Use it, or choose another name."),
            Error::InvalidTopicName(_) => (400, "invalid_topic_name", "Choose another name."),
            Error::InvalidPartitions(_) => (400, "invalid_partitions", FIX),
            Error::InvalidReplicas(_) => (400, "invalid_replicas", FIX),
            Error::InvalidAssignment(_) => (400, "invalid_assignment", FIX),
            Error::InvalidConfig(_) => (400, "invalid_config", FIX),
            Error::InvalidRequest(_) => (400, "invalid_request", FIX),
            Error::CorruptBatch(_) | Error::InvalidBatch(_) => (400, "invalid_record", FIX),
            Error::InvalidTimestamp(_) => (400, "invalid_timestamp", FIX),
            Error::AgainstPolicy(_) => (409, "against_policy", "Alter the topic's settings first."),
            Error::Forbidden(..) => (403, "forbidden", "Ask an admin for a rule that allows it."),
            Error::UnknownNode(_) => (404, "unknown_node", "`plait node list` shows the nodes."),
            Error::Unsafe(_) => (
                409,
                "unsafe_change",
                "`plait cluster health` shows the nodes.",
            ),
            Error::NotMoving => (
                409,
                "not_moving",
                "`plait partition moves` shows the moves.",
            ),
            Error::Access(denial) => of_access(denial),
            Error::OverQuota { .. } => (429, OVER_QUOTA, "Try again, or ask an admin for more."),
            Error::TooLarge(_) => (413, "too_large", "Send less at once, or raise the limit."),
            Error::OffsetOutOfRange { .. } => (416, "offset_out_of_range", DESCRIBE),
            Error::OutOfOrderSequence { .. }
            | Error::StaleProducerEpoch
            | Error::Transaction(_) => (409, "producer_conflict", "Start a new producer."),
            Error::Group(denial) => of_group(denial),
            Error::Queue(denial) => super::queues::of_denial(denial),
            Error::KeyReused | Error::OtherLayout(_) => {
                (422, "key_reused", "Give each request a key of its own.")
            }
            Error::UnexpectedOffset { .. } => (
                412,
                "unexpected_offset",
                "Read what was written since, and try again.",
            ),
            Error::TooManyKeys => (
                429,
                "too_many_keys",
                "Try again shortly. One key covers a whole batch.",
            ),
            Error::NotLeader(_) | Error::FencedTerm(_) | Error::UnknownTerm => {
                (503, "leader_changed", RETRY)
            }
            Error::Unavailable(_) => (503, UNAVAILABLE, RETRY),
            Error::OutcomeUnknown => (
                503,
                "outcome_unknown",
                "Retry with the same Idempotency-Key. Without one, a retry may write twice.",
            ),
            Error::NotInForce(_) => (
                503,
                "not_in_force",
                "They obey it once they catch up. Stop them if that cannot wait.",
            ),
            Error::DiskFull(_) => (507, "disk_full", "Free some disk, or delete a topic."),
            Error::Damaged(_) => (500, "damaged", "The node's log says what is damaged."),
        };
        let mut failure = Self::new(status, code, error.to_string(), hint);
        if error == Error::OutcomeUnknown {
            failure.problem.outcome = Some(Outcome::Unknown);
        }
        if let Error::NotInForce(_) = error {
            (failure.problem.outcome, failure.problem.retriable) = (Some(Outcome::Written), false);
        }
        if let Error::UnexpectedOffset { end, .. } = error {
            failure.problem.end_offset = Some(end);
        }
        failure
    }
}

impl From<Setback> for Failure {
    fn from(Setback { error, partition }: Setback) -> Self {
        partition.into_iter().fold(error.into(), Self::in_partition)
    }
}

fn of_access(denial: &auth::Denial) -> (u16, &'static str, &'static str) {
    use auth::Denial::*;
    match denial {
        Invalid(_) | BadCredential(_) => (
            400,
            "invalid_request",
            "Correct the request, and send it again.",
        ),
        Unknown(_) => (
            404,
            "unknown_credential",
            "`plait user list` and `plait token list` show them.",
        ),
        UserExists(_) => (409, "user_exists", "Alter it, or choose another name."),
        Disabled => (
            409,
            "auth_disabled",
            "`plait secure` sets up a cluster that has it.",
        ),
        SignIn(_) => (
            401,
            "unauthenticated",
            "Sign in by Basic or Bearer. `plait` takes --user or --token-file.",
        ),
    }
}

fn of_group(denial: &Denial) -> (u16, &'static str, &'static str) {
    match denial {
        Denial::UnknownGroup => (404, "unknown_group", "`plait group list` shows the groups."),
        Denial::UnknownMember => (404, "unknown_member", "It has left, or its time was up."),
        Denial::UnknownPartition => (404, "unknown_partition", "Its topic may have been deleted."),
        Denial::Live(_) => (
            409,
            "group_has_members",
            "Stop them, and try again once they have left.",
        ),
        Denial::KafkaMembers(_) => (
            409,
            "group_has_kafka_members",
            "Stop them, or use another group.",
        ),
        Denial::LeaseLost => (
            409,
            "lease_lost",
            "Poll again. A longer lease_ms gives more time.",
        ),
        Denial::GroupFull | Denial::CoordinatorFull => {
            (409, "group_limit", "Use fewer members or groups.")
        }
        Denial::Loading => (503, "unavailable", "Try again shortly."),
        _ => (
            400,
            "invalid_request",
            "Correct the request, and send it again.",
        ),
    }
}

impl Failure {
    pub fn new(status: u16, code: &str, message: impl Into<String>, hint: &str) -> Self {
        Self {
            status: StatusCode::from_u16(status).expect("statuses are constants"),
            problem: Box::new(Problem {
                code: code.into(),
                message: message.into(),
                hint: hint.into(),
                retriable: matches!(status, 408 | 429 | 503),
                outcome: None,
                line: None,
                end_offset: None,
                records: Vec::new(),
                receipts: Vec::new(),
            }),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Error::InvalidRequest(message.into()).into()
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Error::TooLarge(message.into()).into()
    }

    /// This node cannot serve now, though another may.
    pub fn not_here(code: &str, message: &str) -> Self {
        Self::new(
            503,
            code,
            message,
            "Try again shortly, or try another node.",
        )
    }

    pub fn joining() -> Self {
        Self::not_here("joining", "this node is waiting to join its cluster")
            .hint("Start the other seeds. The node's log says which it is waiting for.")
    }

    pub fn not_ready() -> Self {
        Self::not_here(
            "not_ready",
            "this node is recovering, stopping, or has no controller",
        )
    }

    pub fn no_route() -> Self {
        let hint = "Topics are under /v1/topics, and /openapi.json lists every path.";
        Self::new(404, "unknown_path", "there is nothing at this path", hint)
    }

    pub fn wrong_method(methods: &str) -> Self {
        let hint = &format!("It takes {methods}.");
        Self::new(
            405,
            "wrong_method",
            "this path does not take that method",
            hint,
        )
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.problem.hint = hint.into();
        self
    }

    pub fn in_partition(mut self, partition: PartitionIndex) -> Self {
        self.problem
            .message
            .insert_str(0, &format!("partition {partition}: "));
        self
    }

    pub fn at_line(mut self, line: usize) -> Self {
        self.problem
            .message
            .insert_str(0, &format!("line {line}: "));
        self.problem.line = Some(line);
        self
    }

    /// A failed write was not written, unless it says otherwise. But the broker repeats any change
    /// other than an append while it is in doubt, so one that ran out of time may yet stand.
    pub fn of_write(mut self, is_append: bool) -> Self {
        let outcome = match is_append || self.problem.code != UNAVAILABLE {
            true => Outcome::NotWritten,
            false => Outcome::Unknown,
        };
        self.problem.outcome.get_or_insert(outcome);
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem.message)
    }
}

impl std::error::Error for Failure {}

impl ResponseError for Failure {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut reply = HttpResponse::build(self.status);
        if self.status == StatusCode::UNAUTHORIZED {
            // Naming Basic too would have a browser ask for a password over the console.
            reply.insert_header((WWW_AUTHENTICATE, "Bearer realm=\"plait\""));
        } else if self.problem.code == OVER_QUOTA {
            reply.insert_header((RETRY_AFTER, 1));
        }
        reply.json(&self.problem)
    }
}
