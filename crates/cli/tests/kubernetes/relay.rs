//! Stands between stook and the API server, counts its requests, and does to them what a bad network would.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Pass,
    /// The request takes effect, and the connection breaks before the answer.
    Unanswered,
    /// The connection breaks, and the request takes effect two seconds later.
    Late,
    Lost,
    /// The answer to a watch from a version that is no longer kept.
    Expired,
}

type Rule = Box<dyn FnMut(&str) -> Fate + Send>;

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    requests: Vec<String>,
    watches: Vec<TcpStream>,
}

pub struct Relay {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(target: &str) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), target.to_string());
        let relay = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = Arc::downgrade(&relay.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (Ok(server), state) = (TcpStream::connect(&target), state.clone()) else { continue };
                thread::spawn(move || carry(&client, &server, &state));
            }
        });
        relay
    }

    /// `rule` gets each request's first line.
    pub fn set(&self, rule: impl FnMut(&str) -> Fate + Send + 'static) {
        self.state.lock().unwrap().rule = Some(Box::new(rule));
    }

    pub fn heal(&self) {
        self.state.lock().unwrap().rule = None;
    }

    pub fn cut_watches(&self) {
        self.state.lock().unwrap().watches.drain(..).for_each(|watch| _ = watch.shutdown(Shutdown::Both));
    }

    /// How many requests so far have had `words` in their first line.
    pub fn count(&self, words: &str) -> usize {
        self.state.lock().unwrap().requests.iter().filter(|line| line.contains(words)).count()
    }
}

fn carry(mut client: &TcpStream, mut server: &TcpStream, state: &Weak<Mutex<State>>) -> Option<()> {
    let (mut from, mut to) = (server.try_clone().ok()?, client.try_clone().ok()?);
    [client, server].iter().for_each(|stream| _ = stream.set_nodelay(true));
    thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let text = String::from_utf8_lossy(&buffer[..length]);
        let fate = text.lines().next().filter(|line| line.ends_with("HTTP/1.1")).and_then(|line| {
            let state = state.upgrade()?;
            let mut state = state.lock().unwrap();
            state.requests.push(line.into());
            state.watches.extend(line.contains("watch=").then(|| client.try_clone().unwrap()));
            Some(state.rule.as_mut()?(line))
        });
        let fate = fate.unwrap_or(Fate::Pass);
        if fate == Fate::Pass {
            server.write_all(&buffer[..length]).ok()?;
            continue;
        }
        if fate == Fate::Expired {
            let event =
                r#"{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old resource version"}}"#;
            _ = writeln!(client, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{event}", event.len() + 1);
        }
        _ = client.shutdown(Shutdown::Both);
        if matches!(fate, Fate::Unanswered | Fate::Late) {
            thread::sleep(Duration::from_secs(if fate == Fate::Late { 2 } else { 0 }));
            _ = server.write_all(&buffer[..length]);
            thread::sleep(Duration::from_secs(2));
        }
        break;
    }
    server.shutdown(Shutdown::Both).ok()
}
