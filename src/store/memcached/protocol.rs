//! The few commands of memcached's text protocol that a counter needs.

use std::io::{self, Write};

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// Above any line that our commands get.
const MAX_LINE_BYTES: u64 = 1_024;

#[derive(Clone, Copy)]
pub enum MemcachedCommand {
    Get,
    /// Stores 0 with this expiry, unless the key is there.
    Create(u64),
    /// Stores 0 for a second.
    Probe,
    Increment(u64),
    /// Stops at 0.
    Decrement(u64),
    Delete,
    /// Like `Get`, but the reply says if the count is padded.
    Inspect,
    /// Stores a count, unless the key has changed since it had this version.
    Replace {
        count: u64,
        expiry: u64,
        version: u64,
    },
}

#[derive(Debug, PartialEq)]
pub enum MemcachedReply {
    Count(u64),
    /// A count that has shrunk, and that memcached has filled up with spaces.
    Padded {
        count: u64,
        version: u64,
    },
    /// The key no longer had the version.
    Changed,
    Missing,
    Done,
    /// The command changed nothing.
    Refused(String),
}

impl MemcachedCommand {
    pub fn write(self, key: &[u8], out: &mut Vec<u8>) {
        let mut start = |name: &str| out.extend([name.as_bytes(), b" ", key].concat());
        start(match self {
            Self::Get => "get",
            Self::Create(_) => "add",
            Self::Probe => "set",
            Self::Increment(_) => "incr",
            Self::Decrement(_) => "decr",
            Self::Delete => "delete",
            Self::Inspect => "gets",
            Self::Replace { .. } => "cas",
        });
        let _ = match self {
            Self::Get | Self::Delete | Self::Inspect => write!(out, "\r\n"),
            Self::Replace { count, expiry, version } => {
                write!(out, " 0 {expiry} {} {version}\r\n{count}\r\n", count.to_string().len())
            }
            Self::Create(expiry) => write!(out, " 0 {expiry} 1\r\n0\r\n"),
            Self::Probe => write!(out, " 0 1 1\r\n0\r\n"),
            Self::Increment(by) | Self::Decrement(by) => write!(out, " {by}\r\n"),
        };
    }
}

impl MemcachedReply {
    /// Reads one reply. After an error, replies no longer match their commands.
    pub async fn read(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Self> {
        let mut line = read_line(from).await?;
        if line.starts_with("VALUE ") {
            // `VALUE <key> <flags> <length>`, and after `gets` the version.
            let numbers: Vec<u64> = line.split(' ').skip(3).flat_map(str::parse).collect();
            line = read_line(from).await?;
            if read_line(from).await? != "END" {
                return Err(io::Error::other("a key holds something other than a count"));
            }
            if let (&[length, version], Ok(count)) = (&numbers[..], line.parse())
                && length > line.len() as u64
            {
                return Ok(Self::Padded { count, version });
            }
        }
        match &*line {
            "END" | "NOT_FOUND" => Ok(Self::Missing),
            "EXISTS" => Ok(Self::Changed),
            "STORED" | "NOT_STORED" | "DELETED" => Ok(Self::Done),
            _ if line.starts_with("SERVER_ERROR") || line.starts_with("CLIENT_ERROR") => {
                Ok(Self::Refused(line))
            }
            _ => line
                .parse()
                .map(Self::Count)
                .map_err(|_| io::Error::other(format!("it answered {line:.80?}"))),
        }
    }
}

/// Reads a line, without its end, or the spaces with which memcached pads a count that has shrunk.
async fn read_line(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<String> {
    let mut line = String::new();
    from.take(MAX_LINE_BYTES).read_line(&mut line).await?;
    if !line.ends_with('\n') {
        return Err(io::Error::other(if line.is_empty() { "it hung up" } else { "a reply is cut short" }));
    }
    line.truncate(line.trim_end().len());
    Ok(line)
}
