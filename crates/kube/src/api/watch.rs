//! Lists the objects of one kind, and follows them from there for ever.

use std::time::{Duration, Instant};

use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use stook_core::Name;
use tokio::{
    sync::mpsc::UnboundedSender,
    time::{sleep, timeout},
};

use super::{Api, Failure, PATIENCE, Status};
use crate::{
    controller::Input,
    objects::{Heading, Key, Kind, Object},
};

const PAGE: u32 = 1000;
/// The API server ends each watch after this long, so a longer silence is a dead connection.
const WATCH_LASTS: Duration = Duration::from_secs(45);
/// A resumed watch has caught up once it is quiet for the first, or has gone on for the second.
const CAUGHT_UP: (Duration, Duration) = (Duration::from_millis(150), Duration::from_secs(2));
const RETRY: Duration = Duration::from_millis(500);
/// How often a kind that is not installed is asked for.
const LOOK_AGAIN: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: Name,
    r#continue: String,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

struct Follower {
    api: Api,
    kind: Kind,
    inputs: UnboundedSender<Input>,
    /// Where the kind is served, and how far it has been read.
    place: Option<(&'static str, Name)>,
    is_blind: bool,
    was_listed: bool,
}

pub async fn follow(api: Api, kind: Kind, inputs: UnboundedSender<Input>) {
    let mut follower = Follower { api, kind, inputs, place: None, is_blind: false, was_listed: false };
    let (mut last_fault, mut is_absent) = (String::new(), false);
    loop {
        let began = Instant::now();
        let outcome = match follower.place.clone() {
            Some((path, version)) => follower.watch(path, &version).await,
            None => follower.list().await,
        };
        let fault = match outcome {
            Ok(()) => {
                (last_fault, is_absent) = (String::new(), false);
                continue;
            }
            Err(fault) => fault,
        };
        let is_optional = matches!(kind, Kind::PodGroup(_));
        let text = fault.to_string();
        if !matches!(fault, Failure::Refused(404 | 410, _)) && last_fault != text {
            tracing::warn!("cannot follow {}: {text}", kind.paths()[0]);
            last_fault = text;
        }
        if matches!(fault, Failure::Refused(400 | 403 | 404 | 410, _))
            || last_fault.contains("oo large resource version")
        {
            follower.place = None;
        }
        // A broken CRD must not keep the other pods waiting.
        if is_optional && follower.place.is_none() && !matches!(fault, Failure::Refused(410, _)) {
            // An API server that has just started refuses for a moment, and the PodGroups' rules must hold meanwhile.
            let is_gone = !follower.was_listed || matches!(fault, Failure::Refused(404, _));
            if is_gone && !std::mem::replace(&mut is_absent, true) {
                follower.send(Input::Listed(kind, Vec::new()));
            }
            sleep(LOOK_AGAIN).await;
        } else {
            follower.set_blind(!is_optional);
            sleep(RETRY.saturating_sub(began.elapsed())).await;
        }
    }
}

impl Follower {
    fn send(&self, input: Input) {
        _ = self.inputs.send(input);
    }

    fn set_blind(&mut self, is_blind: bool) {
        if std::mem::replace(&mut self.is_blind, is_blind) != is_blind {
            self.send(Input::Blind(self.kind, is_blind));
        }
    }

    /// An object that cannot be read is as good as absent.
    fn read(&self, json: &RawValue) -> Result<(Key, Name, Option<Object>), Failure> {
        self.kind.read(json.get()).map(|(key, version, object)| (key, version, Some(object))).or_else(|fault| {
            let Heading { metadata } = serde_json::from_str(json.get()).map_err(Failure::unknown)?;
            tracing::error!("cannot read `{}` of {}: {fault}", metadata.key(), self.kind.paths()[0]);
            Ok((metadata.key(), metadata.resource_version, None))
        })
    }

    async fn list(&mut self) -> Result<(), Failure> {
        let mut outcome = Ok(());
        for path in self.kind.paths() {
            outcome = self.list_at(path).await;
            if !matches!(outcome, Err(Failure::Refused(404, _))) {
                break;
            }
        }
        outcome
    }

    /// With no resource version, which asks for the latest state. A cache's could lack a binding that was just made.
    async fn list_at(&mut self, path: &'static str) -> Result<(), Failure> {
        let fetch = |api: Api, from: String| async move {
            let query = serde_urlencoded::to_string([("limit", PAGE.to_string()), ("continue", from)]);
            let url = format!("{path}?{}", query.map_err(Failure::unknown)?);
            api.exchange(Method::GET, &url, None, PATIENCE * 4).await
        };
        let (mut objects, mut text) = (Vec::new(), fetch(self.api.clone(), String::new()).await?);
        loop {
            let Page { metadata, items } = serde_json::from_slice(&text).map_err(Failure::unknown)?;
            // The API server makes the next page while this one is read.
            let next = Some(metadata.r#continue).filter(|from| !from.is_empty());
            let next = next.map(|from| tokio::spawn(fetch(self.api.clone(), from)));
            tokio::task::block_in_place(|| {
                let read = items.into_iter().flatten().filter_map(|item| self.read(item).ok());
                objects.extend(read.filter_map(|(key, _, object)| Some((key, object?))));
            });
            let Some(next) = next else {
                self.send(Input::Listed(self.kind, objects));
                (self.place, self.was_listed) = (Some((path, metadata.resource_version)), true);
                self.set_blind(false);
                return Ok(());
            };
            text = next.await.map_err(Failure::unknown)??;
        }
    }

    async fn watch(&mut self, path: &str, version: &str) -> Result<(), Failure> {
        let (seconds, began) = (WATCH_LASTS.as_secs(), Instant::now());
        let url = format!("{path}?watch=1&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}");
        let silence = |_| Failure::Unknown("the watch fell silent".into());
        let mut body = timeout(PATIENCE, self.api.open(Method::GET, &url, None)).await.map_err(silence)??.into_body();
        let (opened, mut buffer) = (Instant::now(), Vec::new());
        loop {
            let patience =
                if self.is_blind { CAUGHT_UP.0 } else { (WATCH_LASTS + PATIENCE).saturating_sub(began.elapsed()) };
            let frame = match timeout(patience, body.frame()).await {
                Err(_) if self.is_blind => {
                    self.set_blind(false);
                    continue;
                }
                frame => frame.map_err(silence)?,
            };
            let Some(frame) = frame else {
                // One that ends early was cut off, and may have left much unsaid.
                let is_whole = began.elapsed() >= WATCH_LASTS;
                return if is_whole { Ok(()) } else { Err(Failure::Unknown("the API server ended the watch".into())) };
            };
            let Ok(data) = frame.map_err(Failure::unknown)?.into_data() else { continue };
            let whole = data.iter().rposition(|byte| *byte == b'\n').map(|last| buffer.len() + last + 1);
            buffer.extend_from_slice(&data);
            if let Some(whole) = whole {
                let text = std::str::from_utf8(&buffer[..whole]).map_err(Failure::unknown)?;
                serde_json::Deserializer::from_str(text)
                    .into_iter()
                    .try_for_each(|event| self.note(event.map_err(Failure::unknown)?))?;
                buffer.drain(..whole);
            }
            if self.is_blind && opened.elapsed() > CAUGHT_UP.1 {
                self.set_blind(false);
            }
        }
    }

    fn note(&mut self, Event { r#type, object }: Event<'_>) -> Result<(), Failure> {
        let version = match r#type {
            "ERROR" => {
                self.place = None;
                return Err(serde_json::from_str::<Status>(object.get()).unwrap_or_default().into());
            }
            "BOOKMARK" => {
                serde_json::from_str::<Heading>(object.get()).map_err(Failure::unknown)?.metadata.resource_version
            }
            _ => {
                let (key, version, object) = self.read(object)?;
                self.send(Input::Changed(self.kind, key, object.filter(|_| r#type != "DELETED")));
                version
            }
        };
        self.place.iter_mut().for_each(|(_, read_to)| read_to.clone_from(&version));
        Ok(())
    }
}
