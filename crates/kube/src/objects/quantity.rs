//! Kubernetes' quantities and resource names, as stook's.

use stook_core::{Amount, Name, ONE, Resource, Resources, Total, limits};

use super::{AMD_GPU, Map, NVIDIA_GPU};

pub const PODS: Resource = Resource::Custom(arcstr::literal!("pods"));

/// In Kubernetes a bare suffix is always a power of ten, while stook refuses it as ambiguous.
pub fn plain_number(quantity: &str) -> String {
    let powers = [('n', -9), ('u', -6), ('m', -3), ('k', 3), ('M', 6), ('G', 9), ('T', 12), ('P', 15), ('E', 18)];
    let scaled =
        powers.into_iter().find_map(|(suffix, power)| Some(format!("{}e{power}", quantity.strip_suffix(suffix)?)));
    scaled.unwrap_or_else(|| quantity.into())
}

/// Rounded up to whole units, as the kubelet does. The API server has checked the form, so only the size can be wrong.
pub fn whole_units(quantity: &str) -> i128 {
    let total = Total::parse(&plain_number(quantity), &Resource::Memory);
    total.map_or(i128::MAX, |total| (total.0 as u128).div_ceil(ONE as u128) as i128)
}

fn amount(quantity: &str, resource: &Resource) -> Amount {
    let most = Amount::whole(limits::AMOUNT);
    match resource {
        Resource::Cpu => Amount::parse(&plain_number(quantity), resource).unwrap_or(most),
        _ => Amount::whole(whole_units(quantity).min(limits::AMOUNT.into()) as i64),
    }
}

/// The resource that Kubernetes calls so.
pub fn resource(name: &Name) -> Resource {
    match name.as_str() {
        "cpu" => Resource::Cpu,
        "memory" => Resource::Memory,
        NVIDIA_GPU | AMD_GPU => Resource::Gpu,
        _ => Resource::Custom(name.clone()),
    }
}

/// Of two makes of GPU, NVIDIA's count.
pub fn resources(quantities: &Map) -> Resources {
    let read = |(name, quantity): (&Name, &Name)| (resource(name), amount(quantity, &resource(name)));
    quantities.iter().map(read).filter(|(_, amount)| *amount > Amount::ZERO).collect()
}

/// The kind of device that `resources` reads as GPU.
pub fn gpu_make(quantities: &Map) -> Option<&'static str> {
    [NVIDIA_GPU, AMD_GPU].into_iter().find(|make| quantities.get(*make).is_some_and(|count| whole_units(count) > 0))
}

/// Raises each amount to at least that of `other`.
pub fn raise(resources: &mut Resources, other: &Resources) {
    other.iter().for_each(|(resource, amount)| resources.set(resource, amount.max(resources.get(resource))));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_as_the_kubelet_reads_them() {
        let read =
            |name: &str, text: &str| resources(&[(name.into(), text.into())].into()).get(&resource(&name.into()));
        assert_eq!(read("cpu", "7500m"), Amount(75_000));
        assert_eq!(read("cpu", "1k"), Amount::whole(1000));
        assert_eq!(read("memory", "1G"), Amount::whole(1_000_000_000));
        assert_eq!(read("memory", "1181116006400m"), Amount::whole(1_181_116_007));
        assert_eq!(read("hugepages-2Mi", "2Gi"), Amount::whole(2 << 30));
        assert_eq!(read("memory", "7Ei"), Amount::whole(limits::AMOUNT));
        assert_eq!(read("amd.com/gpu", "0"), Amount::ZERO);
    }
}
