//! Finds the cgroups that this process is in.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

/// This process's place in one hierarchy.
pub struct Membership {
    /// Where the hierarchy, or the part of it that can be seen, is mounted.
    pub top: PathBuf,
    pub below: PathBuf,
    pub version_2: bool,
}

/// `root` is `/`.
pub fn memberships(root: &Path) -> Result<Vec<Membership>, String> {
    let text = |file: &str| match fs::read(root.join(file)) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(format!("{}: {error}", root.join(file).display())),
    };
    let (lines, mounts) = (text("proc/self/cgroup")?, text("proc/self/mountinfo")?);
    let mut found = Vec::new();
    for mount in mounts.lines().filter_map(Mount::parse) {
        for (controllers, cgroup) in lines.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')) {
            let below = Path::new(cgroup).strip_prefix(&mount.cgroup).ok().filter(|_| mount.serves(controllers));
            // `..` marks a cgroup outside this cgroup namespace, which cannot be seen.
            let below = below.filter(|below| below.components().all(|part| part != Component::ParentDir));
            found.extend(below.map(|below| Membership {
                top: root.join(mount.point.trim_start_matches('/')),
                below: below.into(),
                version_2: mount.v1_options.is_none(),
            }));
        }
    }
    Ok(found)
}

struct Mount<'a> {
    /// The cgroup that appears at `point`. In a container it is often the container's own.
    cgroup: String,
    point: String,
    /// Those of version 1 name their controllers among their options.
    v1_options: Option<&'a str>,
}

impl<'a> Mount<'a> {
    /// Reads a line of `mountinfo`, as `proc_pid_mountinfo(5)` describes it.
    fn parse(line: &'a str) -> Option<Self> {
        let (place, source) = line.split_once(" - ")?;
        let unescape = |path: &str| path.replace(r"\040", " ").replace(r"\134", r"\");
        let (mut place, mut source) = (place.split(' ').skip(3).map(unescape), source.split(' '));
        let v1_options = match source.next()? {
            "cgroup2" => None,
            "cgroup" => Some(source.nth(1)?),
            _ => return None,
        };
        Some(Self { cgroup: place.next()?, point: place.next()?, v1_options })
    }

    fn serves(&self, controllers: &str) -> bool {
        self.v1_options.map_or(controllers.is_empty(), |options| {
            controllers.split(',').any(|controller| options.split(',').any(|option| option == controller))
        })
    }
}
