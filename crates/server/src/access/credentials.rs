//! The credentials file: names, roles and the hashes of tokens.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use jiff::Timestamp;
use ring::{
    digest,
    rand::{self, SystemRandom},
};
use serde::{Deserialize, Serialize};
use stook_core::checked_name;

use super::setup::write_secret;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    pub credentials: Vec<Credential>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub name: String,
    pub role: Role,
    /// For a user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// For an agent. A name that ends in `*` stands for all that begin so.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// The Unix user that its jobs run as. Without one it may submit none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_as: Option<String>,
    pub tokens: Vec<Grant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    Viewer,
    User,
    Agent,
}

/// One token that opens a credential.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub sha256: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
}

impl Grant {
    pub fn holds_at(&self, now: Timestamp) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}

/// Tokens are 256 random bits, so a fast hash without salt is safe.
pub(super) fn hash(token: &[u8]) -> digest::Digest {
    digest::digest(&digest::SHA256, token)
}

impl Credentials {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let credentials: Self = serde_saphyr::from_str(&fs::read_to_string(path)?)?;
            credentials.validate()?;
            anyhow::Ok(credentials)
        };
        read().with_context(|| format!("cannot read the credentials in {}", path.display()))
    }

    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        self.validate()?;
        write_secret(path, &serde_saphyr::to_string(self)?)
    }

    pub fn validate(&self) -> anyhow::Result<()> {
        if let Some(name) = self.credentials.iter().map(|credential| &credential.name).duplicates().next() {
            bail!("there is already a credential named `{name}`");
        }
        let hashes = self.credentials.iter().flat_map(|credential| &credential.tokens).map(|grant| &grant.sha256);
        ensure!(hashes.map(|hash| hash.to_lowercase()).all_unique(), "a token is listed twice");
        self.credentials.iter().try_for_each(|credential| {
            credential.validate().with_context(|| format!("credential `{}`", credential.name.escape_debug()))
        })
    }

    pub fn named(&mut self, name: &str) -> anyhow::Result<&mut Credential> {
        let found = self.credentials.iter_mut().find(|credential| credential.name == name);
        found.with_context(|| format!("there is no credential named `{}`", name.escape_debug()))
    }
}

impl Credential {
    /// One that no token opens yet.
    pub fn new(name: impl Into<String>, role: Role) -> Self {
        Self { name: name.into(), role, namespaces: Vec::new(), nodes: Vec::new(), run_as: None, tokens: Vec::new() }
    }

    /// Returns a new token. Earlier ones work for `overlap` longer at most.
    pub fn issue(&mut self, overlap: Duration) -> anyhow::Result<String> {
        let random =
            rand::generate::<[u8; 32]>(&SystemRandom::new()).ok().context("the system gives no random bytes")?;
        let token = format!("stook_{}", hex::encode(random.expose()));
        let now = Timestamp::now();
        let end = now.checked_add(overlap)?;
        self.tokens.iter_mut().for_each(|grant| grant.expires = Some(grant.expires.map_or(end, |own| own.min(end))));
        self.tokens.retain(|grant| grant.holds_at(now));
        self.tokens.push(Grant { sha256: hex::encode(hash(token.as_bytes())), expires: None });
        Ok(token)
    }

    fn validate(&self) -> anyhow::Result<()> {
        for name in [&self.name].into_iter().chain(&self.namespaces).chain(&self.nodes).chain(&self.run_as) {
            checked_name(name)?;
        }
        ensure!(stook_core::MIRROR_OWNER != self.name, "this name is kept for the groups of pods");
        ensure!(self.role != Role::User || !self.namespaces.is_empty(), "a user needs at least one namespace");
        ensure!(self.role == Role::User || self.namespaces.is_empty(), "only a user has namespaces");
        ensure!(self.role != Role::Agent || !self.nodes.is_empty(), "an agent needs at least one node name");
        ensure!(self.role == Role::Agent || self.nodes.is_empty(), "only an agent has nodes");
        let submits = matches!(self.role, Role::User | Role::Admin);
        ensure!(submits || self.run_as.is_none(), "only a user or an admin runs jobs, and has `run_as`");
        let inner_star = |node: &&String| node.strip_suffix('*').unwrap_or(node).contains('*');
        if let Some(pattern) = self.nodes.iter().find(inner_star) {
            bail!("`{pattern}` may have `*` only at its end");
        }
        let is_hash = |grant: &Grant| hex::decode(&grant.sha256).is_ok_and(|hash| hash.len() == 32);
        ensure!(self.tokens.iter().all(is_hash), "`sha256` must be the token's hash, as 64 hexadecimal digits");
        Ok(())
    }
}
