//! Keeps the status of scheduler-plugins' and Volcano's PodGroups.

use super::{Action, Controller, Report};
use crate::objects::{GangKey, GroupApi, GroupStatus, Phase, Source};

impl Controller {
    pub(super) fn note_status_due(&mut self, key: &GangKey) {
        if let Source::PodGroup(GroupApi::SchedulerPlugins | GroupApi::Volcano) = key.source {
            self.reporter.quick.push(&Report::Status(key.clone()));
        }
    }

    /// `None` if the status is right as it is.
    pub(super) fn status_update(&mut self, key: GangKey) -> Option<Action> {
        let Source::PodGroup(api) = key.source else { return None };
        let shown = &self.cluster.pod_groups.get(&(api, key.key.clone()))?.status;
        let status = self.status(api, &key, shown).filter(|status| status != shown)?;
        // Another controller may keep the status too, and have its own view.
        let told = self.gangs.get_mut(&key).map(|gang| gang.told.status.replace(status.clone()));
        (told.flatten().as_ref() != Some(&status)).then_some(Action::SetStatus { api, gang: key, status })
    }

    fn status(&self, api: GroupApi, key: &GangKey, shown: &GroupStatus) -> Option<GroupStatus> {
        if self.members(key).next().is_none() {
            // Volcano's Jobs make their pods only once the PodGroup is in the queue.
            let is_new = api == GroupApi::Volcano && matches!(shown.phase.as_str(), "" | "Pending");
            return (is_new && !self.reporter.volcano_runs)
                .then(|| GroupStatus { phase: "Inqueue".into(), ..shown.clone() });
        }
        let roll = self.roll(key);
        let count = |phase| roll.members.iter().filter(|entry| entry.pod.phase == phase).count();
        let [running, succeeded, failed] = [Phase::Running, Phase::Succeeded, Phase::Failed].map(count);
        let size = self.cluster.pod_groups.get(&(api, key.key.clone()))?.terms.as_ref().ok()?.size? as usize;
        let is_done = succeeded >= size && !roll.members.iter().any(|entry| entry.is_alive());
        let phase = match api {
            GroupApi::Volcano if is_done => "Completed",
            GroupApi::Volcano if roll.is_whole_with(roll.bound) => "Running",
            GroupApi::Volcano => "Inqueue",
            _ if is_done => "Finished",
            _ if running + succeeded >= size => "Running",
            _ if failed > 0 && running + succeeded + failed == roll.members.len() => "Failed",
            _ if roll.members.len() >= size => "Scheduling",
            _ => "Pending",
        };
        let [running, succeeded, failed] = [running, succeeded, failed].map(|count| count as u32);
        Some(GroupStatus { phase: phase.into(), running, succeeded, failed })
    }
}
