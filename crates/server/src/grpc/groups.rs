//! The Groups service.

use std::{cell::Cell, mem, sync::Arc, time::Duration};

use itertools::Itertools;
use stook_api::v1::{self, group_result, groups_server::Groups};
use stook_core::{Explanation, Group, GroupId, GroupSpec, GroupState, Invalid, Key, Name, Selector};
use stook_wire::{
    parse::{self, Field, GroupRef},
    show,
};
use tokio::time::{Instant, timeout_at};
use tonic::{Request, Response, Status};

use super::{Answer, Api, Stream, at_most, offload, open, respond, valid};
use crate::{
    Failure,
    access::Caller,
    commit::{Page, Weighted},
    engine::{Engine, Owned, Sealed, Seen, Topic, Veil},
    limits,
    run::Lane,
};

/// How long PlanGroup waits for a search before it answers UNDECIDED.
const SEARCH_PATIENCE: Duration = Duration::from_secs(4);
/// A long call lets others in after this long.
const STEP: Duration = Duration::from_micros(200);
/// A list or a batch explains its first few groups afresh, and reuses explanations up to this age for the rest.
const REUSE: Duration = Duration::from_secs(1);
const FRESH: usize = 32;

#[tonic::async_trait]
impl Groups for Api {
    async fn create_group(&self, request: Request<v1::CreateGroupRequest>) -> Answer<v1::Group> {
        let (caller, request) = open(request);
        let home = caller.default_namespace();
        let (spec, id) = offload(weight(&request.spec), move || valid(creation(&request, &home))).await??;
        spec.job.as_ref().map_or(Ok(()), |_| self.allow_jobs())?;
        self.answer(caller, show::group, |engine, caller| engine.create_group(caller, spec, id)).await
    }

    async fn create_groups(&self, request: Request<v1::CreateGroupsRequest>) -> Answer<v1::GroupResults> {
        let (caller, v1::CreateGroupsRequest { requests }) = open(request);
        at_most("requests", &requests, limits::BATCH_ITEMS)?;
        let weight = requests.iter().map(|request| weight(&request.spec)).sum();
        let home = caller.default_namespace();
        let items: Vec<_> =
            offload(weight, move || requests.iter().map(|request| creation(request, &home)).collect()).await?;
        let bundles: usize = items.iter().flatten().map(|(spec, _)| spec.bundles.len() as usize).sum();
        if bundles > limits::BATCH_BUNDLES {
            let problem = format!("{bundles} bundles pass the limit of {} in a batch", limits::BATCH_BUNDLES);
            valid(Err(Invalid::new(problem).under("requests")))?;
        }
        let jobs_allowed = self.allow_jobs();
        let create = move |engine: &mut Engine, caller: &Caller, (spec, id): (Arc<GroupSpec>, Name)| {
            spec.job.as_ref().map_or(Ok(()), |_| jobs_allowed.clone())?;
            engine.create_group(caller, spec, id).map(Ok)
        };
        self.batch(caller, items, create).await
    }

    async fn get_group(&self, request: Request<v1::GetGroupRequest>) -> Answer<v1::Group> {
        let (caller, request) = open(request);
        let group = reference(&request.group)?;
        self.answer(caller, show::group, move |engine, caller| engine.find_group(caller, &group)).await
    }

    async fn explain_group(&self, request: Request<v1::GetGroupRequest>) -> Answer<v1::Group> {
        let (caller, request) = open(request);
        let group = reference(&request.group)?;
        self.answer(caller, show::explained_group, move |engine, caller| engine.find_group(caller, &group)).await
    }

    async fn wait_group(&self, request: Request<v1::WaitGroupRequest>) -> Answer<v1::Group> {
        let (caller, request) = open(request);
        let (mut group, mut lane, ended) = (reference(&request.group)?, Lane::Calls, request.ended);
        let timeout = valid(parse::duration(&request.timeout).field("timeout"))?;
        let deadline = Instant::now() + timeout.unwrap_or(Duration::from_secs(stook_core::limits::SECONDS));
        let (term, _permit) = (self.term()?, self.admit_watcher()?);
        loop {
            let (asker, time_is_up) = (caller.clone(), Instant::now() >= deadline);
            let look = move |engine: &mut Engine| {
                let group = engine.find_group(&asker, &group)?;
                let waits = if ended {
                    !group.is_over()
                } else {
                    group.is_short() || group.job_waits() || group.is_held_back()
                };
                Ok(match waits && !time_is_up {
                    true => Err((group.id, engine.wake_on(Topic::Change(Key::Group(group.id))))),
                    false => Ok(engine.see(&asker, group, Duration::ZERO)),
                })
            };
            let (id, wake) = match term.call(lane, look).await? {
                Ok(seen) => return respond(seen.group.weight(), move || shown(&seen, show::group)).await,
                Err(waiting) => waiting,
            };
            _ = timeout_at(deadline, wake).await;
            caller.still_valid()?;
            (group, lane) = (GroupRef::Id(id), Lane::Upkeep);
        }
    }

    async fn check_groups(&self, request: Request<v1::CheckGroupsRequest>) -> Answer<v1::CheckGroupsResponse> {
        let (caller, v1::CheckGroupsRequest { ids }) = open(request);
        at_most("ids", &ids, limits::BATCH_ITEMS)?;
        let ids: Vec<GroupId> = ids.iter().filter_map(|id| id.parse().ok()).unique().collect();
        let (mut ids, mut placed) = (ids.into_iter(), Vec::new());
        let step = move |engine: &mut Engine| {
            let began = Instant::now();
            while began.elapsed() < STEP {
                let Some(id) = ids.next() else { return Some(mem::take(&mut placed)) };
                let found = engine.find_group(&caller, &GroupRef::Id(id));
                if found.is_ok_and(|group| group.state == GroupState::Created && !group.is_short()) {
                    placed.push(id.to_string());
                }
            }
            None
        };
        Ok(Response::new(v1::CheckGroupsResponse { placed: self.term()?.steps(Lane::Calls, step).await? }))
    }

    async fn list_groups(&self, request: Request<v1::ListGroupsRequest>) -> Answer<v1::ListGroupsResponse> {
        let (caller, request) = open(request);
        let mut listing = Some(Listing::new(caller, &request)?);
        let step = move |engine: &mut Engine| listing.take_if(|listing| listing.step(engine));
        let listing = self.read(step).await?;
        respond(listing.page.weight, move || listing.show()).await
    }

    type WatchGroupsStream = Stream<v1::WatchGroupsResponse>;

    async fn watch_groups(&self, request: Request<v1::WatchGroupsRequest>) -> Answer<Self::WatchGroupsStream> {
        let (caller, request) = open(request);
        let scope = Scope::new(caller.clone(), &request.namespace)?;
        let watch = self.watch(caller.clone(), |feed| &feed.groups, "revision", request.after_revision)?;
        watch.stream(
            move |group| scope.holds(group, |_| true),
            move |groups, revision| {
                let groups = groups.into_iter().filter_map(|group| group.open(&caller));
                v1::WatchGroupsResponse {
                    groups: groups.map(|group| show::listed_group(&group, None)).collect(),
                    revision,
                }
            },
        )
    }

    type ReadLogsStream = Stream<v1::ReadLogsResponse>;

    async fn read_logs(&self, request: Request<v1::ReadLogsRequest>) -> Answer<Self::ReadLogsStream> {
        let (caller, request) = open(request);
        self.logs(caller, request).await
    }

    async fn update_group(&self, request: Request<v1::UpdateGroupRequest>) -> Answer<v1::Group> {
        let (caller, request) = open(request);
        let group = reference(&request.group)?;
        let update = valid(parse::group_update(&request))?;
        self.answer(caller, show::group, move |engine, caller| engine.update_group(caller, &group, &update)).await
    }

    async fn renew_groups(&self, request: Request<v1::RenewGroupsRequest>) -> Answer<v1::RenewGroupsResponse> {
        let (caller, v1::RenewGroupsRequest { ids: mut gone }) = open(request);
        at_most("ids", &gone, limits::BATCH_ITEMS)?;
        let renew = move |engine: &mut Engine| {
            gone.retain(|id| !id.parse().is_ok_and(|id| engine.renew_group(&caller, id)));
            Ok(v1::RenewGroupsResponse { gone })
        };
        Ok(Response::new(self.term()?.call(Lane::Renewals, renew).await?))
    }

    async fn remove_group(&self, request: Request<v1::RemoveGroupRequest>) -> Answer<v1::Group> {
        let (caller, request) = open(request);
        let group = reference(&request.group)?;
        let removed = self.call(move |engine| engine.remove_group(&caller, &group)).await?;
        let removed = removed.map(|group| Seen { group, explanation: None });
        respond(removed.as_ref().map_or(1, |seen| seen.group.weight()), move || shown_or_forgotten(removed)).await
    }

    async fn remove_groups(&self, request: Request<v1::RemoveGroupsRequest>) -> Answer<v1::GroupResults> {
        let (caller, request) = open(request);
        at_most("groups", &request.groups, limits::BATCH_ITEMS)?;
        let items = request.groups.iter().map(parse::group_ref).collect();
        // A short request can name the largest groups, and each many times.
        let weight = Cell::new(0);
        let remove = move |engine: &mut Engine, caller: &Caller, group| {
            Ok(engine.remove_group(caller, &group)?.and_then(|group| {
                let before = weight.get();
                if before <= limits::BATCH_WEIGHT {
                    weight.set(before + group.weight());
                }
                if before == 0 || weight.get() <= limits::BATCH_WEIGHT { Ok(group) } else { Err(group.id) }
            }))
        };
        self.batch(caller, items, remove).await
    }

    async fn plan_group(&self, request: Request<v1::PlanGroupRequest>) -> Answer<v1::Plan> {
        let (caller, request) = open(request);
        let home = caller.default_namespace();
        let spec = offload(weight(&request.spec), move || valid(spec(&request.spec, &home))).await??;
        let deadline = Instant::now() + SEARCH_PATIENCE;
        loop {
            let (caller, spec) = (caller.clone(), spec.clone());
            match self.call(move |engine| engine.plan(&caller, &spec)).await? {
                (_, Some(wake)) if Instant::now() < deadline => _ = timeout_at(deadline, wake).await,
                (plan, _) => return respond(plan.seats.len(), move || show::plan(&plan)).await,
            }
        }
    }
}

type Show = fn(&Group, Option<&Explanation>) -> v1::Group;

impl Api {
    /// Answers with the group that `command` gives.
    async fn answer(
        &self,
        caller: Caller,
        show: Show,
        command: impl FnOnce(&mut Engine, &Caller) -> Result<Arc<Group>, Failure> + Send + 'static,
    ) -> Answer<v1::Group> {
        let job = move |engine: &mut Engine| {
            let group = command(engine, &caller)?;
            Ok(engine.see(&caller, group, Duration::ZERO))
        };
        let seen = self.call(job).await?;
        respond(seen.group.weight(), move || shown(&seen, show)).await
    }

    async fn batch<T: Send + 'static>(
        &self,
        caller: Caller,
        items: Vec<Result<T, Invalid>>,
        command: impl Fn(&mut Engine, &Caller, T) -> Result<Result<Arc<Group>, GroupId>, Failure> + Send + 'static,
    ) -> Answer<v1::GroupResults> {
        let (mut outcomes, mut items) = (Vec::with_capacity(items.len()), items.into_iter());
        let step = move |engine: &mut Engine| {
            let began = Instant::now();
            while began.elapsed() < STEP {
                let Some(item) = items.next() else { return Some(mem::take(&mut outcomes)) };
                let (outcome, age) =
                    (valid(item).and_then(|item| command(engine, &caller, item)), max_age(outcomes.len()));
                outcomes.push(outcome.map(|group| group.map(|group| engine.see(&caller, group, age))));
            }
            None
        };
        let outcomes = self.term()?.steps(Lane::Calls, step).await?;
        let weight = outcomes.iter().flatten().flatten().map(|seen| seen.group.weight()).sum();
        let result = move |outcome: Result<_, Failure>| v1::GroupResult {
            result: Some(match outcome {
                Ok(seen) => group_result::Result::Group(shown_or_forgotten(seen)),
                Err(failure) => group_result::Result::Failure(failure.into()),
            }),
        };
        respond(weight, move || v1::GroupResults { results: outcomes.into_iter().map(result).collect() }).await
    }
}

fn max_age(position: usize) -> Duration {
    if position < FRESH { Duration::ZERO } else { REUSE }
}

fn weight(spec: &Option<v1::GroupSpec>) -> usize {
    spec.as_ref().map_or(0, |spec| spec.bundles.len())
}

/// `home` is the namespace of a spec that names none.
fn spec(wire: &Option<v1::GroupSpec>, home: &Name) -> Result<Arc<GroupSpec>, Invalid> {
    let wire = parse::required(wire).field("spec")?;
    let mut spec = parse::group_spec(wire).field("spec")?;
    if wire.namespace.is_empty() {
        spec.namespace = home.clone();
    }
    Ok(Arc::new(spec))
}

fn creation(request: &v1::CreateGroupRequest, home: &Name) -> Result<(Arc<GroupSpec>, Name), Invalid> {
    Ok((spec(&request.spec, home)?, parse::request_id(&request.request_id)?))
}

pub(super) fn reference(group: &Option<v1::GroupRef>) -> Result<GroupRef, Failure> {
    valid(parse::required(group).and_then(parse::group_ref).field("group"))
}

fn shown(Seen { group, explanation }: &Seen, show: Show) -> v1::Group {
    show(group, explanation.as_ref())
}

fn shown_or_forgotten(seen: Result<Seen, GroupId>) -> v1::Group {
    match seen {
        Ok(seen) => shown(&seen, show::group),
        Err(id) => v1::Group { id: id.to_string(), state: v1::GroupState::Removed.into(), ..Default::default() },
    }
}

/// One namespace, or all that the caller may read.
pub(super) struct Scope {
    pub caller: Caller,
    pub namespace: Name,
}

impl Scope {
    pub fn new(caller: Caller, namespace: &str) -> Result<Self, Failure> {
        let namespace = parse::text(namespace).field("namespace")?;
        if !namespace.is_empty() {
            caller.check_namespace(&namespace)?;
        }
        Ok(Self { caller, namespace })
    }

    pub fn holds<T: Owned + Veil>(&self, item: &Sealed<T>, wanted: impl FnOnce(&T) -> bool) -> bool {
        let inside = |item: &T| self.namespace.is_empty() || item.namespace() == Some(&self.namespace);
        item.passes(&self.caller, |item| inside(item) && wanted(item))
    }
}

/// A page of groups in the making.
struct Listing {
    scope: Scope,
    states: Vec<v1::GroupState>,
    selector: Selector,
    owner: Option<Name>,
    array: Option<GroupId>,
    after: Option<GroupId>,
    page: Page<Seen>,
    revision: Option<u64>,
    more: bool,
}

impl Listing {
    /// The groups looked at between two readings of the clock.
    const SCAN: usize = 256;

    fn new(caller: Caller, request: &v1::ListGroupsRequest) -> Result<Self, Status> {
        use v1::GroupState::{Created, Pending, Rescheduling};
        let states = valid(parse::each("states", &request.states, |state| parse::enumeration(*state)))?;
        let token = Some(request.page_token.as_str()).filter(|token| !token.is_empty());
        let array = Some(request.array_id.as_str()).filter(|id| !id.is_empty());
        let home = caller.default_namespace();
        let namespace =
            if request.in_default_namespace && request.namespace.is_empty() { &*home } else { &request.namespace };
        Ok(Self {
            selector: valid(Selector::parse(&request.selector).field("selector"))?,
            array: valid(array.map(parse::group_id).transpose().field("array_id"))?,
            owner: request.mine.then(|| caller.name()),
            scope: Scope::new(caller, namespace)?,
            states: if states.is_empty() {
                vec![Pending, Created, Rescheduling]
            } else {
                states.into_iter().unique().collect()
            },
            after: valid(token.map(parse::group_id).transpose().field("page_token"))?,
            page: Page::new(request.page_size),
            revision: None,
            more: false,
        })
    }

    fn lists(&self, group: &Group) -> bool {
        self.states.contains(&show::group_state(group.shown_state()))
            && self.owner.as_ref().is_none_or(|owner| !owner.is_empty() && *owner == group.owner)
            && group.member().map(|member| member.array) == self.array
            && self.selector.matches(&group.spec.labels)
    }

    /// True when the page is done.
    fn step(&mut self, engine: &mut Engine) -> bool {
        let began = Instant::now();
        self.revision.get_or_insert_with(|| engine.revision());
        let groups: Vec<_> = engine.groups(self.after).take(Self::SCAN).collect();
        let last = groups.len() < Self::SCAN;
        for group in groups {
            let (id, age, mut explained) = (group.id(), max_age(self.page.items.len()), false);
            if self.scope.holds(&group, |group| self.lists(group))
                && let Some(group) = group.open(&self.scope.caller)
            {
                explained = group.want().is_some();
                self.more = !self.page.offer(group.weight(), || engine.see(&self.scope.caller, group, age));
            }
            if self.more {
                return true;
            }
            self.after = Some(id);
            if explained && began.elapsed() > STEP {
                return false;
            }
        }
        last
    }

    fn show(self) -> v1::ListGroupsResponse {
        v1::ListGroupsResponse {
            groups: self.page.items.iter().map(|seen| shown(seen, show::listed_group)).collect(),
            next_page_token: self.after.filter(|_| self.more).map(|id| id.to_string()).unwrap_or_default(),
            revision: self.revision.unwrap_or_default(),
        }
    }
}
