//! Keeps the memory of GPUs out of the machine's. On GH200 and GB200, Linux counts each GPU as a NUMA node.

use std::{collections::BTreeSet, fs, io, path::Path};

/// The bytes in all NUMA nodes but the `gpus`, or `None` if none of those has memory of its own. `root` is `/`.
///
/// A sum and not a difference, since a GPU's memory comes and goes with its driver.
pub(super) fn memory_beside(gpus: &BTreeSet<u32>, root: &Path) -> io::Result<Option<u64>> {
    let folder = root.join("sys/devices/system/node");
    if gpus.is_empty() || !folder.exists() {
        return Ok(None);
    }
    let (mut bytes, mut any_left_out) = (0, false);
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let number = entry.file_name().to_str().and_then(|name| name.strip_prefix("node")?.parse().ok());
        let Some(number) = number else { continue };
        let read = |file| fs::read_to_string(entry.path().join(file));
        if gpus.contains(&number) && read("cpulist")?.trim().is_empty() {
            any_left_out = true;
            continue;
        }
        let meminfo = read("meminfo")?;
        let total = meminfo.split_whitespace().skip_while(|word| *word != "MemTotal:").nth(1);
        let kibibytes = total.and_then(|total| total.parse::<u64>().ok());
        bytes += 1024 * kibibytes.ok_or_else(|| io::Error::other(format!("NUMA node {number} has no MemTotal")))?;
    }
    Ok(any_left_out.then_some(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_node_that_is_a_gpu_is_left_out() {
        let root = tempfile::tempdir().unwrap();
        // A processor, a GPU, and memory on an expansion card.
        for (number, cpus, kibibytes) in [(0, "0-71", 400), (1, "", 96), (2, "", 50)] {
            let node = root.path().join(format!("sys/devices/system/node/node{number}"));
            fs::create_dir_all(&node).unwrap();
            fs::write(node.join("cpulist"), format!("{cpus}\n")).unwrap();
            let meminfo = format!("Node {number} MemTotal:   {kibibytes} kB\nNode {number} MemFree:  1 kB\n");
            fs::write(node.join("meminfo"), meminfo).unwrap();
        }
        fs::write(root.path().join("sys/devices/system/node/online"), "0-2").unwrap();
        let beside = |gpus: &[u32]| memory_beside(&gpus.iter().copied().collect(), root.path()).unwrap();
        assert_eq!([beside(&[1]), beside(&[0]), beside(&[9]), beside(&[])], [Some(450 << 10), None, None, None]);
    }
}
