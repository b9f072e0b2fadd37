//! The queue's keys and script, apart from any one release or server.

use super::*;
use crate::support::{project_file, tool};

#[test]
fn keys_of_version_1_are_delivered_listed_and_retried() {
    let mut site = Site::redis();
    let commands = project_file("tests/fixtures/queue-keys-v1.txt");
    run(tool("redis-cli").args(["-h", "127.0.0.1", "-p", &site.server().port()]), &commands).success();
    let service = site.start(&per_user(MANY), &[]);
    assert_eq!(site.webhook.accepted_ids(2), ["first", "second"]);
    assert_eq!(service.remaining("user=ada"), 999, "the first had been charged");
    assert_eq!(service.command(&["dead-letters", "retry", "--all"]).success(), "retried: 1\n");
    assert_eq!(site.webhook.accepted(3)[2].json()["payload"], 3);
    service.wait_for_figure("depth", 0);
    assert!(!site.server().keys().iter().any(|key| key.contains("{overflow}")));
}

#[test]
fn the_script_runs_on_lua_5_4() {
    Redis::start().run_lua_test("tests/it/queue/script.lua", "src/server/queue/redis");
}
