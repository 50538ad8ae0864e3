//! Why a call failed, with the stable reason that its gRPC status carries.

use std::collections::HashMap;

use stook_api::v1;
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

    fn classify(&self) -> (Code, &'static str) {
        match self {
            Self::Invalid(_) => (Code::InvalidArgument, "INVALID_ARGUMENT"),
            Self::Refused(refusal) => classify(refusal),
            Self::NotLeader(_) => (Code::Unavailable, "NOT_LEADER"),
            Self::StoreFailed => (Code::Unavailable, "STORE_FAILED"),
            Self::Loading => (Code::Unavailable, "LOADING"),
            Self::ShuttingDown => (Code::Unavailable, "SHUTTING_DOWN"),
            Self::Overloaded(_) => (Code::ResourceExhausted, "OVERLOADED"),
            Self::TooOld(_) => (Code::OutOfRange, "REVISION_TOO_OLD"),
            Self::WrongCluster { .. } => (Code::FailedPrecondition, "WRONG_CLUSTER"),
            Self::NameInUse(_) => (Code::AlreadyExists, "NAME_IN_USE"),
            Self::Unauthenticated(_) => (Code::Unauthenticated, "UNAUTHENTICATED"),
            Self::Denied(_) => (Code::PermissionDenied, "PERMISSION_DENIED"),
        }
    }

    pub fn reason(&self) -> &'static str {
        self.classify().1
    }
}

fn classify(refusal: &Refusal) -> (Code, &'static str) {
    match refusal {
        Refusal::NoSuchGroup(_) => (Code::NotFound, "NO_SUCH_GROUP"),
        Refusal::NoSuchNode(_) => (Code::NotFound, "NO_SUCH_NODE"),
        Refusal::NoSuchLease => (Code::NotFound, "NO_SUCH_LEASE"),
        Refusal::NameTaken(_) => (Code::AlreadyExists, "NAME_TAKEN"),
        Refusal::RequestIdReused(_) => (Code::AlreadyExists, "REQUEST_ID_REUSED"),
        Refusal::PriorityTooHigh { .. } => (Code::PermissionDenied, "PRIORITY_TOO_HIGH"),
        Refusal::LimitReached { .. } => (Code::ResourceExhausted, "LIMIT_REACHED"),
        Refusal::GroupRemoved(_) => (Code::FailedPrecondition, "GROUP_REMOVED"),
        Refusal::NodeAlive(_) => (Code::FailedPrecondition, "NODE_ALIVE"),
        Refusal::NodeLost(_) => (Code::FailedPrecondition, "NODE_LOST"),
        Refusal::NodeDrained(_) => (Code::FailedPrecondition, "NODE_DRAINED"),
        Refusal::NodeSilent(_) => (Code::FailedPrecondition, "NODE_SILENT"),
        Refusal::GpuSuspect { .. } => (Code::FailedPrecondition, "GPU_SUSPECT"),
        Refusal::NoMaster(_) => (Code::FailedPrecondition, "NO_MASTER"),
        Refusal::LeaseOverQuota { .. } => (Code::FailedPrecondition, "OVER_QUOTA"),
        Refusal::NoSuchBundle { .. } => (Code::FailedPrecondition, "NO_SUCH_BUNDLE"),
        Refusal::BundleNotPlaced { .. } => (Code::FailedPrecondition, "BUNDLE_NOT_PLACED"),
        Refusal::WrongNode { .. } => (Code::FailedPrecondition, "WRONG_NODE"),
        Refusal::StaleGeneration { .. } => (Code::FailedPrecondition, "STALE_GENERATION"),
        Refusal::NoFreeBundle { .. } => (Code::FailedPrecondition, "NO_FREE_BUNDLE"),
        Refusal::BeingEvicted(_) => (Code::FailedPrecondition, "BEING_EVICTED"),
        Refusal::LeaseTooLarge { .. } => (Code::FailedPrecondition, "LEASE_TOO_LARGE"),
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
        Self::Refused(Box::new(refusal))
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
        details.set_error_info(reason, "stook", metadata);
        Self::with_error_details(code, failure.to_string(), details)
    }
}

impl From<Failure> for v1::Failure {
    fn from(failure: Failure) -> Self {
        let (code, reason) = failure.classify();
        Self { code: code.into(), reason: reason.into(), message: failure.to_string() }
    }
}
