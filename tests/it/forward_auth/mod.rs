//! `/auth/DOMAIN` by itself. `gateway` has it behind real proxies.

mod route;
mod rules;

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use crate::support::{TIMEOUT, http::Headers, project_file};

fn example_rules() -> String {
    project_file("deploy/forward-auth/rules.yaml")
}

/// Sends exactly these headers, which a client library would not, and returns the answer's status.
#[track_caller]
pub fn status_of(address: SocketAddr, method_and_path: &str, headers: &Headers) -> u16 {
    let mut request = format!("{method_and_path} HTTP/1.1\r\nhost: shop.test\r\n").into_bytes();
    headers
        .iter()
        .for_each(|(name, value)| request.extend([name.as_bytes(), b": ", value, b"\r\n"].concat()));
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(&[&request[..], b"\r\n"].concat()).unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}
