//! Finds out what this machine has.
//!
//! Invariant: a detection that fails takes nothing out of the report, since a smaller one would cost the node its bundles.

mod cgroup;
mod gpus;
mod inventory;
mod numa;
mod nvml;
mod prober;

use std::{collections::BTreeSet, env, path::Path, thread, time::Duration};

use stook_client::v1::{GpuReport, NodeReport};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};
use tokio::sync::watch;

use self::{
    gpus::{Gpu, Health},
    inventory::Inventory,
    prober::Prober,
};
use crate::{Reports, environment};

const DETECT_EVERY: Duration = Duration::from_secs(2);
/// How long a driver that is already open may take to answer.
const DRIVER_PATIENCE: Duration = Duration::from_secs(5);
/// A first call starts each device, which takes seconds.
const FIRST_PATIENCE: Duration = Duration::from_mins(2);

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

/// The UUID of each device that this process can read, with CUDA's number for it where that is sure. `None` if there is
/// no driver to ask.
pub(crate) fn ordinals() -> Option<Vec<(String, Option<u32>)>> {
    let Ok(mut readings) = Prober::start().read(DRIVER_PATIENCE) else { return Some(Vec::new()) };
    gpus::number(&mut readings);
    let numbered = readings.iter().filter_map(|reading| reading.gpu()).map(|gpu| (gpu.uuid.clone(), gpu.ordinal));
    (!readings.is_empty()).then(|| numbered.collect())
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
    /// Detects the machine now, and then every two seconds.
    pub fn watch(self) -> Result<Reports, DetectionError> {
        let read = |name: &str| env::var_os(name).map(|list| list.to_string_lossy().into_owned());
        let counted = inventory::counted(self.gpu_count.unwrap_or(0), environment::device_list(read).as_deref());
        let mut inventory = Inventory::new(read("CUDA_VISIBLE_DEVICES"), self.gpu_count);
        let mut prober = inventory.wants_any().then(Prober::start);
        let mut detect_gpus = move |inventory: &mut Inventory, patience| {
            let readings = prober.as_mut().map_or(Ok(Vec::new()), |prober| prober.read(patience))?;
            Ok(inventory.update(readings)?.unwrap_or_else(|| counted.clone()))
        };

        let mut gpus = LastGood::new(detect_gpus(&mut inventory, FIRST_PATIENCE)?);
        let mut compute = LastGood::new(self.compute(&inventory.numa_nodes)?);
        let first = self.report(&compute.value, &gpus.value);
        log_problems(&[], &first.gpus);
        let (sender, reports) = watch::channel(vec![first]);
        thread::spawn(move || {
            while !sender.is_closed() {
                thread::sleep(DETECT_EVERY);
                gpus.update(detect_gpus(&mut inventory, DRIVER_PATIENCE));
                compute.update(self.compute(&inventory.numa_nodes));
                let doubt = |gpu: &Gpu| match &gpus.failure {
                    Some(failure) => gpu.clone().in_doubt(&failure.to_string()),
                    None => gpu.clone(),
                };
                let report = self.report(&compute.value, &gpus.value.iter().map(doubt).collect::<Vec<_>>());
                sender.send_if_modified(|known| {
                    log_problems(&known[0].gpus, &report.gpus);
                    std::mem::replace(&mut known[0], report) != known[0]
                });
            }
        });
        Ok(reports)
    }

    fn states(&self, resource: &str) -> bool {
        self.stated.resources.keys().any(|name| name.eq_ignore_ascii_case(resource))
    }

    fn compute(&self, gpu_numa_nodes: &BTreeSet<u32>) -> Result<Compute, DetectionError> {
        if self.states("CPU") && self.states("memory") {
            return Ok(Compute::default());
        }
        let wanted = RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(wanted).map_err(|error| DetectionError::Compute(error.to_string()))?;
        let mut compute = Compute { millicpus: 1000 * system.cpus().len() as u64, memory: system.total_memory() };
        let beside_gpus = numa::memory_beside(gpu_numa_nodes, Path::new("/"));
        compute.memory =
            beside_gpus.map_err(|error| DetectionError::Compute(error.to_string()))?.unwrap_or(compute.memory);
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

        if !gpus.is_empty() {
            report.resources.insert("GPU".into(), gpus.len().to_string());
        }
        report.gpus = gpus.iter().map(gpu_report).collect();
        report.busy_gpus = (0..).zip(gpus).filter(|(_, gpu)| gpu.busy).map(|(position, _)| position).collect();
        for (label, value) in gpus::labels(gpus) {
            report.labels.entry(label.into()).or_insert(value);
        }
        report
    }
}

fn gpu_report(gpu: &Gpu) -> GpuReport {
    let report = GpuReport { uuid: gpu.uuid.clone(), ordinal: gpu.ordinal, ..GpuReport::default() };
    // The server takes only short, plain text, and the driver's may be neither.
    let plain = |text: &str| text.chars().filter(|c| c.is_ascii_graphic() || *c == ' ').take(300).collect::<String>();
    match &gpu.health {
        Health::Fine => report,
        Health::Suspect(why) => GpuReport { suspect: true, problem: plain(why).trim().into(), ..report },
        Health::Failed(why) => GpuReport { unhealthy: true, problem: plain(why).trim().into(), ..report },
    }
}

fn log_problems(before: &[GpuReport], now: &[GpuReport]) {
    for (position, gpu) in now.iter().enumerate().filter(|(_, gpu)| gpu.unhealthy || gpu.suspect) {
        if before.get(position).is_none_or(|known| (known.unhealthy, &known.problem) != (gpu.unhealthy, &gpu.problem)) {
            let name = if gpu.uuid.is_empty() { format!("GPU {position}") } else { gpu.uuid.clone() };
            tracing::warn!(
                "{name} {}: {}",
                if gpu.unhealthy { "is unhealthy" } else { "takes nothing new" },
                gpu.problem
            );
        }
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
    failure: Option<DetectionError>,
}

impl<T> LastGood<T> {
    fn new(value: T) -> Self {
        Self { value, failure: None }
    }

    fn update(&mut self, detected: Result<T, DetectionError>) {
        let failure = detected.map(|value| self.value = value).err();
        if let (Some(failure), None) = (&failure, &self.failure) {
            tracing::warn!("{failure}; repeating the last good report");
        }
        self.failure = failure;
    }
}
