//! `replay --decisions`: a recorded call on each line in, its answer on each line out.

use std::{
    io::{BufRead, BufReader, Read, Write},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use super::Player;
use crate::{
    engine::{clock::Moment, duration},
    server::{
        decider::{Answer, Call},
        messages::{
            MAX_CALL_BYTES,
            json::{JsonAnswer, JsonCall},
        },
    },
};

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    response: JsonAnswer<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay: Option<String>,
}

pub async fn replay(player: &mut Player, input: impl Read, mut output: impl Write) -> anyhow::Result<()> {
    let mut input = BufReader::new(input);
    let mut line = Vec::new();
    for number in 1_u64.. {
        // Whoever feeds us line by line gets each answer before we wait for more.
        if input.buffer().is_empty() {
            output.flush()?;
        }
        line.clear();
        if input.by_ref().take(MAX_CALL_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if !line.trim_ascii().is_empty() {
            let answer = decide(player, &line).await.with_context(|| format!("line {number}"))?;
            let delay = (!answer.delay.is_zero()).then(|| format!("{}s", answer.delay.as_secs_f64()));
            line.clear();
            serde_json::to_writer(&mut line, &Printed { response: JsonAnswer(&answer.response), delay })?;
            line.push(b'\n');
            output.write_all(&line)?;
        }
    }
    Ok(output.flush()?)
}

async fn decide(player: &mut Player, line: &[u8]) -> anyhow::Result<Answer> {
    ensure!(line.len() <= MAX_CALL_BYTES, "longer than the limit of {MAX_CALL_BYTES} bytes");
    let call = JsonCall::read(line)?;
    let time = time(call.time)?;
    let deadline = call.timeout.map(timeout).transpose()?;
    Ok(player.decide(Call::recorded(call.request, deadline), time).await?)
}

fn time(value: Option<Value>) -> anyhow::Result<Moment> {
    const REMEDY: &str =
        r#"`time` must be an RFC 3339 time from 1970 to 2199, such as "2026-01-01T12:00:00Z""#;
    let Some(Value::String(text)) = value else { bail!(REMEDY) };
    Moment::from_timestamp(text.parse().context(REMEDY)?).context(REMEDY)
}

fn timeout(value: Value) -> anyhow::Result<Duration> {
    value.as_str().and_then(duration::parse).context(r#"`timeout` must be a duration, such as "0.020s""#)
}
