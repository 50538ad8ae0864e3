//! The limits that cgroups of either version put on this process.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::Compute;

/// Cuts `compute` down to the tightest limit of this process's cgroups and their ancestors. `root` is `/`.
pub(super) fn limit(mut compute: Compute, root: &Path) -> Result<Compute, String> {
    for folder in folders(root)? {
        let v1_period = read(&folder.join("cpu.cfs_period_us"), |text| text.parse::<u64>().ok())?;
        let v1_quota = |text: &str| millicpus(text, v1_period?);
        let v2_quota =
            |text: &str| text.split_once(' ').and_then(|(quota, period)| millicpus(quota, period.parse().ok()?));
        let cpu_limits = [
            read(&folder.join("cpu.max"), v2_quota)?,
            read(&folder.join("cpu.cfs_quota_us"), v1_quota)?,
            read(&folder.join("cpuset.cpus.effective"), listed_millicpus)?,
            read(&folder.join("cpuset.effective_cpus"), listed_millicpus)?,
        ];
        let memory_limits =
            [read(&folder.join("memory.max"), number)?, read(&folder.join("memory.limit_in_bytes"), number)?];
        compute.millicpus = cpu_limits.into_iter().flatten().fold(compute.millicpus, u64::min);
        compute.memory = memory_limits.into_iter().flatten().fold(compute.memory, u64::min);
    }
    // `taskset` and Slurm's affinity narrow the CPUs without any cgroup.
    let affinity = read(&root.join("proc/self/status"), |status| {
        listed_millicpus(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap_or("").trim())
    })?;
    compute.millicpus = affinity.into_iter().fold(compute.millicpus, u64::min);
    Ok(compute)
}

/// The folders of this process's cgroups, and of the ancestors that are mounted.
fn folders(root: &Path) -> Result<Vec<PathBuf>, String> {
    let own = stook_runner::cgroups::memberships(root)?;
    Ok(own.iter().flat_map(|own| own.below.ancestors().map(|ancestor| own.top.join(ancestor))).collect())
}

/// A missing file is no limit. One that cannot be read or understood is a failure.
fn read<T>(path: &Path, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
    match fs::read(path) {
        Ok(bytes) => {
            let value = parse(String::from_utf8_lossy(&bytes).trim());
            value.map(Some).ok_or_else(|| format!("{} is not in the known form", path.display()))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("{}: {error}", path.display())),
    }
}

fn number(text: &str) -> Option<u64> {
    if matches!(text, "max" | "-1") { Some(u64::MAX) } else { text.parse().ok() }
}

fn millicpus(quota: &str, period: u64) -> Option<u64> {
    number(quota)?.saturating_mul(1000).checked_div(period)
}

/// Counts a list such as `0-3,8`. An empty one sets no limit.
fn listed_millicpus(list: &str) -> Option<u64> {
    let size = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(1000 * (u64::from(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?) + 1))
    };
    if list.is_empty() { Some(u64::MAX) } else { list.split(',').map(size).sum() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;
    const V2_MOUNT: (&str, &str) =
        ("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate");

    /// What is left of 64 CPUs and 256 GiB, in thousandths of a CPU and GiB.
    fn limited(files: &[(&str, &str)]) -> Result<(u64, u64), String> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let compute = limit(Compute { millicpus: 64_000, memory: 256 * GIB }, root.path())?;
        Ok((compute.millicpus, compute.memory / GIB))
    }

    #[test]
    fn a_system_without_cgroups_has_no_limit() {
        assert_eq!(limited(&[]), Ok((64_000, 256)));
    }

    #[test]
    fn v2_takes_the_tightest_ancestor_and_ignores_siblings() {
        let tree = [
            V2_MOUNT,
            ("proc/self/cgroup", "0::/kubepods/pod1/agent"),
            ("sys/fs/cgroup/kubepods/memory.max", "8589934592"),
            ("sys/fs/cgroup/kubepods/pod1/cpu.max", "250000 100000"),
            ("sys/fs/cgroup/kubepods/pod1/agent/cpu.max", "max 100000"),
            ("sys/fs/cgroup/kubepods/pod1/agent/memory.max", "max"),
            ("sys/fs/cgroup/kubepods/pod2/cpu.max", "1000 100000"),
        ];
        assert_eq!(limited(&tree), Ok((2500, 8)));
    }

    #[test]
    fn v2_in_a_cgroup_namespace_keeps_to_the_cpuset() {
        let tree = [
            V2_MOUNT,
            ("proc/self/cgroup", "0::/"),
            ("sys/fs/cgroup/cpu.max", "1600000 100000"),
            ("sys/fs/cgroup/cpuset.cpus.effective", "0-3,8,10-11"),
            ("sys/fs/cgroup/memory.max", "1099511627776"),
        ];
        assert_eq!(limited(&tree), Ok((7000, 256)));
    }

    #[test]
    fn v1_in_a_container_finds_its_cgroup_at_the_mount_point() {
        let mounts = "1 0 0:1 /docker/a\\134x2db /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n\
                      2 0 0:2 /docker/a\\134x2db /sys/fs/cgroup/memory ro master:3 - cgroup cgroup rw,memory";
        let tree = [
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", "4:memory:/docker/a\\x2db\n3:cpu,cpuacct:/docker/a\\x2db"),
            ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "25000"),
            ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "2147483648"),
        ];
        assert_eq!(limited(&tree), Ok((500, 2)));
    }

    #[test]
    fn a_hybrid_host_matches_each_controller_with_its_own_cgroup() {
        let mounts = "1 0 0:1 / /cg/cpu rw - cgroup cgroup rw,cpu\n\
                      2 0 0:2 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
                      3 0 0:3 / /cg/memory rw - cgroup cgroup rw,memory\n\
                      4 0 0:4 / /cg/unified rw - cgroup2 cgroup2 rw";
        let tree = [
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", "3:memory:/\n2:cpuset:/slurm/job_7\n1:cpu:/\n0::/user.slice"),
            ("cg/cpu/cpu.cfs_quota_us", "-1"),
            ("cg/cpu/cpu.cfs_period_us", "100000"),
            ("cg/cpuset/slurm/job_7/cpuset.effective_cpus", "16-27"),
            ("cg/memory/memory.limit_in_bytes", "9223372036854771712"),
            ("cg/memory/slurm/job_7/memory.limit_in_bytes", "1073741824"),
        ];
        assert_eq!(limited(&tree), Ok((12_000, 256)));
    }

    #[test]
    fn affinity_narrows_but_never_widens() {
        let allowed =
            |list: &str| limited(&[("proc/self/status", &format!("Name:\tstook\nCpus_allowed_list:\t{list}"))]);
        assert_eq!(allowed("2,4"), Ok((2000, 256)));
        assert_eq!(allowed("0-511"), Ok((64_000, 256)));
    }

    #[test]
    fn a_limit_that_cannot_be_understood_is_a_failure() {
        let problem = limited(&[V2_MOUNT, ("proc/self/cgroup", "0::/"), ("sys/fs/cgroup/memory.max", "")]).unwrap_err();
        assert!(problem.ends_with("memory.max is not in the known form"), "{problem}");
    }
}
