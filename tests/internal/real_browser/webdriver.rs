//! Just enough WebDriver to use a page as a person does.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::serve::app::{eventually, text};
use crate::serve::senders::client;

pub const ENTER: &str = "\u{E007}";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    driver: Child,
    session: String,
}

impl Browser {
    pub async fn start() -> Self {
        let mut driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines
            .find_map(|line| line.split_once("successfully on port ")?.1.trim_end_matches('.').parse::<u16>().ok());
        let mut browser = Self { driver, session: format!("http://127.0.0.1:{}/session", port.unwrap()) };
        // It runs as root in CI, loads nothing but our pages, and can resolve no name.
        let flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--hide-scrollbars"];
        let flags =
            [&flags[..], &["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]].concat();
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let started = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.session += &format!("/{}", text(&started["sessionId"]));
        browser
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    pub async fn click(&self, selector: &str) {
        self.post(&format!("/element/{}/click", self.find(selector).await), json!({})).await;
    }

    /// Focuses the element, and presses the keys.
    pub async fn press(&self, selector: &str, keys: &str) {
        self.post(&format!("/element/{}/value", self.find(selector).await), json!({ "text": keys })).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    /// What can be read on the page, without what is hidden.
    pub async fn visible_text(&self) -> String {
        text(&self.evaluate("document.body.innerText").await).into()
    }

    pub async fn await_text(&self, part: &str) {
        eventually(async || self.visible_text().await.contains(part).then_some(())).await;
    }

    /// What the page's content security policy refused.
    pub async fn violations(&self) -> Vec<Value> {
        let log = self.post("/se/log", json!({ "type": "browser" })).await;
        log.as_array().unwrap().iter().filter(|entry| entry["source"] == "security").cloned().collect()
    }

    pub async fn forget_cookies(&self) {
        self.devtools("Network.clearBrowserCookies", json!({})).await;
    }

    pub async fn emulate(&self, width: u32, scheme: &str) {
        let screen = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.devtools("Emulation.setEmulatedMedia", features).await;
    }

    pub async fn photograph(&self, file: &Path) {
        let page = "({x: 0, y: 0, scale: 1, width: innerWidth, height: Math.min(document.body.scrollHeight, 2400)})";
        let wanted = json!({ "captureBeyondViewport": true, "clip": self.evaluate(page).await });
        let image = self.devtools("Page.captureScreenshot", wanted).await;
        std::fs::write(file, BASE64_STANDARD.decode(text(&image["data"])).unwrap()).unwrap();
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": parameters })).await
    }

    async fn find(&self, selector: &str) -> String {
        text(&self.post("/element", json!({ "using": "css selector", "value": selector })).await[ELEMENT]).into()
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let reply = client().post(format!("{}{path}", self.session)).json(&body).send().await.unwrap();
        let (status, mut reply) = (reply.status(), reply.json::<Value>().await.unwrap());
        assert!(status.is_success(), "{path} {body}: {}", reply["value"]["message"]);
        reply["value"].take()
    }
}

/// The browser ends with the namespace that `.ci/browser` runs the tests in.
impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.kill().and_then(|()| self.driver.wait()).unwrap();
    }
}
