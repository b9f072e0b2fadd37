//! A load generator for HTTP/1.1, which has one request at a time on each connection.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    os::fd::AsRawFd,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use super::{
    TIMEOUT,
    client::{Load, Outcome, Traffic},
    os,
};

pub const CONNECTIONS: usize = 64;

pub struct HttpClient {
    connections: Vec<Connection>,
}

struct Connection {
    socket: TcpStream,
    input: Vec<u8>,
    /// That of the request in flight.
    class: Option<usize>,
}

impl HttpClient {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        ensure!(address.ip().is_loopback(), "loads go only to loopback");
        let open = |_| {
            let socket = TcpStream::connect(address)?;
            socket.set_nodelay(true)?;
            Ok(Connection { socket, input: Vec::new(), class: None })
        };
        Ok(Self { connections: (0..CONNECTIONS).map(open).collect::<Result<_>>()? })
    }

    /// A closed loop: each answer makes way for a request, which `traffic` writes whole.
    pub fn run(&mut self, load: Load, traffic: &mut impl Traffic) -> Result<Outcome> {
        let interest =
            |it: &Connection| libc::pollfd { fd: it.socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let mut sockets: Vec<_> = self.connections.iter().map(interest).collect();
        let mut outcome = Outcome::default();
        let mut request = Vec::new();
        let mut buffer = [0; 4_096];
        let mut sent = 0;
        let started = Instant::now();
        loop {
            let has_time = started.elapsed() < load.duration;
            for (connection, socket) in self.connections.iter_mut().zip(&sockets) {
                if socket.revents != 0 {
                    connection.receive(&mut buffer, &mut outcome)?;
                }
                if connection.class.is_none() && has_time && sent < load.calls {
                    request.clear();
                    connection.class = Some(traffic.next_call(&mut request));
                    connection.socket.write_all(&request)?;
                    sent += 1;
                }
            }
            if outcome.calls() == sent {
                outcome.elapsed = started.elapsed();
                return Ok(outcome);
            }
            os::poll(&mut sockets, TIMEOUT)?;
            ensure!(sockets.iter().any(|it| it.revents != 0), "the server has not answered for {TIMEOUT:?}");
        }
    }
}

impl Connection {
    /// Reads once, and counts the answer if it is whole.
    fn receive(&mut self, buffer: &mut [u8], outcome: &mut Outcome) -> Result<()> {
        let count = self.socket.read(buffer)?;
        ensure!(count > 0, "the server closed the connection");
        self.input.extend_from_slice(&buffer[..count]);
        let Some(head_length) = memmem::find(&self.input, b"\r\n\r\n") else { return Ok(()) };
        let head = str::from_utf8(&self.input[..head_length])?;
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        if self.input.len() < head_length + 4 + length.context("an answer has no length")?.parse::<usize>()? {
            return Ok(());
        }
        let verdict = match head.split(' ').nth(1) {
            Some("200") => Some(true),
            Some("429") => Some(false),
            _ => None,
        };
        outcome.count(self.class.take().context("an answer that nobody asked for")?, verdict);
        self.input.clear();
        Ok(())
    }
}
