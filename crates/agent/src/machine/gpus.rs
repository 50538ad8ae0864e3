//! What is known of one GPU, and what follows from the readings of all: their numbers and labels.

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Gpu {
    /// Empty if the device has never answered, or is only counted.
    pub uuid: String,
    pub model: Option<String>,
    /// In bytes.
    pub memory: Option<u64>,
    /// Domain, bus and device.
    pub pci_address: Option<(u32, u32, u32)>,
    /// Where the system counts the device's memory as its own.
    pub numa_node: Option<u32>,
    pub nvlink_domain: Option<String>,
    pub busy: bool,
    /// By MIG.
    pub split: bool,
    pub health: Health,
    /// CUDA's number for it, in the order of the PCI bus.
    pub ordinal: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) enum Health {
    #[default]
    Fine,
    /// It takes nothing new.
    Suspect(String),
    /// It also loses its bundles.
    Failed(String),
}

impl Gpu {
    /// The device as it last was, for when it cannot be read. One that has failed stays so.
    pub fn in_doubt(self, why: &str) -> Self {
        let health = if let Health::Failed(_) = self.health { self.health } else { Health::Suspect(why.into()) };
        Self { health, ordinal: None, ..self }
    }

    pub fn failed(self, why: String) -> Self {
        Self { health: Health::Failed(why), busy: false, ordinal: None, ..self }
    }
}

pub(super) enum Reading {
    Read(Gpu),
    Broken(String),
    /// It belongs to another container or job.
    Forbidden,
    /// An error that may lie with the device or with the driver.
    Unclear(String),
}

impl Reading {
    pub fn gpu(&self) -> Option<&Gpu> {
        if let Self::Read(gpu) = self { Some(gpu) } else { None }
    }
}

/// Gives each device its `ordinal`, where that is sure.
///
/// CUDA may or may not count a device that is broken or forbidden, which leaves all that follow it in doubt. Its place on
/// the bus is known only if the driver lists the devices in that order. With MIG, CUDA counts instances instead.
pub(super) fn number(readings: &mut [Reading]) {
    let gpus = || readings.iter().filter_map(Reading::gpu);
    let is_sound = |reading: &&Reading| reading.gpu().is_some_and(|gpu| !matches!(gpu.health, Health::Failed(_)));
    let sound = readings.iter().take_while(is_sound).count();
    let addresses: Vec<_> = gpus().filter_map(|gpu| gpu.pci_address).collect();
    let ordinals: Vec<usize> = if gpus().any(|gpu| gpu.split) {
        Vec::new()
    } else if addresses.is_sorted() {
        (0..sound).collect()
    } else if addresses.len() == readings.len() && sound == readings.len() {
        addresses.iter().map(|address| addresses.iter().filter(|other| *other < address).count()).collect()
    } else {
        Vec::new()
    };
    for (reading, ordinal) in readings.iter_mut().zip(ordinals) {
        if let Reading::Read(gpu) = reading {
            gpu.ordinal = Some(ordinal as u32);
        }
    }
}

/// Values hold nothing that a selector would need to quote. A label must be true of whichever device a bundle gets.
pub(super) fn labels(gpus: &[Gpu]) -> impl Iterator<Item = (&'static str, String)> {
    let shared = |value: fn(&Gpu) -> Option<String>, if_mixed: Option<&str>| {
        // A device that takes no work does not count if it has nothing to say.
        let telling = gpus.iter().filter(|gpu| gpu.health == Health::Fine || value(gpu).is_some());
        let mut values = telling.map(value);
        let first = values.next()?;
        if values.all(|other| other == first) { first } else { if_mixed.map(Into::into) }
    };
    let model = |gpu: &Gpu| {
        let words = gpu.model.as_ref()?.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
        Some(words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")).filter(|model| !model.is_empty())
    };
    let memory = |gpu: &Gpu| Some(format!("{}GiB", gpu.memory?.saturating_add(1 << 29) >> 30));
    [
        ("gpu-model", shared(model, Some("mixed"))),
        ("gpu-memory", shared(memory, Some("mixed"))),
        // To `within`, all nodes that were `mixed` would be one domain.
        ("nvlink-domain", shared(|gpu| gpu.nvlink_domain.clone(), None)),
    ]
    .into_iter()
    .filter_map(|(label, value)| Some((label, value?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_given_only_where_it_cannot_name_another_device() {
        // A digit is a bus, `_` a device on an unknown one, `m` one under MIG, and `x` a lost one.
        for (buses, expected) in [
            ("123", "012"),
            ("___", "012"),
            ("312", "201"),
            ("1x3", "0--"),
            ("31x", "---"),
            ("3_1", "---"),
            ("1m", "--"),
        ] {
            let reading = |bus: char| match bus {
                'x' => Reading::Broken(String::new()),
                _ => {
                    let pci_address = bus.to_digit(10).map(|bus| (0, bus, 0));
                    Reading::Read(Gpu { pci_address, split: bus == 'm', ..Gpu::default() })
                }
            };
            let mut readings: Vec<_> = buses.chars().map(reading).collect();
            number(&mut readings);
            let digit = |reading: &Reading| char::from_digit(reading.gpu()?.ordinal?, 10);
            assert_eq!(readings.iter().map(|it| digit(it).unwrap_or('-')).collect::<String>(), expected, "{buses}");
        }
    }

    #[test]
    fn labels_can_be_selected_and_never_mislead() {
        let gpu = |model: &str, domain: &str| Gpu {
            model: Some(model.into()),
            memory: Some(81_559 << 20),
            nvlink_domain: Some(domain.into()),
            ..Gpu::default()
        };
        let values = |gpus: &[Gpu]| labels(gpus).map(|(_, value)| value).collect::<Vec<_>>();
        let (h100, dead) = (gpu("NVIDIA H100 (80GB, HBM3)", "d.1"), Gpu::default().failed(String::new()));
        assert_eq!(values(&[dead, h100.clone(), h100.clone()]), ["NVIDIA-H100-80GB-HBM3", "80GiB", "d.1"]);
        assert_eq!(values(&[h100, gpu("A100", "d.2")]), ["mixed", "80GiB"]);
        assert_eq!(values(&[gpu("\u{fffd}", "d.1")]), ["80GiB", "d.1"]);
        assert!(values(&[]).is_empty());
    }
}
