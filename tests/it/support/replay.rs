//! `ratelimitd replay --decisions`.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::Stdio,
};

use serde_json::{Value, json};

use super::{process::run, ratelimitd};

/// One answer for each call.
#[track_caller]
pub fn decisions(rules: &Path, calls: &[Value], extra_args: &[&str]) -> Vec<Value> {
    let input: String = calls.iter().map(|call| format!("{call}\n")).collect();
    let mut command = ratelimitd();
    command.args(["replay", "--decisions", "--rules"]).arg(rules).args(extra_args).arg("-");
    let output = run(&mut command, &input).success();
    let answers: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(answers.len(), calls.len());
    answers
}

/// Likewise, but a call with `"release": N` also frees the lease that call N took, and a descriptor with
/// `"settles": N` ends in that token. The answers say only whether there was a token, since tokens are random.
pub fn decisions_with_releases(rules: &Path, calls: &[Value], extra_args: &[&str]) -> Vec<Value> {
    // Few enough that neither pipe fills.
    const MOST_UNANSWERED: usize = 20;
    let mut command = ratelimitd();
    command.args(["replay", "--decisions", "--rules"]).arg(rules).args(extra_args).arg("-");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut input, mut lines) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut answers: Vec<Value> = Vec::new();
    let mut read_up_to = |answers: &mut Vec<Value>, count: usize| {
        let more = lines.by_ref().take(count.saturating_sub(answers.len()));
        answers.extend(more.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()));
    };
    for (number, mut call) in calls.iter().cloned().enumerate() {
        read_up_to(&mut answers, number.saturating_sub(MOST_UNANSWERED));
        let mut token_entry = |holder: &mut Value, field: &str| {
            let earlier = holder.as_object_mut().unwrap().remove(field)?.as_u64()? as usize;
            read_up_to(&mut answers, earlier + 1);
            let token = answers.get(earlier).and_then(|it| it["dynamicMetadata"]["lease"].as_str());
            Some(json!({"key": "ratelimitd.lease", "value": token.unwrap_or("none")}))
        };
        let release = token_entry(&mut call, "release");
        let descriptors = call["descriptors"].as_array_mut().unwrap();
        for descriptor in &mut *descriptors {
            let entry = token_entry(descriptor, "settles");
            descriptor["entries"].as_array_mut().unwrap().extend(entry);
        }
        descriptors.extend(release.map(|entry| json!({"entries": [entry]})));
        // If it has failed, its message follows below.
        let _ = input.write_all(format!("{call}\n").as_bytes());
    }
    drop(input);
    read_up_to(&mut answers, calls.len());
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success() && answers.len() == calls.len(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    answers
        .iter_mut()
        .filter_map(|answer| answer.pointer_mut("/dynamicMetadata/lease"))
        .for_each(|token| *token = true.into());
    answers
}
