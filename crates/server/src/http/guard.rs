//! What stands before every handler: the checks of the host and the site, the caller's credential, and the headers for browsers.

use std::net::{IpAddr, SocketAddr};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::{
    Failure,
    access::{self, Need},
};

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// A site can point its own name at 127.0.0.1 and so have a visitor's browser read this port. The name then arrives as
/// the host, which is why a server on loopback answers only to loopback's names.
pub async fn shield(State(address): State<SocketAddr>, request: Request, next: Next) -> Response {
    let mut response = if address.ip().to_canonical().is_loopback() && !names_loopback(&request) {
        let refusal = "this server listens on loopback, and answers only to `localhost` or a loopback address; \
                       a proxy must send one of those as the Host\n";
        (StatusCode::FORBIDDEN, refusal).into_response()
    } else if is_cross_site(&request) {
        (StatusCode::FORBIDDEN, "another site may link to these pages, but not load them\n").into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// HTTP/2 puts the host in the URI. A request without any comes from no browser.
fn names_loopback(request: &Request) -> bool {
    let headers = request.headers().get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()).ok());
    headers.chain(request.uri().authority().cloned().map(Some)).all(|authority| {
        authority.is_some_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost")
                || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
        })
    })
}

/// Whether a page of another site asks, other than by a link. It could not read the answer, but it could time a search
/// that the browser makes with the visitor's token. Another port of the same host is `same-site`.
fn is_cross_site(request: &Request) -> bool {
    let said = |name| request.headers().get(name).map(HeaderValue::as_bytes);
    !matches!(said("sec-fetch-site"), None | Some(b"same-origin" | b"none"))
        && said("sec-fetch-dest") != Some(b"document")
}

pub async fn admit(State(need): State<Need>, mut request: Request, next: Next) -> Response {
    match access::admit(&mut request, need) {
        Ok(()) => next.run(request).await,
        Err(failure @ Failure::Denied(_)) => (StatusCode::FORBIDDEN, format!("{failure}\n")).into_response(),
        Err(failure) => {
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="stook: give a token as the password""#)];
            let message = format!("{failure}\nIn a browser, give the token as the password, with any user name.\n");
            (StatusCode::UNAUTHORIZED, challenge, message).into_response()
        }
    }
}
