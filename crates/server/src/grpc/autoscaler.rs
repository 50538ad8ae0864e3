//! The Autoscaler service. Forecasts run on a copy, off the engine thread.

use stook_api::v1::{self, autoscaler_server::Autoscaler};
use stook_wire::{
    parse::{self, Field},
    show,
};
use tonic::{Request, Response};

use super::{Answer, Api, HEAVY, abridge, at_most, offload, open, respond, valid};
use crate::{
    engine::{Demands, Engine},
    limits,
};

#[tonic::async_trait]
impl Autoscaler for Api {
    async fn get_demand(&self, request: Request<v1::GetDemandRequest>) -> Answer<v1::GetDemandResponse> {
        let (caller, v1::GetDemandRequest { node_types }) = open(request);
        at_most("node_types", &node_types, limits::NODE_TYPES)?;
        let types = valid(parse::node_types(&node_types))?;
        let permit = (!types.is_empty()).then(|| self.admit_slow_call()).transpose()?;
        let read = move |engine: &mut Engine| {
            let forecast = permit.map(|permit| engine.forecast(&caller).map(|forecast| (forecast, permit)));
            Ok((engine.demands(&caller)?, forecast.transpose()?))
        };
        let (Demands { waiting: mut demands, constraints, pending }, forecast) = self.call(read).await?;
        let work = move || {
            let mut growth = forecast.map(|(forecast, _permit)| forecast.growth(&types)).unwrap_or_default();
            let cuts = [&mut demands, &mut growth.unmet].map(|list| abridge::demands(list, limits::DEMAND_BYTES));
            (demands, growth, cuts)
        };
        let (demands, growth, [cut, unmet_cut]) = offload(HEAVY, work).await?;
        let weight = cut.weight + unmet_cut.weight + constraints.runs().len() + pending.len();
        respond(weight, move || v1::GetDemandResponse {
            demands: demands.iter().map(show::demand).collect(),
            constraints: show::bundles(&constraints),
            pending: pending.iter().map(show::pending_nodes).collect(),
            nodes_to_add: show::counts(&growth.nodes_to_add),
            unmet: growth.unmet.iter().map(show::demand).collect(),
            demands_left_out: cut.left_out,
            unmet_left_out: unmet_cut.left_out,
        })
        .await
    }

    async fn announce_pending_nodes(
        &self,
        request: Request<v1::AnnouncePendingNodesRequest>,
    ) -> Answer<v1::AnnouncePendingNodesResponse> {
        let (caller, request) = open(request);
        at_most("pending", &request.pending, limits::NODE_TYPES)?;
        let pending = valid(parse::each("pending", &request.pending, parse::pending_nodes))?;
        let announce = move |engine: &mut Engine| {
            engine.announce_pending(&caller, pending);
            Ok(v1::AnnouncePendingNodesResponse {})
        };
        Ok(Response::new(self.call(announce).await?))
    }

    async fn request_resources(
        &self,
        request: Request<v1::RequestResourcesRequest>,
    ) -> Answer<v1::RequestResourcesResponse> {
        let (caller, request) = open(request);
        let bundles = offload(request.bundles.len(), move || valid(parse::bundles(&request.bundles))).await??;
        let set = move |engine: &mut Engine| {
            engine.request_resources(&caller, bundles);
            Ok(v1::RequestResourcesResponse {})
        };
        Ok(Response::new(self.call(set).await?))
    }

    async fn list_removable_nodes(
        &self,
        request: Request<v1::ListRemovableNodesRequest>,
    ) -> Answer<v1::ListRemovableNodesResponse> {
        let (caller, request) = open(request);
        let idle_for = valid(parse::duration(&request.idle_for).field("idle_for"))?.unwrap_or_default();
        at_most("node_types", &request.node_types, limits::NODE_TYPES)?;
        let types = valid(parse::node_types(&request.node_types))?;
        let permit = self.admit_slow_call()?;
        let forecast = self.call(move |engine| engine.forecast(&caller)).await?;
        respond(HEAVY, move || {
            let _held = permit;
            v1::ListRemovableNodesResponse { nodes: show::names(&forecast.removable(idle_for, &types)) }
        })
        .await
    }
}
