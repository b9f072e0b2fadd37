//! The format of AWS's Application and Classic Load Balancers:
//! `[TYPE] TIME NAME CLIENT TARGET WAIT WAIT WAIT STATUS TARGET_STATUS RECEIVED SENT "REQUEST" "AGENT" ...`.

use super::{
    clf::read_quoted,
    row::{Column, LogRow, is_number, is_number_or_absent, is_space, rsplit_once, split_once},
};

/// The cipher, TLS version, target group, trace id, domain, certificate and rule's priority.
const WORDS_BEFORE_START_TIME: usize = 7;

pub fn read(line: &[u8], row: &mut LogRow) -> Option<()> {
    let (head, rest) = split_once(line, b" \"")?;
    // From the end, so that a prefix makes no difference.
    let words: Vec<_> = head.rsplit(is_space).take(11).collect();
    let &[sent, received, _, status, answering, waiting, asking, _, client, name, time] = words.as_slice()
    else {
        return None;
    };
    if !is_number(sent) || !is_number(received) || !is_number_or_absent(status) || !is_time(time) {
        return None;
    }
    row.set(Column::Status, status);
    // A step that was never reached has -1.
    let steps = [asking, waiting, answering].map(|word| str::from_utf8(word).ok()?.parse::<f64>().ok());
    let seconds: f64 = steps.into_iter().flatten().filter(|seconds| *seconds > 0.0).sum();
    row.set(Column::DurationSeconds, seconds.to_string().as_bytes());
    // There is always a port, even after an IPv6 address without brackets.
    row.set(Column::Peer, rsplit_once(client, b":")?.0);

    let rest = read_quoted(rest, Column::RequestLine, row);
    let rest = rest.strip_prefix(b"\"").map_or(rest, |agent| read_quoted(agent, Column::UserAgent, row));
    let start_time = rest.split(is_space).skip(WORDS_BEFORE_START_TIME).find(|word| is_time(word));
    row.set(Column::Time, start_time.unwrap_or(time));
    // An Application Load Balancer's line begins with the time of the response, and a Classic one's with the request's.
    if start_time.is_none() && name.starts_with(b"app/") {
        row.set(Column::EndMark, b"");
    }
    Some(())
}

fn is_time(word: &[u8]) -> bool {
    matches!(word, [b'0'..=b'9', _, _, _, b'-', .., b'Z'])
}
