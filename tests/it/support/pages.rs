//! Takes the examples from a page of the manual, and runs its commands.

use super::{process::run, ratelimitd, service::Service, tool};

/// The code blocks in a language.
pub fn blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    let start = format!("```{language}\n");
    text.split(&start).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// The text under the heading that starts so.
#[track_caller]
pub fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    page.split("\n## ").find(|section| section.starts_with(heading)).unwrap()
}

/// Runs commands in the service's folder and against its admin port, and returns what they print.
#[track_caller]
pub fn shell(script: &str, service: &Service) -> String {
    let address = service.address("admin").to_string();
    let programs = [("ratelimitd", ratelimitd()), ("curl", tool("curl"))];
    let functions =
        programs.map(|(name, it)| format!("{name}() {{ '{}' \"$@\"; }}\n", it.get_program().display()));
    let script = functions.concat() + &script.replace("127.0.0.1:6070", &address);
    let mut shell = tool("sh");
    shell.current_dir(service.path("")).env("RATELIMITD_ADMIN", address).env("no_proxy", "*");
    run(shell.args(["-ec", &script]), "").success()
}
