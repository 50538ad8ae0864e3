//! The read-only dashboard.
//!
//! Pages are written here, from `templates/`, which escape all text. They work without a script; `assets/live.js` fetches
//! the open page again and patches in what changed. Links are relative, so a proxy may serve them under any path.

mod chart;
mod group;
mod groups;
mod history;
mod job;
mod map;
mod nodes;
mod overview;
mod queue;
mod search;
mod shares;
mod split;
mod words;

use std::time::{Duration, SystemTime};

use askama::Template;
use axum::{
    extract::{FromRequestParts, Query},
    http::{StatusCode, Uri, header, request::Parts},
    response::{Html, IntoResponse, Response},
    routing::{MethodRouter, get},
};
use stook_core::{Invalid, Name, Span, Time};
use tonic::{Code, Status};

use self::search::Search;
use super::Site;
use crate::{Failure, access::Caller};

/// How old an explanation in a list may be. A group's own page is nearly current.
const REUSE: Duration = Duration::from_secs(5);

pub(super) fn routes() -> impl Iterator<Item = (&'static str, MethodRouter<Site>)> {
    let asset =
        |kind: &'static str, text: &'static str| get(move || async move { ([(header::CONTENT_TYPE, kind)], text) });
    let routes = [
        ("/", get(overview::page)),
        ("/nodes", get(nodes::list)),
        ("/node", get(nodes::one)),
        ("/queue", get(queue::page)),
        ("/groups", get(groups::page)),
        ("/group", get(group::page)),
        ("/shares", get(shares::page)),
        ("/history", get(history::page)),
        ("/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css"))),
        ("/live.js", asset("text/javascript; charset=utf-8", include_str!("assets/live.js"))),
        ("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg"))),
    ];
    routes.into_iter()
}

pub(super) async fn unknown(uri: Uri) -> Response {
    let root = "../".repeat(uri.path().matches('/').count().saturating_sub(1));
    let (frame, status) = (Frame { root, ..Frame::new(Name::new()) }, StatusCode::NOT_FOUND);
    (status, Html(FaultPage { frame, status, message: "there is no such page".into() }.to_string())).into_response()
}

type Page = Result<Html<String>, Fault>;

/// One request for a page.
#[derive(Clone)]
struct Visit {
    site: Site,
    caller: Caller,
    search: Search,
}

impl FromRequestParts<Site> for Visit {
    type Rejection = Fault;

    async fn from_request_parts(request: &mut Parts, site: &Site) -> Result<Self, Fault> {
        let caller = request.extensions.remove().ok_or(Failure::Unauthenticated("this page needs a caller"))?;
        let Query(search) = Query::<Search>::try_from_uri(&request.uri)
            .map_err(|rejection| Failure::from(Invalid::new(rejection.body_text())))?;
        Ok(Self { site: site.clone(), caller, search: search.checked()? })
    }
}

impl Visit {
    /// Runs `write` off the threads that serve calls.
    async fn write(self, write: impl FnOnce(Frame, &Self) -> askama::Result<String> + Send + 'static) -> Page {
        let site = self.site.clone();
        let html = site.write(move || write(Frame::new(self.caller.name()), &self)).await;
        Ok(Html(html.expect("every value in a page can be displayed")))
    }
}

/// What every page shows around its content.
struct Frame {
    viewer: Name,
    now: Time,
    /// The way from this page to the dashboard's folder.
    root: String,
}

impl Frame {
    fn new(viewer: Name) -> Self {
        let now = Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { viewer, now: stook_wire::clock::from_system(now), root: String::new() }
    }

    fn since(&self, time: &Time) -> Span {
        Span(Duration::from_secs(self.now.since(*time).as_secs()))
    }

    fn until(&self, time: &Time) -> Span {
        Span(Duration::from_secs(time.since(self.now).as_secs()))
    }
}

struct Fault(Failure);

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self(failure)
    }
}

#[derive(Template)]
#[template(path = "fault.html")]
struct FaultPage {
    frame: Frame,
    status: StatusCode,
    message: String,
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let message = self.0.to_string();
        let status = match Status::from(self.0).code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::PermissionDenied | Code::Unauthenticated => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let page = FaultPage { frame: Frame::new(Name::new()), status, message };
        (status, Html(page.to_string())).into_response()
    }
}
