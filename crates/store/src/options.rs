//! The settings of a store.

use crate::EtcdTls;

#[derive(Debug, Clone)]
pub struct Options {
    /// Where clients reach this server, for standbys to pass on.
    pub advertise: String,
    pub etcd_tls: EtcdTls,
    /// The newest entries of the history are kept, up to both of these.
    pub history_events: usize,
    pub history_bytes: usize,
    /// The log is folded into a snapshot once it outgrows both this and the last snapshot.
    pub log_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            advertise: String::new(),
            etcd_tls: EtcdTls::default(),
            history_events: 100_000,
            history_bytes: 32 << 20,
            log_bytes: 16 << 20,
        }
    }
}
