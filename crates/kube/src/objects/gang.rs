//! The ways in which a gang is declared, each read into the same terms.

use std::{fmt, time::Duration};

use stook_core::{Name, checked_name, excerpt, limits, nearest};

use super::{GroupApi, Key, Map, Meta};

const GANG: &str = "stook/gang";
const SIZE: &str = "stook/gang-size";
pub(super) const WITHIN: &str = "stook/within";
const PREFER_WITHIN: &str = "stook/prefer-within";
const MAX_RUNTIME: &str = "stook/max-runtime";
const PREEMPTIBLE: &str = "stook/preemptible";
const ANNOTATIONS: [&str; 6] = [GANG, SIZE, WITHIN, PREFER_WITHIN, MAX_RUNTIME, PREEMPTIBLE];
const VOLCANO_SIZE: &str = "scheduling.volcano.sh/group-min-member";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// A pod by itself.
    Pod,
    Annotation,
    /// The pods of one Job, JobSet or other controller.
    Owner,
    Kueue,
    LeaderWorkerSet,
    PodGroup(GroupApi),
    /// Bound pods of another scheduler's.
    Foreign,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangKey {
    pub key: Key,
    pub source: Source,
    /// Tells apart the gangs that have had this name.
    pub uid: Name,
}

impl GangKey {
    pub fn of_pod_group(api: GroupApi, key: &Key) -> Self {
        Self { key: key.clone(), source: Source::PodGroup(api), uid: Name::new() }
    }
}

/// Unique in its namespace, and short enough for a request id.
impl fmt::Display for GangKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = match self.source {
            Source::Pod => "pod",
            Source::Annotation => "gang",
            Source::Owner => "owner",
            Source::Kueue => "kueue",
            Source::LeaderWorkerSet => "lws",
            Source::PodGroup(api) => api.name(),
            Source::Foreign => "foreign",
        };
        write!(f, "{source}:{}{}{}", self.key.name, if self.uid.is_empty() { "" } else { ":" }, self.uid)
    }
}

/// What a pod or a PodGroup says of its gang. Members that say nothing go by those that do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Terms {
    pub size: Option<u32>,
    pub within: Option<Name>,
    pub prefer_within: Option<Box<[Name]>>,
    pub max_runtime: Option<Duration>,
    pub preemptible: Option<bool>,
    pub stages: Option<Stages>,
}

/// How the other members may come only once this one runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stages {
    /// All the workers of a LeaderWorkerSet, after their leader.
    AfterLeader,
    /// The same with an exclusive topology, where they always do.
    OnlyAfterLeader,
    /// One after another, as those of a StatefulSet that Kueue has admitted.
    OneByOne,
}

impl Terms {
    pub(super) fn read(annotations: &Map) -> Result<Self, String> {
        if let Some(odd) = annotations.keys().find(|key| key.starts_with("stook/") && !ANNOTATIONS.contains(&&***key)) {
            let meant = nearest(odd, ANNOTATIONS).unwrap_or_default();
            return Err(format!("the annotation `{odd}` is unknown; the nearest is `{meant}`"));
        }
        // Kueue names the workload where it has chosen the domains itself, and its selectors then hold the pods to them.
        let is_open = !annotations.contains_key("kueue.x-k8s.io/workload");
        if is_open && annotations.contains_key("kueue.x-k8s.io/podset-slice-required-topology") {
            return Err("it asks for a topology for each slice, which only Kueue itself can assign".into());
        }
        let or_kueues = |own, kueues| if is_open { vec![own, kueues] } else { vec![own] };
        Ok(Self {
            size: first(annotations, &[SIZE, VOLCANO_SIZE], size)?,
            within: first(annotations, &or_kueues(WITHIN, "kueue.x-k8s.io/podset-required-topology"), label)?,
            prefer_within: first(
                annotations,
                &or_kueues(PREFER_WITHIN, "kueue.x-k8s.io/podset-preferred-topology"),
                |text| text.split(',').map(|level| label(level.trim())).collect(),
            )?,
            max_runtime: first(annotations, &[MAX_RUNTIME], |text| {
                let limit = stook_wire::parse::duration_text(text).map_err(|invalid| invalid.problem)?;
                if limit.is_zero() {
                    Err("0 would end the pods at once; leave it out for no limit".into())
                } else {
                    Ok(limit)
                }
            })?,
            preemptible: first(annotations, &[PREEMPTIBLE], |text| {
                text.to_ascii_lowercase().parse().map_err(|_| format!("`{}` is neither true nor false", excerpt(text)))
            })?,
            stages: None,
        })
    }

    /// Adds what `other` says, or names the first thing on which the two disagree.
    pub fn merge(&mut self, other: &Self) -> Result<(), String> {
        fn agree<T: Clone + PartialEq>(
            (what, show): (&str, fn(&T) -> String),
            own: &mut Option<T>,
            other: &Option<T>,
        ) -> Result<(), String> {
            match (&*own, other) {
                (Some(a), Some(b)) if a != b => Err(format!("{what} as `{}` and as `{}`", show(a), show(b))),
                _ => {
                    *own = own.take().or_else(|| other.clone());
                    Ok(())
                }
            }
        }
        agree(("its size", u32::to_string), &mut self.size, &other.size)?;
        agree((WITHIN, Name::to_string), &mut self.within, &other.within)?;
        agree::<Box<[Name]>>(
            (PREFER_WITHIN, |levels| levels.join(",")),
            &mut self.prefer_within,
            &other.prefer_within,
        )?;
        agree((MAX_RUNTIME, |limit| stook_core::Span(*limit).to_string()), &mut self.max_runtime, &other.max_runtime)?;
        // One member that must not be evicted protects them all.
        self.preemptible = self.preemptible.into_iter().chain(other.preemptible).min();
        Ok(())
    }
}

/// Reads the first of `keys` that is there.
fn first<T>(annotations: &Map, keys: &[&str], read: fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    let found = keys.iter().find_map(|key| annotations.get_key_value(*key));
    found
        .map(|(key, text)| read(text.trim()).map_err(|fault| format!("in the annotation `{key}`, {fault}")))
        .transpose()
}

pub(super) fn size(text: &str) -> Result<u32, String> {
    let size = text.parse().ok().filter(|size| (1..=limits::BUNDLES_PER_GROUP).contains(&u64::from(*size)));
    size.ok_or_else(|| format!("`{}` is not a whole number from 1 to {}", excerpt(text), limits::BUNDLES_PER_GROUP))
}

pub(super) fn label(text: &str) -> Result<Name, String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    checked_name(text).ok().filter(|_| is_plain).ok_or_else(|| format!("`{}` is not a node label's key", excerpt(text)))
}

/// The name and uid of its JobSet, or else of its controller.
pub(super) fn owner_of(pod: &Meta) -> Option<(&Name, &Name)> {
    let set = pod.labels.get("jobset.sigs.k8s.io/jobset-name").zip(pod.labels.get("jobset.sigs.k8s.io/jobset-uid"));
    set.or_else(|| pod.owner_references.iter().find(|owner| owner.controller).map(|owner| (&owner.name, &owner.uid)))
}

/// A pod whose gang cannot be told is a gang by itself, which waits with the fault.
pub(super) fn declared_by(pod: &Meta, upstream: Option<&Name>) -> (GangKey, Result<Terms, String>) {
    let (label, note) = (|key: &str| pod.labels.get(key), |key: &str| pod.annotations.get(key));
    let terms = Terms::read(&pod.annotations);
    let named = |source, name: Option<&Name>| name.map(|name| (source, name.clone(), Name::new()));
    let lws = |key: &str| label(&format!("leaderworkerset.sigs.k8s.io/{key}"));
    let replica = || {
        let uid = label("leaderworkerset.sigs.k8s.io/group-key")?;
        let name = lws("name").zip(lws("group-index")).map(|(set, index)| arcstr::format!("{set}-{index}"));
        Some((Source::LeaderWorkerSet, name.unwrap_or(uid.clone()), uid.clone()))
    };
    let owner = || {
        // Each by itself, the pods would keep to one domain only by chance.
        let is_bound_together = terms.as_ref().is_ok_and(|terms| terms.within.is_some());
        let (name, uid) = owner_of(pod).filter(|_| is_bound_together || note(SIZE).or(note(VOLCANO_SIZE)).is_some())?;
        Some((Source::Owner, name.clone(), uid.clone()))
    };
    let kueue = "kueue.x-k8s.io/pod-group-name";
    let declared = named(Source::Annotation, note(GANG))
        .or_else(|| named(Source::PodGroup(GroupApi::Upstream), upstream))
        .or_else(|| named(Source::PodGroup(GroupApi::SchedulerPlugins), label("scheduling.x-k8s.io/pod-group")))
        .or_else(|| named(Source::PodGroup(GroupApi::Volcano), note("scheduling.k8s.io/group-name")))
        .or_else(|| named(Source::Kueue, label(kueue).or(note(kueue))))
        .or_else(replica)
        .or_else(owner);
    let alone = || GangKey { key: pod.key(), source: Source::Pod, uid: pod.uid.clone() };
    let Some((source, name, uid)) = declared else {
        let terms = terms.and_then(|terms| match terms.size {
            Some(2..) => Err(format!("it has a gang's size, but neither `{GANG}` nor a controller such as a Job")),
            // A static pod belongs to its kubelet, so an eviction would free nothing.
            _ if note("kubernetes.io/config.mirror").is_some() => {
                Ok(Terms { size: Some(1), preemptible: Some(false), ..terms })
            }
            _ => Ok(Terms { size: Some(1), ..terms }),
        });
        return (alone(), terms);
    };
    let is_usable =
        |text: &str, most| text.len() <= most && !text.contains('/') && stook_core::checked_text(text).is_ok();
    if name.is_empty() || !is_usable(&name, 317) || !is_usable(&uid, 64) {
        return (alone(), Err(format!("`{}` cannot be the name of a gang", excerpt(&name))));
    }
    let size_keys: &[&str] = match source {
        Source::Kueue => &["kueue.x-k8s.io/pod-group-total-count"],
        Source::LeaderWorkerSet => &["leaderworkerset.sigs.k8s.io/size"],
        _ => &[],
    };
    let is_early = note("kueue.x-k8s.io/pod-group-fast-admission").is_some_and(|value| value == "true");
    let stages = match lws("worker-index") {
        Some(index) if index != "0" => None,
        Some(_) if note("leaderworkerset.sigs.k8s.io/exclusive-topology").is_some() => Some(Stages::OnlyAfterLeader),
        Some(_) => Some(Stages::AfterLeader),
        None => is_early.then_some(Stages::OneByOne),
    };
    let terms = terms.and_then(|terms| {
        Ok(Terms { size: terms.size.or(first(&pod.annotations, size_keys, size)?), stages, ..terms })
    });
    (GangKey { key: pod.key().beside(&name), source, uid }, terms)
}

/// Its role, and its number in that.
pub(super) fn rank_of(pod: &Meta) -> (Name, u32) {
    let find = |keys: &[&str]| keys.iter().find_map(|key| pod.labels.get(*key).or(pod.annotations.get(*key)));
    let number = |keys: &[&str]| find(keys).and_then(|text| text.parse::<u32>().ok());
    let role = find(&["volcano.sh/task-spec", "jobset.sigs.k8s.io/replicatedjob-name", "ray.io/group"]);
    let index = number(&[
        "batch.kubernetes.io/job-completion-index",
        "leaderworkerset.sigs.k8s.io/worker-index",
        "kueue.x-k8s.io/pod-group-pod-index",
        "training.kubeflow.org/replica-index",
        "volcano.sh/task-index",
        "apps.kubernetes.io/pod-index",
    ]);
    let index = index.or_else(|| pod.name.rsplit('-').next()?.parse().ok()).unwrap_or_default();
    // The Jobs of a JobSet each count from 0.
    let job = number(&["jobset.sigs.k8s.io/job-index"]).unwrap_or_default();
    (role.cloned().unwrap_or_default(), job.saturating_mul(limits::BUNDLES_PER_GROUP as u32).saturating_add(index))
}
