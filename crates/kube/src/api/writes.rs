//! Carries out the controller's actions, and brings back the answers.

use std::{sync::Arc, time::Duration};

use futures_util::future::{join_all, try_join_all};
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use stook_server::Desk;
use tokio::sync::{Semaphore, mpsc::UnboundedSender};

use super::{Api, Failure, JSON};
use crate::{
    controller::{Action, Eviction, Input, PodRef, Preparation, Report},
    objects::{EVICTION_MARK, GroupApi, Key, SELECTED_NODE},
};

const MERGE: &str = "application/merge-patch+json";
const STRATEGIC_MERGE: &str = "application/strategic-merge-patch+json";
/// Each request under way takes a connection.
const CONNECTIONS: usize = 48;

#[derive(Clone)]
pub struct Writer {
    api: Api,
    desk: Desk,
    inputs: UnboundedSender<Input>,
    turns: Arc<Semaphore>,
}

fn pod_path(pod: &PodRef, part: &str) -> String {
    format!("/api/v1/namespaces/{}/pods/{}/{part}", pod.key.namespace, pod.key.name)
}

/// In the form that Kubernetes keeps.
fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

impl Writer {
    pub fn new(api: Api, desk: Desk, inputs: UnboundedSender<Input>) -> Self {
        Self { api, desk, inputs, turns: Semaphore::new(CONNECTIONS).into() }
    }

    async fn write(&self, method: Method, path: &str, kind: &str, body: Value) -> Result<(), Failure> {
        let _turn = self.turns.acquire().await;
        if !self.desk.is_current() {
            return Err(Failure::Unknown("this server no longer leads".into()));
        }
        self.api.write(method, path, kind, &body).await.map(drop)
    }

    pub async fn carry_out(self, action: Action) {
        let input = match action {
            Action::Bind { pod, node } => {
                let binding = json!({"metadata": {"name": pod.key.name, "uid": pod.uid}, "target": {"name": node}});
                let answer = self.write(Method::POST, &pod_path(&pod, "binding"), JSON, binding).await;
                Input::Bound(pod, answer.into())
            }
            Action::Prepare { pod, node, claims } => {
                Input::Prepared(pod, try_join_all(claims.iter().map(|claim| self.prepare(claim, &node))).await.into())
            }
            Action::Tell { pod, version, message, is_first } => {
                let mut condition = json!({
                    "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message,
                });
                if is_first {
                    condition["lastTransitionTime"] = now().into();
                }
                // The version keeps it from landing on a pod that has been bound since.
                let patch = json!({"metadata": {"resourceVersion": version}, "status": {"conditions": [condition]}});
                let answer = self.write(Method::PATCH, &pod_path(&pod, "status"), STRATEGIC_MERGE, patch).await;
                Input::Reported(Report::Condition(pod.key), answer.into())
            }
            Action::Warn { pod, message } => Input::Reported(
                Report::Event(pod.key.clone()),
                self.event(&pod, "FailedScheduling", &message).await.into(),
            ),
            Action::SetStatus { api, gang, status } => {
                let Key { namespace, name } = &gang.key;
                let version = if api == GroupApi::Volcano { "v1beta1" } else { "v1alpha1" };
                let path = format!("/apis/{}/{version}/namespaces/{namespace}/podgroups/{name}/status", api.name());
                Input::Reported(
                    Report::Status(gang),
                    self.write(Method::PATCH, &path, MERGE, json!({"status": status})).await.into(),
                )
            }
            Action::Evict(eviction) => match self.evict(&eviction).await {
                Ok(()) => return,
                Err((by, why)) => Input::EvictionRefused { eviction, by, why: why.to_string() },
            },
        };
        _ = self.inputs.send(input);
    }

    async fn prepare(
        &self,
        Preparation { claim, claim_uid, volume, version }: &Preparation,
        node: &str,
    ) -> Result<(), Failure> {
        let (path, patch) = match volume {
            Some(volume) => {
                let metadata =
                    json!({"resourceVersion": version, "annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}});
                let claim = json!({
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": claim.namespace, "name": claim.name,
                    "uid": claim_uid,
                });
                (
                    format!("/api/v1/persistentvolumes/{volume}"),
                    json!({"metadata": metadata, "spec": {"claimRef": claim}}),
                )
            }
            None => (
                format!("/api/v1/namespaces/{}/persistentvolumeclaims/{}", claim.namespace, claim.name),
                json!({"metadata": {"resourceVersion": version, "annotations": {SELECTED_NODE: node}}}),
            ),
        };
        self.write(Method::PATCH, &path, MERGE, patch).await
    }

    async fn event(&self, pod: &PodRef, reason: &str, message: &str) -> Result<(), Failure> {
        let Key { namespace, name } = &pod.key;
        let event = json!({
            "metadata": {"generateName": format!("{}-", name[..name.len().min(200)].trim_end_matches(['.', '-']))},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": pod.uid},
            "type": "Warning", "reason": reason, "message": message, "source": {"component": "stook"},
            "count": 1, "firstTimestamp": now(), "lastTimestamp": now(),
        });
        self.write(Method::POST, &format!("/api/v1/namespaces/{namespace}/events"), JSON, event).await
    }

    /// Tries every pod first, and fails if one is refused. After that it does not give up, so no gang is left split.
    async fn evict(&self, Eviction { gangs, why }: &Eviction) -> Result<(), (PodRef, Failure)> {
        let pods = || gangs.iter().flat_map(|(_, pods)| pods);
        try_join_all(pods().map(async |pod| self.ask_to_evict(pod, true).await.map_err(|why| (pod.clone(), why))))
            .await?;
        let mark = async |pod: &PodRef| {
            let condition =
                json!({"type": EVICTION_MARK, "status": "True", "message": why, "lastTransitionTime": now()});
            let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}});
            _ = self.write(Method::PATCH, &pod_path(pod, "status"), STRATEGIC_MERGE, patch).await;
        };
        join_all(gangs.iter().filter(|(_, pods)| pods.len() > 1).flat_map(|(_, pods)| pods).map(mark)).await;
        join_all(pods().map(|pod| self.insist(pod))).await;
        join_all(pods().map(|pod| self.event(pod, "Evicted", why))).await;
        Ok(())
    }

    async fn insist(&self, pod: &PodRef) {
        let mut rest = Duration::from_millis(250);
        while let Err(why) = self.ask_to_evict(pod, false).await {
            if rest == Duration::from_secs(2) {
                tracing::warn!("pod `{}` is not evicted yet: {why}", pod.key);
            }
            tokio::time::sleep(rest).await;
            rest = (rest * 2).min(Duration::from_secs(10));
        }
    }

    async fn ask_to_evict(&self, pod: &PodRef, is_trial: bool) -> Result<(), Failure> {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.key.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        let path = pod_path(pod, if is_trial { "eviction?dryRun=All" } else { "eviction" });
        match self.write(Method::POST, &path, JSON, eviction).await {
            // It is gone, or another pod has its name.
            Err(Failure::Refused(404, _)) => Ok(()),
            Err(Failure::Refused(409, why)) if why.contains("UID") => Ok(()),
            outcome => outcome,
        }
    }
}
