//! The `Autoscaler` service.

use std::time::Duration;

use stook_api::{method, v1};

use crate::{Client, Result, call::SLOW, merge::Merged};

impl Client {
    /// With node types, the answer also says how many of each to add.
    pub async fn get_demand(&self, node_types: Vec<v1::NodeType>) -> Result<v1::GetDemandResponse> {
        self.unary_held(method::GET_DEMAND, &v1::GetDemandRequest { node_types }, SLOW).await
    }

    /// Replaces the list of nodes on their way. It stands for a minute.
    pub async fn announce_pending_nodes(&self, pending: Vec<v1::PendingNodes>) -> Result<()> {
        self.unary(method::ANNOUNCE_PENDING_NODES, &v1::AnnouncePendingNodesRequest { pending }).await.map(drop)
    }

    /// Replaces the standing request that the cluster be large enough for these bundles.
    pub async fn request_resources(&self, mut bundles: Vec<v1::Bundle>) -> Result<()> {
        let merged = Merged::new(&mut bundles);
        let request = v1::RequestResourcesRequest { bundles };
        merged.locate(self.unary(method::REQUEST_RESOURCES, &request).await.map(drop))
    }

    /// Idle nodes that can all go together, longest idle first.
    pub async fn list_removable_nodes(&self, idle_for: Duration) -> Result<Vec<String>> {
        self.list_removable_nodes_given(idle_for, Vec::new()).await
    }

    /// The same, less the nodes that a group needs which fits only with more of `node_types`.
    pub async fn list_removable_nodes_given(
        &self,
        idle_for: Duration,
        node_types: Vec<v1::NodeType>,
    ) -> Result<Vec<String>> {
        let request = v1::ListRemovableNodesRequest { idle_for: Some(idle_for.into()), node_types };
        let response = self.unary_held(method::LIST_REMOVABLE_NODES, &request, SLOW).await?;
        Ok(response.nodes)
    }
}
