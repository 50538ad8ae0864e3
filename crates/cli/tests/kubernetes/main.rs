//! The real binary as a scheduler, against a real API server whose nodes have no kubelet.
//!
//! stook always runs as the chart's service account. The tests need `etcd`, `helm`, `kubectl`, `kube-apiserver`,
//! `kube-controller-manager` and `kube-scheduler` on `PATH`, and skip without them unless `STOOK_TEST_KUBERNETES=required`.

mod churn;
mod differential;
mod evictions;
mod faults;
mod gangs;
mod objects;
mod plane;
mod relay;
mod reports;
mod starvation;
#[path = "../support/mod.rs"]
mod support;
mod volumes;
