//! Real headless Chromium, driven over WebDriver.

use std::{
    fs, iter,
    net::{Ipv4Addr, SocketAddr},
    os::unix::process::CommandExt,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    http,
    process::{Process, Signal},
    project_path,
    redis::unused_port,
    temp_dir, tool, wait_for,
};

/// For [`Browser::press`].
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

pub struct Browser {
    address: SocketAddr,
    session: String,
    driver: Process,
    profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (address, profile) = (SocketAddr::from((Ipv4Addr::LOCALHOST, unused_port())), temp_dir());
        let mut command = tool("chromedriver");
        // In a group of its own, so that the browser can be ended with it.
        command.arg(format!("--port={}", address.port())).env("TMPDIR", profile.path()).process_group(0);
        let mut driver = Process::spawn(&mut command);
        driver.wait_for("chromedriver to listen", |_| std::net::TcpStream::connect(address).ok());
        let mut browser = Self { address, session: String::new(), driver, profile };

        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server \
                     --hide-scrollbars --window-size=1280,900";
        let mut args: Vec<_> = flags.split(' ').map(str::to_owned).collect();
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost".to_owned());
        args.push(format!("--user-data-dir={}", browser.profile.path().join("profile").display()));
        args.extend(geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wanted = json!({
            "goog:chromeOptions": {"binary": tool("chromium").get_program().to_str(), "args": args},
            "goog:loggingPrefs": {"browser": "ALL"},
        });
        let session = browser.command("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    /// Waits until the page has loaded. `file://` works too.
    pub fn open(&self, url: &str) {
        self.command("/url", json!({"url": url}));
    }

    /// Runs the body of a function in the page, and gives what it returns.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.command("/execute/sync", json!({"script": script, "args": []}))
    }

    /// The text of each element that matches and is shown.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let found = format!("[...document.querySelectorAll({})]", json!(selector));
        let script = format!(
            "return {found}.filter(it => it.checkVisibility()).map(it => it.innerText ?? it.textContent)"
        );
        serde_json::from_value(self.run(&script)).unwrap()
    }

    /// Waits for an element that shows `part`, and gives all of its text.
    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, part: &str) -> String {
        wait_for(&format!("{part:?} in {selector}"), || {
            self.texts(selector).into_iter().find(|text| text.contains(part))
        })
    }

    pub fn click(&self, selector: &str) {
        self.command_element(selector, "click", &json!({}));
    }

    /// Replaces a field's text, key by key. `\n` is Enter.
    pub fn fill(&self, selector: &str, text: &str) {
        self.command_element(selector, "clear", &json!({}));
        self.command_element(selector, "value", &json!({"text": text}));
    }

    /// Waits for an element that shows `part`, and clicks it with the mouse.
    #[track_caller]
    pub fn click_text(&self, selector: &str, part: &str) {
        self.use_mouse_on(selector, part, &["pointerDown", "pointerUp"]);
    }

    /// Scrolls to the element that shows `part`, and puts the mouse on it.
    #[track_caller]
    pub fn point_at(&self, selector: &str, part: &str) {
        self.use_mouse_on(selector, part, &[]);
    }

    /// `pointerDown` or `pointerUp`.
    pub fn mouse(&self, action: &str) {
        self.command("/actions", actions_of("pointer", [button(action)]));
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        self.command("/actions", actions_of("key", strokes));
    }

    /// Waits for an element that shows `part`, and runs a script in which it is `it`.
    #[track_caller]
    pub fn wait_for_element(&self, selector: &str, part: &str, script: &str) -> Value {
        let script = format!(
            "const it = [...document.querySelectorAll({})]
               .find(it => it.checkVisibility() && it.textContent.includes({}));
             return it ? [(() => {{ {script} }})()] : null",
            json!(selector),
            json!(part)
        );
        wait_for(&format!("{part:?} in {selector}"), || self.run(&script).get(0).cloned())
    }

    /// Waits for an element that shows `part`, and says whether all of it is on the screen.
    #[track_caller]
    pub fn is_in_view(&self, selector: &str, part: &str) -> bool {
        let script = "const {top, left, bottom, right} = it.getBoundingClientRect();
                      return top >= 0 && left >= 0 && bottom <= innerHeight && right <= innerWidth";
        self.wait_for_element(selector, part, script) == true
    }

    /// `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    /// In CSS pixels.
    pub fn resize(&self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
    }

    /// Errors in the console since the last look: exceptions, policy violations and failed requests.
    pub fn errors(&self) -> Vec<String> {
        let log = self.command("/se/log", json!({"type": "browser"}));
        let severe = log.as_array().unwrap().iter().filter(|line| line["level"] == "SEVERE");
        severe.map(|line| line["message"].as_str().unwrap().to_owned()).collect()
    }

    /// Saves the whole page as `target/screenshots/NAME.png`.
    pub fn screenshot(&self, name: &str) {
        let clip = self.run(
            "const page = document.documentElement;
             return {x: 0, y: 0, width: page.scrollWidth, height: page.scrollHeight, scale: 1}",
        );
        let shot =
            self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}));
        let path = project_path(&format!("target/screenshots/{name}.png"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()).unwrap();
    }

    /// Moves the mouse to the element that shows `part`, and goes on to the actions of its button.
    #[track_caller]
    fn use_mouse_on(&self, selector: &str, part: &str, actions: &[&str]) {
        wait_for(&format!("the mouse to reach {part:?} in {selector}"), || {
            let script = "it.scrollIntoView({block: 'center'}); return it";
            let target = self.wait_for_element(selector, part, script);
            let movement = json!({"type": "pointerMove", "origin": target, "x": 0, "y": 0});
            let actions = iter::once(movement).chain(actions.iter().copied().map(button));
            self.command_unless_stale("/actions", &actions_of("pointer", actions))
        });
    }

    #[track_caller]
    fn command_element(&self, selector: &str, command: &str, body: &Value) {
        wait_for(&format!("{selector} to take {command}"), || {
            self.command_unless_stale(&format!("{}/{command}", self.element(selector)), body)
        });
    }

    fn devtools(&self, method: &str, params: Value) -> Value {
        self.command("/goog/cdp/execute", json!({"cmd": method, "params": params}))
    }

    fn element(&self, selector: &str) -> String {
        let found = self.command("/element", json!({"using": "css selector", "value": selector}));
        format!("/element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    #[track_caller]
    fn command(&self, path: &str, body: Value) -> Value {
        self.command_unless_stale(path, &body).expect("the command names no element")
    }

    /// `None` if the page has replaced the element since it was found, as any update may.
    #[track_caller]
    fn command_unless_stale(&self, path: &str, body: &Value) -> Option<Value> {
        let path = format!("/session{}{path}", self.session);
        let reply = http::post(self.address, &path, &[], body.to_string().as_bytes());
        let value = reply.json()["value"].take();
        if reply.status != 200 && value["error"] == "stale element reference" {
            return None;
        }
        assert_eq!(reply.status, 200, "{path} {body}: {}", value["message"]);
        Some(value)
    }
}

fn actions_of(device: &str, actions: impl IntoIterator<Item = Value>) -> Value {
    let actions: Vec<_> = actions.into_iter().collect();
    json!({"actions": [{"type": device, "id": device, "actions": actions}]})
}

fn button(action: &str) -> Value {
    json!({"type": action, "button": 0})
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It fails only if they have all ended.
        let _ = kill_process_group(self.driver.id(), Signal::KILL);
    }
}
