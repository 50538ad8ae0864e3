//! What one caller may do. What it sees is for `engine::view` to say.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use stook_core::{DEFAULT_NAMESPACE, Name};

use super::{Credential, Role};
use crate::Failure;

/// What an RPC or an HTTP route asks of its caller. Handlers then check the namespace or the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Not even a token.
    Nothing,
    /// Admins and viewers, and users for their own namespaces.
    Read,
    /// Admins and viewers: the answer spans namespaces.
    ReadAll,
    /// Admins, and users for their own namespaces.
    Use,
    /// Admins, and agents for their own nodes.
    Report,
    Admin,
}

/// The holder of a token, or a Unix user. The default is a nameless admin: the server itself, or anyone under `--insecure`.
#[derive(Debug, Clone, Default)]
pub struct Caller(pub(super) Option<Arc<Identity>>);

#[derive(Debug)]
pub(super) struct Identity {
    pub name: Name,
    pub credential: Arc<Credential>,
    /// Set when the token or its rights change, which ends the streams that it opened.
    pub revoked: AtomicBool,
    proof: Proof,
}

/// How the server knows who calls.
#[derive(Debug)]
pub(super) enum Proof {
    Token,
    /// With the users who are admins, in words.
    Connection {
        admins: Arc<str>,
    },
}

impl Identity {
    pub fn new(credential: Arc<Credential>, proof: Proof) -> Self {
        Self { name: (&credential.name).into(), credential, revoked: false.into(), proof }
    }
}

impl From<Identity> for Caller {
    fn from(identity: Identity) -> Self {
        Self(Some(identity.into()))
    }
}

impl Caller {
    pub fn of<T>(request: &tonic::Request<T>) -> Self {
        request.extensions().get().cloned().expect("the gate has admitted the call")
    }

    /// One who sees what the users of `namespace` do.
    pub(crate) fn tenant(namespace: &str) -> Self {
        let credential = Credential { namespaces: vec![namespace.into()], ..Credential::new(namespace, Role::User) };
        Identity::new(credential.into(), Proof::Token).into()
    }

    /// That of the credential or the Unix user. Empty if the user is unknown.
    pub fn name(&self) -> Name {
        self.0.as_ref().map(|identity| identity.name.clone()).unwrap_or_default()
    }

    fn credential(&self, role: Role) -> Option<&Credential> {
        self.0.as_ref().map(|identity| &*identity.credential).filter(|credential| credential.role == role)
    }

    pub fn meets(&self, need: Need) -> Result<(), Failure> {
        let Some(identity) = &self.0 else { return Ok(()) };
        let scope = match (identity.credential.role, need) {
            (Role::Admin, _)
            | (_, Need::Nothing)
            | (Role::Viewer, Need::Read | Need::ReadAll)
            | (Role::User, Need::Read | Need::Use)
            | (Role::Agent, Need::Report) => return Ok(()),
            (Role::Viewer, _) => "a viewer, and may only read",
            (Role::User, _) => "a user, and may only work with groups and leases",
            (Role::Agent, _) => "an agent, and may only report nodes",
        };
        let name = &identity.name;
        Err(Failure::Denied(match &identity.proof {
            Proof::Token => format!("credential `{name}` is {scope}"),
            Proof::Connection { admins } => {
                let who = if name.is_empty() { "an unknown local user".into() } else { format!("Unix user `{name}`") };
                format!(
                    "{who} is {scope}: this server has no credentials, so only {admins} may do more. Run this as such a \
                     user, or restart the server with credentials (`stook access init`), or with --insecure to make \
                     everyone an admin"
                )
            }
        }))
    }

    /// Whether the caller is `owner`, or an admin.
    pub fn acts_for(&self, owner: &str) -> bool {
        self.meets(Need::Admin).is_ok() || self.meets(Need::Use).is_ok() && self.name() == owner
    }

    /// The Unix user that the caller's jobs run as. Empty without credentials, where that is the agent's own.
    pub fn run_as(&self) -> Result<Name, Failure> {
        let Some(identity) = self.0.as_ref().filter(|identity| matches!(identity.proof, Proof::Token)) else {
            return Ok(Name::new());
        };
        identity.credential.run_as.as_deref().map(Name::from).ok_or_else(|| {
            let name = &identity.name;
            Failure::Denied(format!(
                "credential `{name}` may not submit jobs, as it has no Unix user to run them as. On the server, give it \
                 one with `stook access set {name} --run-as USER`"
            ))
        })
    }

    /// For calls that last.
    pub fn still_valid(&self) -> Result<(), Failure> {
        match &self.0 {
            Some(identity) if identity.revoked.load(Ordering::Relaxed) => {
                Err(Failure::Unauthenticated("the token was withdrawn, or its rights have changed"))
            }
            _ => Ok(()),
        }
    }

    /// `None` for a caller who is not confined to some.
    pub fn own_namespaces(&self) -> Option<&[String]> {
        self.credential(Role::User).map(|user| &user.namespaces[..])
    }

    pub fn check_namespace(&self, namespace: &str) -> Result<(), Failure> {
        match self.credential(Role::User).filter(|user| !user.namespaces.iter().any(|own| own == namespace)) {
            None => Ok(()),
            Some(Credential { name, namespaces, .. }) => Err(Failure::Denied(format!(
                "credential `{name}` may not use namespace `{namespace}`, only `{}`",
                namespaces.join("`, `")
            ))),
        }
    }

    /// Where the caller's groups belong, and its names are looked up, unless it says.
    pub fn default_namespace(&self) -> Name {
        match self.own_namespaces() {
            Some([only]) => only.into(),
            _ => DEFAULT_NAMESPACE,
        }
    }

    /// Where the caller's leases outside any group belong, unless it says.
    pub fn home_namespace(&self) -> Name {
        let user = self.credential(Role::User).filter(|_| self.check_namespace(&DEFAULT_NAMESPACE).is_err());
        user.and_then(|user| user.namespaces.first()).map_or(DEFAULT_NAMESPACE, Name::from)
    }

    pub fn check_node(&self, node: &str) -> Result<(), Failure> {
        let matches =
            |pattern: &String| pattern.strip_suffix('*').map_or(pattern == node, |head| node.starts_with(head));
        match self.credential(Role::Agent).filter(|agent| !agent.nodes.iter().any(matches)) {
            None => Ok(()),
            Some(agent) => Err(Failure::Denied(format!("credential `{}` may not report node `{node}`", agent.name))),
        }
    }
}
