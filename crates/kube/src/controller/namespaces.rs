//! A namespace's limits as its annotations give them, so that they outlive the server's data folder.

use hashbrown::HashMap;
use stook_core::{Amount, Invalid, Name, Namespace, Quota, Resource, Scheduler};

use super::{Controller, Line};
use crate::objects::Map;

const KEYS: [&str; 4] = ["stook/quota", "stook/guarantee", "stook/weight", "stook/min-runtime"];

/// By `KEYS`.
type Limits = [Option<Name>; 4];

#[derive(Default)]
pub(super) struct Namespaces {
    /// What each has now, and what was last applied.
    limits: HashMap<Name, (Limits, Limits)>,
    changed: Line<Name>,
}

impl Namespaces {
    pub fn note(&mut self, name: &Name, annotations: Map) {
        let limits = KEYS.map(|key| annotations.get(key).cloned());
        if self.limits.get(name).map_or(&Limits::default(), |(known, _)| known) != &limits {
            self.limits.entry_ref(name).or_default().0 = limits;
            self.changed.push(name);
        }
    }

    pub fn are_current(&self) -> bool {
        self.changed.is_empty()
    }
}

fn amounts(text: &str) -> Result<Quota, Invalid> {
    let pair = |part| str::split_once(part, '=').map(|(name, amount)| (name.trim(), amount));
    let pairs: Option<Vec<_>> = text.split(',').map(pair).collect();
    Quota::parse(pairs.ok_or_else(|| Invalid::new("write it as GPU=8,CPU=64"))?)
}

/// `None` puts the default back.
fn set(namespace: &mut Namespace, position: usize, text: Option<&str>) -> Result<(), Invalid> {
    let default = Namespace::new(Name::new());
    match position {
        0 => namespace.quota = text.map_or(Ok(default.quota), amounts)?,
        1 => namespace.guarantee = text.map_or(Ok(default.guarantee), amounts)?,
        2 => {
            let weight = text.map_or(Ok(default.weight), |text| Amount::parse(text, &Resource::Cpu))?;
            namespace.weight = Some(weight)
                .filter(|weight| *weight > Amount::ZERO)
                .ok_or_else(|| Invalid::new("a weight is above 0"))?;
        }
        _ => namespace.min_runtime = text.map_or(Ok(default.min_runtime), stook_wire::parse::duration_text)?,
    }
    Ok(())
}

impl Controller {
    /// False if none has changed. What has no annotation, and had none, stays as `stook namespace set` left it.
    pub(super) fn mirror_namespace(&mut self, core: &mut Scheduler) -> bool {
        let Some(name) = self.namespaces.changed.pop() else { return false };
        let Some((limits, applied)) = self.namespaces.limits.remove(&name) else { return true };
        let mut namespace = core.namespace(&name);
        for (position, key) in KEYS.iter().enumerate().filter(|(at, _)| limits[*at] != applied[*at]) {
            if let Err(fault) = set(&mut namespace, position, limits[position].as_deref()) {
                tracing::warn!("namespace `{name}` keeps its earlier {key}: {fault}");
            }
        }
        if namespace == Namespace::new(name.clone()) {
            core.delete_namespace(&name);
        } else if namespace != core.namespace(&name)
            && let Err(refusal) = core.set_namespace(namespace)
        {
            tracing::warn!("namespace `{name}` keeps its earlier limits: {refusal}");
        }
        if limits != Limits::default() {
            self.namespaces.limits.insert(name, (limits.clone(), limits));
        }
        true
    }
}
