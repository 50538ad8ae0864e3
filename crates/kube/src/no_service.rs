//! Stands in for `service` in a build without the scheduler.

use std::sync::Arc;

use stook_core::Name;
use stook_server::{Election, Server};

pub struct Kubernetes(std::convert::Infallible);

impl Kubernetes {
    pub async fn find(_: Vec<Name>) -> anyhow::Result<Self> {
        anyhow::bail!("this stook was built without the feature `kubernetes`")
    }

    pub fn election(&self) -> Arc<dyn Election> {
        match self.0 {}
    }

    pub fn run(self, _: &Server, _: &str, _: String) -> Running {
        match self.0 {}
    }
}

pub struct Running;

impl Running {
    pub async fn failed(&mut self) -> anyhow::Error {
        std::future::pending().await
    }

    pub async fn stop(self) {}
}
