//! Finds out what this machine has.
//!
//! Invariant: a detection that fails changes no report, since a smaller one would cost the node its bundles.

mod cgroup;
mod gpus;
mod nvml;

use std::{env, path::Path, thread, time::Duration};

use stook_client::v1::{GpuReport, NodeReport};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};
use tokio::sync::watch;

use self::{
    gpus::{Gpu, Inventory},
    nvml::Driver,
};
use crate::Reports;

const DETECT_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DetectionError {
    #[error("cannot tell this machine's host name: {0}")]
    HostName(String),
    #[error("cannot detect CPUs and memory: {0}")]
    Compute(String),
    #[error("cannot detect GPUs: {0}")]
    Gpus(String),
}

/// The default name of this machine's node.
pub fn host_name() -> Result<String, DetectionError> {
    System::host_name().map_err(|error| DetectionError::HostName(error.to_string()))
}

pub struct Machine {
    /// What the operator says. Its resources and labels take the place of detected ones, but for the GPU count.
    pub stated: NodeReport,
    /// Report no more than this many real GPUs, or this many as a bare count on a machine without any.
    pub gpu_count: Option<usize>,
    /// Ignore the limits of the agent's own cgroup, for an agent in a container that speaks for its host.
    pub whole_machine: bool,
}

impl Machine {
    /// Detects the machine now, and then every two seconds on a thread of its own, since a driver call can hang.
    pub fn watch(self) -> Result<Reports, DetectionError> {
        let visible = env::var_os("CUDA_VISIBLE_DEVICES").map(|list| list.to_string_lossy().into_owned());
        let (mut driver, mut inventory) = (Driver::default(), Inventory::new(visible, self.gpu_count));
        let wants_gpus = inventory.wants_any();
        let mut detect_gpus = move || if wants_gpus { inventory.update(driver.read()?) } else { Ok(Vec::new()) };

        let (mut compute, mut gpus) = (LastGood::new(self.compute()?), LastGood::new(detect_gpus()?));
        let (sender, reports) = watch::channel(vec![self.report(&compute.value, &gpus.value)]);
        thread::spawn(move || {
            while !sender.is_closed() {
                thread::sleep(DETECT_EVERY);
                let report = self.report(compute.update(self.compute()), gpus.update(detect_gpus()));
                sender.send_if_modified(|known| std::mem::replace(&mut known[0], report) != known[0]);
            }
        });
        Ok(reports)
    }

    fn states(&self, resource: &str) -> bool {
        self.stated.resources.keys().any(|name| name.eq_ignore_ascii_case(resource))
    }

    fn compute(&self) -> Result<Compute, DetectionError> {
        if self.states("CPU") && self.states("memory") {
            return Ok(Compute::default());
        }
        let wanted = RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(wanted).map_err(|error| DetectionError::Compute(error.to_string()))?;
        let mut compute = Compute { millicpus: 1000 * system.cpus().len() as u64, memory: system.total_memory() };
        if !self.whole_machine {
            compute = cgroup::limit(compute, Path::new("/")).map_err(DetectionError::Compute)?;
        }
        if compute.millicpus == 0 || compute.memory == 0 {
            return Err(DetectionError::Compute("the system reports none".into()));
        }
        Ok(compute)
    }

    fn report(&self, compute: &Compute, gpus: &[Gpu]) -> NodeReport {
        let mut report = self.stated.clone();
        let cpus = (compute.millicpus as f64 / 1000.0).to_string();
        for (resource, amount) in [("CPU", cpus), ("memory", compute.memory.to_string())] {
            if !self.states(resource) {
                report.resources.insert(resource.into(), amount);
            }
        }

        let gpu_count = if gpus.is_empty() { self.gpu_count.unwrap_or(0) } else { gpus.len() };
        if gpu_count > 0 {
            report.resources.insert("GPU".into(), gpu_count.to_string());
        }
        report.gpus = gpus
            .iter()
            .map(|gpu| GpuReport { uuid: gpu.uuid.clone(), unhealthy: gpu.fault.is_some(), ..GpuReport::default() })
            .collect();
        report.busy_gpus = (0..).zip(gpus).filter(|(_, gpu)| gpu.busy).map(|(position, _)| position).collect();
        for (label, value) in gpus::labels(gpus) {
            report.labels.entry(label.into()).or_insert(value);
        }
        report
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Compute {
    millicpus: u64,
    /// In bytes.
    memory: u64,
}

struct LastGood<T> {
    value: T,
    failing: bool,
}

impl<T> LastGood<T> {
    fn new(value: T) -> Self {
        Self { value, failing: false }
    }

    fn update(&mut self, detected: Result<T, DetectionError>) -> &T {
        let was_failing = std::mem::replace(&mut self.failing, detected.is_err());
        match detected {
            Ok(value) => self.value = value,
            Err(error) if !was_failing => tracing::warn!("{error}; repeating the last good report"),
            Err(_) => {}
        }
        &self.value
    }
}
