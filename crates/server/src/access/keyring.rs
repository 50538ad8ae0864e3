//! Finds the caller behind a token, and follows changes to the credentials file.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
};

use axum::http::{HeaderMap, header::AUTHORIZATION};
use base64::{Engine, prelude::BASE64_STANDARD};
use hashbrown::HashMap;
use jiff::Timestamp;
use parking_lot::RwLock;

use super::{
    Caller, Credential, Credentials,
    caller::{Identity, Proof},
    credentials::hash,
};
use crate::Failure;

pub struct Keyring {
    path: PathBuf,
    credentials: RwLock<Credentials>,
    by_hash: RwLock<HashMap<Vec<u8>, Arc<Identity>>>,
}

impl Keyring {
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        let keyring = Self { path, credentials: RwLock::default(), by_hash: RwLock::default() };
        keyring.reload().map(|()| keyring)
    }

    /// If the file cannot be read, the last good one stays in force, and its tokens still expire.
    pub fn reload(&self) -> anyhow::Result<()> {
        let outcome = Credentials::read(&self.path).map(|credentials| *self.credentials.write() = credentials);
        let (now, mut earlier, mut current) = (Timestamp::now(), self.by_hash.read().clone(), HashMap::new());
        for credential in &self.credentials.read().credentials {
            let rights = Arc::new(Credential { tokens: Vec::new(), ..credential.clone() });
            let grants = credential.tokens.iter().filter(|grant| grant.holds_at(now));
            for hash in grants.filter_map(|grant| hex::decode(&grant.sha256).ok()) {
                let unchanged = earlier.get(&hash).is_some_and(|identity| identity.credential == rights);
                let kept = unchanged.then(|| earlier.remove(&hash)).flatten();
                let identity = kept.unwrap_or_else(|| Identity::new(rights.clone(), Proof::Token).into());
                current.insert(hash, identity);
            }
        }
        *self.by_hash.write() = current;
        earlier.values().for_each(|identity| identity.revoked.store(true, Ordering::Relaxed));
        outcome
    }

    /// Reads `Bearer TOKEN` or, for browsers, `Basic` with the token as the password.
    pub fn caller(&self, headers: &HeaderMap) -> Result<Caller, Failure> {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let hash = match header {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => hash(token.trim().as_bytes()),
            Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => {
                let pair = BASE64_STANDARD.decode(pair.trim()).unwrap_or_default();
                hash(pair.rsplit(|byte| *byte == b':').next().unwrap_or_default())
            }
            _ => return Err(Failure::Unauthenticated("this server needs a token, as `authorization: Bearer TOKEN`")),
        };
        let identity = self.by_hash.read().get(hash.as_ref()).cloned();
        Ok(Caller(Some(identity.ok_or(Failure::Unauthenticated("the token is unknown or has expired"))?)))
    }
}
