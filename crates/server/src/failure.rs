//! Why a call failed, with the stable reason that its gRPC status carries.

use std::collections::HashMap;

use stook_api::v1::{self, ErrorReason};
use stook_core::{Invalid, Refusal};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    Invalid(Invalid),
    Refused(Box<Refusal>),
    /// With the leader's address, if it is known.
    NotLeader(Option<String>),
    /// The commit failed or its outcome is unknown.
    StoreFailed,
    /// The server is reading its store, after a start or a failed commit.
    Loading,
    /// The same, again and again, as no write succeeds.
    CannotStore,
    ShuttingDown,
    /// Names what there is too much of.
    Overloaded(&'static str),
    /// Names the position that is no longer kept.
    TooOld(String),
    WrongCluster {
        agent: String,
        server: String,
    },
    /// Another live agent reports the node.
    NameInUse(String),
    Unauthenticated(&'static str),
    Denied(String),
}

impl Failure {
    pub fn limit(what: &'static str, limit: usize) -> Self {
        Refusal::LimitReached { what, limit }.into()
    }

    fn classify(&self) -> (Code, ErrorReason) {
        match self {
            Self::Invalid(_) => (Code::InvalidArgument, ErrorReason::InvalidArgument),
            Self::Refused(refusal) => classify(refusal),
            Self::NotLeader(_) => (Code::Unavailable, ErrorReason::NotLeader),
            Self::StoreFailed => (Code::Unavailable, ErrorReason::StoreFailed),
            Self::Loading | Self::CannotStore => (Code::Unavailable, ErrorReason::Loading),
            Self::ShuttingDown => (Code::Unavailable, ErrorReason::ShuttingDown),
            Self::Overloaded(_) => (Code::ResourceExhausted, ErrorReason::Overloaded),
            Self::TooOld(_) => (Code::OutOfRange, ErrorReason::RevisionTooOld),
            Self::WrongCluster { .. } => (Code::FailedPrecondition, ErrorReason::WrongCluster),
            Self::NameInUse(_) => (Code::AlreadyExists, ErrorReason::NameInUse),
            Self::Unauthenticated(_) => (Code::Unauthenticated, ErrorReason::Unauthenticated),
            Self::Denied(_) => (Code::PermissionDenied, ErrorReason::PermissionDenied),
        }
    }

    pub fn reason(&self) -> &'static str {
        self.classify().1.as_str_name()
    }
}

fn classify(refusal: &Refusal) -> (Code, ErrorReason) {
    match refusal {
        Refusal::NoSuchGroup(_) => (Code::NotFound, ErrorReason::NoSuchGroup),
        Refusal::NoSuchNode(_) | Refusal::NoNodeMatches(_) => (Code::NotFound, ErrorReason::NoSuchNode),
        Refusal::NoSuchLease => (Code::NotFound, ErrorReason::NoSuchLease),
        Refusal::NameTaken(_) => (Code::AlreadyExists, ErrorReason::NameTaken),
        Refusal::RequestIdReused(_) => (Code::AlreadyExists, ErrorReason::RequestIdReused),
        Refusal::PriorityTooHigh { .. } => (Code::PermissionDenied, ErrorReason::PriorityTooHigh),
        Refusal::LimitReached { .. } => (Code::ResourceExhausted, ErrorReason::LimitReached),
        Refusal::GroupRemoved(_) => (Code::FailedPrecondition, ErrorReason::GroupRemoved),
        Refusal::UnsuitableGroup { .. } => (Code::FailedPrecondition, ErrorReason::UnsuitableGroup),
        Refusal::NodeAlive(_) => (Code::FailedPrecondition, ErrorReason::NodeAlive),
        Refusal::NodeLost(_) => (Code::FailedPrecondition, ErrorReason::NodeLost),
        Refusal::NodeDrained(_) => (Code::FailedPrecondition, ErrorReason::NodeDrained),
        Refusal::NodeSilent(_) => (Code::FailedPrecondition, ErrorReason::NodeSilent),
        Refusal::GpuSuspect { .. } => (Code::FailedPrecondition, ErrorReason::GpuSuspect),
        Refusal::NoMaster(_) => (Code::FailedPrecondition, ErrorReason::NoMaster),
        Refusal::LeaseOverQuota { .. } | Refusal::LeaseGuaranteed { .. } => {
            (Code::FailedPrecondition, ErrorReason::OverQuota)
        }
        Refusal::NoSuchBundle { .. } => (Code::FailedPrecondition, ErrorReason::NoSuchBundle),
        Refusal::BundleNotPlaced { .. } => (Code::FailedPrecondition, ErrorReason::BundleNotPlaced),
        Refusal::WrongNode { .. } => (Code::FailedPrecondition, ErrorReason::WrongNode),
        Refusal::StaleGeneration { .. } => (Code::FailedPrecondition, ErrorReason::StaleGeneration),
        Refusal::NoFreeBundle { .. } => (Code::FailedPrecondition, ErrorReason::NoFreeBundle),
        Refusal::BadUpdate(_) => (Code::InvalidArgument, ErrorReason::InvalidArgument),
        Refusal::WouldDelay { .. } | Refusal::WouldOutstay { .. } => {
            (Code::FailedPrecondition, ErrorReason::WouldDelay)
        }
        Refusal::BeingEvicted(..) => (Code::FailedPrecondition, ErrorReason::BeingEvicted),
        Refusal::LeaseTooLarge { .. } => (Code::FailedPrecondition, ErrorReason::LeaseTooLarge),
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Invalid(invalid) => invalid.fmt(f),
            Self::Refused(refusal) => refusal.fmt(f),
            Self::NotLeader(Some(leader)) => write!(f, "this server stands by; the leader is {leader}"),
            Self::NotLeader(None) => f.write_str("this server stands by, and knows of no leader"),
            Self::StoreFailed => f.write_str(
                "the server could not write to its store, so the call may or may not have taken effect; its log says why",
            ),
            Self::Loading => f.write_str("the server is reading its store; try again shortly"),
            Self::CannotStore => f.write_str(
                "the server cannot write to its store, so nothing can change; its disk may be out of space, and its log says why",
            ),
            Self::ShuttingDown => f.write_str("the server is shutting down"),
            Self::Overloaded(what) => write!(f, "the server has too many {what}, and did nothing; try again shortly"),
            Self::TooOld(position) => write!(f, "the server cannot resume from {position}; list again"),
            Self::WrongCluster { agent, server } => write!(
                f,
                "the agent belongs to cluster {agent}, but this server holds cluster {server}; check the address and \
                 the server's store, or restart the agent to join this cluster"
            ),
            Self::NameInUse(node) => {
                write!(f, "another live agent reports node `{node}`; stop that agent or choose another name")
            }
            Self::Unauthenticated(message) => f.write_str(message),
            Self::Denied(message) => f.write_str(message),
        }
    }
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        if let Refusal::BadUpdate(invalid) = refusal {
            Self::Invalid(invalid)
        } else {
            Self::Refused(Box::new(refusal))
        }
    }
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let (code, reason) = failure.classify();
        let mut details = ErrorDetails::new();
        let mut metadata = HashMap::new();
        match &failure {
            Failure::Invalid(invalid) => _ = details.add_bad_request_violation(&invalid.field, &invalid.problem),
            Failure::NotLeader(Some(leader)) => _ = metadata.insert("leader".into(), leader.clone()),
            _ => {}
        }
        details.set_error_info(reason.as_str_name(), "stook", metadata);
        Self::with_error_details(code, failure.to_string(), details)
    }
}

impl From<Failure> for v1::Failure {
    fn from(failure: Failure) -> Self {
        let (code, reason) = failure.classify();
        Self { code: code.into(), reason: reason.as_str_name().into(), message: failure.to_string() }
    }
}
