//! The status page in Chromium. Screenshots go to `target/screenshots`.
//!
//! Chromium is slow to start, so each file has one test, which takes one browser through its cases.

mod actions;
mod fleet;
mod lists;
mod outcomes;
mod trouble;
mod updates;

use crate::support::{browser::Browser, service::Service, wait_until};

fn open(browser: &Browser, service: &Service) {
    browser.open(&format!("http://{}/", service.address("admin")));
}

#[track_caller]
fn wait_until_gone(browser: &Browser, selector: &str, part: &str) {
    wait_until(&format!("{part:?} to leave {selector}"), || {
        !browser.texts(selector).iter().any(|text| text.contains(part))
    });
}

fn focused(browser: &Browser) -> String {
    browser.run("return document.activeElement.textContent").as_str().unwrap().to_owned()
}

/// Requests that the service refused, or that a stopped one never answered, are no fault of the page.
#[track_caller]
fn assert_no_script_errors(browser: &Browser) {
    let errors = browser.errors();
    assert!(errors.iter().all(|error| error.contains("/api/")), "{errors:?}");
}
