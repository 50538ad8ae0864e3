//! Drives a headless Chromium through `chromedriver`.

use std::{env, io::Write, os::unix::fs::MetadataExt, path::PathBuf};

use serde_json::{Value, json};

use crate::{
    between, client,
    support::{Process, Site, eventually},
};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const RIGHT: &str = "\u{e014}";
pub const DOWN: &str = "\u{e015}";

pub struct Browser {
    session: String,
    _driver: Process,
    _profile: Site,
}

fn on_path(names: &[&str]) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    names
        .iter()
        .flat_map(|name| env::split_paths(&path).map(move |folder| folder.join(name)))
        .find(|file| file.exists())
}

impl Browser {
    /// `None`, and a line that says so, without a browser.
    pub fn open() -> Option<Self> {
        let found = on_path(&["chromium", "chromium-browser", "google-chrome"]).zip(on_path(&["chromedriver"]));
        let Some((chromium, driver)) = found else {
            let lack = "chromium and chromedriver are not both on PATH";
            assert!(env::var("STOOK_TEST_BROWSER").as_deref() != Ok("required"), "{lack}");
            // The test harness would swallow `eprintln!`.
            _ = writeln!(std::io::stderr(), "SKIPPED {}: {lack}", std::thread::current().name().unwrap_or_default());
            return None;
        };
        let profile = Site::new();
        let driver = profile.spawn(profile.program(driver.to_str().unwrap()).arg("--port=0"));
        eventually("chromedriver listens", || driver.log().contains("successfully") && driver.log().ends_with('\n'));
        let address = format!("http://127.0.0.1:{}/session", between(&driver.log(), "successfully on port ", ".")[0]);

        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --window-size=1400,900";
        let mut args: Vec<String> = flags.split_whitespace().map(String::from).collect();
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        args.push(format!("--user-data-dir={}", profile.path("profile").display()));
        // Chromium does not start as root with its sandbox.
        args.extend((profile.folder.path().metadata().unwrap().uid() == 0).then(|| "--no-sandbox".into()));
        let wanted =
            json!({"goog:chromeOptions": {"binary": chromium, "args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = post(&address, json!({"capabilities": {"alwaysMatch": wanted}}));
        let session = format!("{address}/{}", session["sessionId"].as_str().unwrap());
        Some(Self { session, _driver: driver, _profile: profile })
    }

    #[track_caller]
    fn ask(&self, command: &str, body: Value) -> Value {
        post(&format!("{}/{command}", self.session), body)
    }

    pub fn go(&self, url: &str) {
        self.ask("url", json!({ "url": url }));
    }

    /// In `expression`, `$` finds an element and `focus` is the one that has it.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let script =
            format!("const $ = (s) => document.querySelector(s), focus = document.activeElement; return {expression}");
        self.ask("execute/sync", json!({"script": script, "args": []}))
    }

    #[track_caller]
    pub fn await_true(&self, expression: &str) {
        eventually(expression, || self.eval(&format!("document.readyState === 'complete' && {expression}")) == true);
    }

    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.ask("actions", json!({"actions": [{"type": "key", "id": "keys", "actions": strokes.collect::<Value>()}]}));
    }

    pub fn prefer(&self, scheme: &str) {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.ask("goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": params}));
    }

    pub fn be_a_phone(&self) {
        let params = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true});
        self.ask("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}));
    }

    /// The elements that reach beyond a phone's screen.
    pub fn off_the_phone(&self) -> Value {
        let parts = "[...document.querySelectorAll('header a, main :is(td, a, p, pre, code, dd, input)')]";
        let beyond = format!("{parts}.filter((it) => !it.closest('thead') && it.getBoundingClientRect().right > 360)");
        self.eval(&format!("{beyond}.map((it) => it.outerHTML)"))
    }

    /// The text of each element that `selector` finds.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Value {
        self.eval(&format!("[...document.querySelectorAll({selector:?})].map((found) => found.innerText.trim())"))
    }

    /// Script errors, failed loads and breaches of the page's policy, since the last call.
    pub fn complaints(&self) -> Value {
        self.ask("se/log", json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = client().delete(&self.session).call();
    }
}

#[track_caller]
fn post(url: &str, body: Value) -> Value {
    let mut response = client().post(url).content_type("application/json").send(body.to_string()).unwrap();
    let mut answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
    assert!(response.status().is_success(), "{body}: {}", answer["value"]["message"]);
    answer["value"].take()
}
