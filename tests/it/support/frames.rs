//! A gRPC client that writes HTTP/2 frames by hand, so that it can stop halfway or break off.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
};

use prost::Message;

use super::{
    TIMEOUT,
    grpc::{Code, Request, Response},
};

pub const DECIDE: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const MAX_FRAME: usize = 16 << 10;

#[derive(Debug, PartialEq)]
pub enum Event {
    Answer { stream: u32, code: Code },
    GoAway { last_stream: u32, error: u32 },
    Pong,
    Closed,
}

pub struct Frames<S = TcpStream> {
    socket: S,
    next_stream: u32,
}

pub fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.set_write_timeout(Some(TIMEOUT)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

/// Sends all that was written in one piece, when it is next read from, as a busy gateway does.
pub struct Gathering(io::BufWriter<TcpStream>);

impl Gathering {
    pub fn to(address: SocketAddr) -> Self {
        Self(io::BufWriter::new(connect(address)))
    }
}

impl Read for Gathering {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.flush()?;
        self.0.get_mut().read(buffer)
    }
}

impl Write for Gathering {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The start of a gRPC message of this length.
pub fn prefix(length: usize) -> Vec<u8> {
    [&[0][..], &(length as u32).to_be_bytes()].concat()
}

pub fn framed(request: &Request) -> Vec<u8> {
    [prefix(request.encoded_len()), request.encode_to_vec()].concat()
}

impl Frames {
    pub fn connect(address: SocketAddr) -> Self {
        Self::over(connect(address))
    }
}

impl<S: Read + Write> Frames<S> {
    pub fn over(mut socket: S) -> Self {
        let _ = socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        let mut client = Self { socket, next_stream: 1 };
        client.send(SETTINGS, 0, 0, &[]);
        client.send(WINDOW_UPDATE, 0, 0, &(1u32 << 30).to_be_bytes());
        client
    }

    /// How much the server may send on each stream, those that are open included.
    pub fn set_stream_window(&mut self, bytes: u32) {
        const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
        self.send(SETTINGS, 0, 0, &[&INITIAL_WINDOW_SIZE[..], &bytes.to_be_bytes()].concat());
    }

    /// Sends a call's headers, and returns its stream.
    pub fn begin(&mut self, path: &str, extra: &[(&str, &str)]) -> u32 {
        let usual = [
            (":method", "POST"),
            (":scheme", "http"),
            (":authority", "localhost"),
            (":path", path),
            ("content-type", "application/grpc"),
        ];
        let mut block = Vec::new();
        for (name, value) in usual.iter().chain(extra) {
            block.push(0);
            for text in [name, value] {
                // An HPACK length: seven bits, then a varint for the rest.
                block.push(text.len().min(127) as u8);
                if let Some(rest) = text.len().checked_sub(127) {
                    prost::encode_length_delimiter(rest, &mut block).unwrap();
                }
                block.extend(text.bytes());
            }
        }
        let (stream, last) = (self.next_stream, (block.len() - 1) / MAX_FRAME);
        self.next_stream += 2;
        for (index, part) in block.chunks(MAX_FRAME).enumerate() {
            let kind = if index == 0 { HEADERS } else { CONTINUATION };
            self.send(kind, if index == last { END_HEADERS } else { 0 }, stream, part);
        }
        stream
    }

    pub fn send_part(&mut self, stream: u32, bytes: &[u8]) {
        bytes.chunks(MAX_FRAME).for_each(|part| self.send(DATA, 0, stream, part));
    }

    pub fn finish(&mut self, stream: u32, bytes: &[u8]) {
        self.send(DATA, END_STREAM, stream, bytes);
    }

    pub fn start_call(&mut self, request: &Request) -> u32 {
        let stream = self.begin(DECIDE, &[]);
        self.finish(stream, &framed(request));
        stream
    }

    /// `None` if anything but the answer comes first.
    pub fn call(&mut self, request: &Request) -> Option<Code> {
        let sent = self.start_call(request);
        loop {
            match self.event() {
                Event::Answer { stream, code } if stream == sent => return Some(code),
                Event::Answer { .. } => {}
                _ => return None,
            }
        }
    }

    /// With INTERNAL_ERROR, as Envoy does when a call times out.
    pub fn reset(&mut self, stream: u32) {
        self.send(RST_STREAM, 0, stream, &2u32.to_be_bytes());
    }

    /// What happens until the server has read all that was sent.
    pub fn sync(&mut self) -> Vec<Event> {
        self.send(PING, 0, 0, &[0; 8]);
        let mut events = Vec::new();
        while events.last() != Some(&Event::Closed) {
            match self.event() {
                Event::Pong => break,
                event => events.push(event),
            }
        }
        events
    }

    pub fn event(&mut self) -> Event {
        match self.read_event() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => panic!("the server stayed silent"),
            event => event.unwrap_or(Event::Closed),
        }
    }

    fn read_event(&mut self) -> io::Result<Event> {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte));
        loop {
            let mut head = [0; 9];
            self.socket.read_exact(&mut head)?;
            let mut payload = vec![0; number(&head[..3]) as usize];
            self.socket.read_exact(&mut payload)?;
            match (head[3], head[4]) {
                (DATA, _) if !payload.is_empty() => {
                    let code = Response::decode(&payload[5..]).unwrap().overall_code();
                    return Ok(Event::Answer { stream: number(&head[5..]), code });
                }
                (GOAWAY, _) => {
                    return Ok(Event::GoAway {
                        last_stream: number(&payload[..4]),
                        error: number(&payload[4..8]),
                    });
                }
                (PING, ACK) => return Ok(Event::Pong),
                (PING, 0) => self.send(PING, ACK, 0, &payload),
                (SETTINGS, 0) => self.send(SETTINGS, ACK, 0, &[]),
                _ => {}
            }
        }
    }

    /// A write that fails shows up as [`Event::Closed`].
    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        let _ =
            self.socket.write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
    }
}
