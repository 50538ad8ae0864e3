//! What a web page can make a browser send, to either port.

use axum::http::{Method, Request, StatusCode};
use prost::Message;
use stook_api::v1;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::body::Body;
use tower::ServiceExt;

use crate::support::*;

const REMOVE: &str = "/stook.v1.Groups/RemoveGroup";

fn remove_g() -> Vec<u8> {
    let message = v1::RemoveGroupRequest { group: named("g") }.encode_to_vec();
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()
}

#[tokio::test]
async fn the_grpc_port_does_nothing_for_http_1() {
    let site = Site::start().await;
    site.create(spec("g", "CPU=1", 1)).await.unwrap();
    for (path, body) in [(REMOVE, remove_g()), ("/stook.v1.Cluster/Backup", vec![0; 5])] {
        for kind in ["text/plain", "application/grpc"] {
            let mut socket = tokio::net::TcpStream::connect(site.server.address()).await.unwrap();
            let head = format!(
                "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: {kind}\r\nconnection: close\r\n\
                 content-length: {}\r\n\r\n",
                body.len()
            );
            socket.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
            let mut answer = String::new();
            _ = socket.read_to_string(&mut answer).await;
            assert!(answer.starts_with("HTTP/1.1 415") && answer.contains("only gRPC"), "{answer}");
        }
    }
    assert_eq!(site.get("g").await.unwrap().state(), v1::GroupState::Pending);
}

/// With TLS a browser speaks HTTP/2. These requests even have the admin's token.
#[tokio::test]
async fn over_http_2_the_grpc_port_takes_only_what_no_page_can_send() {
    for site in [Site::start().await, Site::secured().await] {
        site.create(spec("g", "CPU=1", 1)).await.unwrap();
        let send = async |method: Method, headers: &[(&str, &str)]| {
            let request = Request::builder().method(method).uri(REMOVE);
            let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
            let request = request.body(Body::new(axum::body::Body::from(remove_g()))).unwrap();
            let status = site.client.0.clone().oneshot(request).await.unwrap().status();
            (status, site.get("g").await.unwrap().state())
        };
        let (grpc, refused) =
            (("content-type", "application/grpc"), (StatusCode::UNSUPPORTED_MEDIA_TYPE, v1::GroupState::Pending));
        for kind in ["text/plain", "text/plain; application/grpc", "multipart/form-data", "application/grpc-web"] {
            assert_eq!(send(Method::POST, &[("content-type", kind)]).await, refused, "{kind}");
        }
        assert_eq!(send(Method::POST, &[]).await, refused);
        assert_eq!(send(Method::OPTIONS, &[grpc]).await, refused);
        assert_eq!(send(Method::POST, &[grpc, ("origin", "https://site.example")]).await, refused);
        let real = send(Method::POST, &[("content-type", "application/grpc+proto")]).await;
        assert_eq!(real, (StatusCode::OK, v1::GroupState::Removed));
    }
}
