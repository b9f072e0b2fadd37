//! Just enough HTTP/2 to make calls as Envoy does. A full client would cost as much as the server.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Read, Write},
    mem,
    net::{SocketAddr, TcpStream},
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use bytes::{Buf, BufMut};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;

const FRAME_HEAD: usize = 9;
const GRPC_PREFIX: usize = 5;
const DEFAULT_WINDOW: u32 = 65_535;
const OUR_WINDOW: u32 = 1 << 24;
/// A call is one frame, and every server takes frames of this size.
const MAX_FRAME: usize = 16_384;

/// `:method: POST`, and `:path` as a Huffman-coded literal, which Envoy never adds to the table.
const METHOD_AND_PATH: &[u8] =
    b"\x83\x04\xab\x60\xb5\x77\x3f\xa5\xd0\x5b\x3b\x98\x85\x5e\xc1\xa4\xb4\x1a\x93\x25\
    \x7e\xec\xaf\xb4\x69\x2e\x73\x52\x64\xee\x2d\x9d\xcc\x42\xb1\xba\x73\xdb\x44\x9b\x46\x92\xe7\x35\x26\x4f";
const SCHEME_HTTP: u8 = 0x86;
const ADD_TO_TABLE: u8 = 0x40;
const NEWEST_IN_TABLE: u8 = 0x80 | 62;

pub struct Call {
    pub class: usize,
    /// Counts the calls of a run.
    pub number: u64,
    pub due: Instant,
    /// The reply's gRPC prefix and its first field, which is `overall_code`.
    reply: [u8; GRPC_PREFIX + 2],
    received: usize,
    /// The whole reply, if it was asked for.
    pub body: Option<Vec<u8>>,
}

pub struct Connection {
    socket: TcpStream,
    input: Vec<u8>,
    filled: usize,
    output: Vec<u8>,
    /// For the next call, and for all after it.
    headers: [Vec<u8>; 2],
    /// One place for each stream from `oldest_stream` on.
    calls: VecDeque<Option<Call>>,
    oldest_stream: u32,
    in_flight: usize,
    /// Known once the server's settings have arrived.
    max_streams: Option<usize>,
    send_window: usize,
    unreturned_window: u32,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Result<Self> {
        ensure!(address.ip().is_loopback(), "loads go only to loopback");
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(10)))?;
        let mut connection = Self {
            socket,
            input: vec![0; 8 * MAX_FRAME],
            filled: 0,
            output: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            headers: Default::default(),
            calls: VecDeque::new(),
            oldest_stream: 1,
            in_flight: 0,
            max_streams: None,
            send_window: DEFAULT_WINDOW as usize,
            unreturned_window: 0,
        };
        let settings = [&INITIAL_WINDOW_SIZE.to_be_bytes()[..], &OUR_WINDOW.to_be_bytes()].concat();
        connection.put_frame(SETTINGS, 0, &settings);
        connection.put_frame(WINDOW_UPDATE, 0, &(OUR_WINDOW - DEFAULT_WINDOW).to_be_bytes());
        connection.flush()?;
        while connection.max_streams.is_none() {
            connection.receive(&mut |_, _| {})?;
        }
        connection.socket.set_nonblocking(true)?;
        Ok(connection)
    }

    /// The next call puts its headers in the server's table, and later ones refer to them.
    pub fn set_deadline(&mut self, deadline: Duration) {
        let millis = deadline.as_millis();
        let fields = [
            (":authority", "ratelimit"),
            ("te", "trailers"),
            ("grpc-timeout", &format!("{millis}m")),
            ("content-type", "application/grpc"),
            ("x-envoy-internal", "true"),
            ("x-forwarded-for", "127.0.0.1"),
            ("x-envoy-expected-rq-timeout-ms", &millis.to_string()),
        ];
        self.headers = [(); 2].map(|()| [METHOD_AND_PATH, &[SCHEME_HTTP]].concat());
        let [literal, indexed] = &mut self.headers;
        for (age, (name, value)) in fields.into_iter().rev().enumerate().rev() {
            literal.push(ADD_TO_TABLE);
            for text in [name, value] {
                literal.push(text.len() as u8);
                literal.extend(text.as_bytes());
            }
            indexed.push(NEWEST_IN_TABLE + age as u8);
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn has_room(&self, max_in_flight: usize) -> bool {
        self.in_flight < max_in_flight.min(self.max_streams.unwrap_or(0)) && self.send_window >= MAX_FRAME
    }

    pub fn send(&mut self, message: &[u8], call: Call) {
        let stream = self.oldest_stream + 2 * self.calls.len() as u32;
        let [next, later] = &mut self.headers;
        put_head(&mut self.output, HEADERS, END_HEADERS, stream, next.len());
        self.output.extend_from_slice(next);
        next.clone_from(later);
        put_head(&mut self.output, DATA, END_STREAM, stream, GRPC_PREFIX + message.len());
        self.output.put_u8(0);
        self.output.put_u32(message.len() as u32);
        self.output.extend_from_slice(message);
        self.send_window -= GRPC_PREFIX + message.len();
        self.calls.push_back(Some(call));
        self.in_flight += 1;
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if !self.output.is_empty() {
            match self.socket.write(&self.output) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => drop(self.output.drain(..written?)),
            }
        }
        Ok(())
    }

    pub fn interest(&self) -> libc::pollfd {
        let writing = if self.output.is_empty() { 0 } else { libc::POLLOUT };
        libc::pollfd { fd: self.socket.as_raw_fd(), events: libc::POLLIN | writing, revents: 0 }
    }

    /// Reads once, and reports each call that has ended: admitted, refused, or `None` for an error.
    pub fn receive(&mut self, ended: &mut impl FnMut(&Call, Option<bool>)) -> Result<()> {
        let count = self.socket.read(&mut self.input[self.filled..])?;
        ensure!(count > 0, "the server closed the connection");
        let mut input = mem::take(&mut self.input);
        let end = self.filled + count;
        let mut rest = &input[..end];
        while let Some((mut head, body)) = rest.split_at_checked(FRAME_HEAD) {
            let Some((payload, after)) = body.split_at_checked(head.get_uint(3) as usize) else { break };
            let kind = head.get_u8();
            let flags = head.get_u8();
            let stream = head.get_u32();
            match stream {
                0 => self.on_control_frame(kind, flags, payload)?,
                _ => self.on_stream_frame(kind, flags, stream, payload, ended),
            }
            rest = after;
        }
        self.filled = rest.len();
        input.copy_within(end - self.filled..end, 0);
        self.input = input;
        if self.unreturned_window >= OUR_WINDOW / 2 {
            let increment = mem::take(&mut self.unreturned_window);
            self.put_frame(WINDOW_UPDATE, 0, &increment.to_be_bytes());
        }
        Ok(())
    }

    fn on_control_frame(&mut self, kind: u8, flags: u8, mut payload: &[u8]) -> Result<()> {
        match kind {
            SETTINGS if flags & ACK == 0 => {
                let max_streams = self.max_streams.get_or_insert(usize::MAX);
                for mut setting in payload.chunks_exact(6) {
                    if setting.get_u16() == MAX_CONCURRENT_STREAMS {
                        *max_streams = setting.get_u32() as usize;
                    }
                }
                self.put_frame(SETTINGS, ACK, &[]);
            }
            PING if flags & ACK == 0 => self.put_frame(PING, ACK, payload),
            WINDOW_UPDATE => self.send_window += payload.try_get_u32()? as usize,
            GOAWAY => bail!("the server sent GOAWAY with code {}", payload.try_get_u64()? as u32),
            _ => {}
        }
        Ok(())
    }

    fn on_stream_frame(
        &mut self,
        kind: u8,
        flags: u8,
        stream: u32,
        payload: &[u8],
        ended: &mut impl FnMut(&Call, Option<bool>),
    ) {
        let data = if kind == DATA { payload } else { &[] };
        self.unreturned_window += data.len() as u32;
        let index = stream.checked_sub(self.oldest_stream).map(|distance| distance as usize / 2);
        let Some(place) = index.and_then(|index| self.calls.get_mut(index)) else { return };
        let Some(call) = place else { return };
        let wanted = data.len().min(call.reply.len() - call.received);
        call.reply[call.received..][..wanted].copy_from_slice(&data[..wanted]);
        call.received += wanted;
        if let Some(body) = &mut call.body {
            body.extend(data);
        }
        match kind {
            DATA | HEADERS if flags & END_STREAM != 0 => ended(call, call.verdict()),
            RST_STREAM => ended(call, None),
            _ => return,
        }
        *place = None;
        self.in_flight -= 1;
        while self.calls.pop_front_if(|place| place.is_none()).is_some() {
            self.oldest_stream += 2;
        }
    }

    fn put_frame(&mut self, kind: u8, flags: u8, payload: &[u8]) {
        put_head(&mut self.output, kind, flags, 0, payload.len());
        self.output.extend_from_slice(payload);
    }
}

impl Call {
    pub fn new(class: usize, number: u64, due: Instant, keeps_body: bool) -> Self {
        Self { class, number, due, reply: Default::default(), received: 0, body: keeps_body.then(Vec::new) }
    }

    fn verdict(&self) -> Option<bool> {
        match self.reply {
            [0, .., 0x08, 1] => Some(true),
            [0, .., 0x08, 2] => Some(false),
            _ => None,
        }
    }
}

fn put_head(output: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, length: usize) {
    output.put_uint(length as u64, 3);
    output.put_slice(&[kind, flags]);
    output.put_u32(stream);
}
