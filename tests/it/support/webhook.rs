//! A webhook that notes what it is sent, and behaves as the test says.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Instant,
};

use parking_lot::Mutex;
use serde_json::Value;

use super::wait_for;

#[derive(Clone, Copy, PartialEq)]
pub enum Conduct {
    Answer(u16),
    /// Answers 429, and asks for a pause of so many seconds.
    RetryAfter(u16),
    /// Sends the client on to `/elsewhere` on this server.
    Redirect,
    /// Until the client gives up.
    Hang,
    HangUp,
}

pub const ACCEPT: Conduct = Conduct::Answer(204);

#[derive(Clone)]
pub struct Post {
    pub at: Instant,
    /// The request line and the headers.
    pub head: String,
    pub body: String,
    pub accepted: bool,
}

type Policy = Box<dyn Fn(&Post) -> Conduct + Send>;

pub struct Webhook {
    pub address: SocketAddr,
    state: Arc<Mutex<(Policy, Vec<Post>)>>,
}

impl Post {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn id(&self) -> &str {
        self.header("idempotency-key").unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Webhook {
    pub fn start(conduct: Conduct) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new((Box::new(move |_: &Post| conduct) as Policy, Vec::new())));
        let webhook = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve(stream, &state));
            }
        });
        webhook
    }

    pub fn url(&self) -> String {
        format!("http://{}/jobs", self.address)
    }

    pub fn behave(&self, policy: impl Fn(&Post) -> Conduct + Send + 'static) {
        self.state.lock().0 = Box::new(policy);
    }

    pub fn posts(&self) -> Vec<Post> {
        self.state.lock().1.clone()
    }

    #[track_caller]
    pub fn wait_for_posts(&self, count: usize) -> Vec<Post> {
        wait_for(&format!("{count} posts"), || Some(self.posts()).filter(|posts| posts.len() >= count))
    }

    /// The posts that it accepted, once there are so many.
    #[track_caller]
    pub fn accepted(&self, count: usize) -> Vec<Post> {
        wait_for(&format!("{count} deliveries"), || {
            let accepted: Vec<_> = self.posts().into_iter().filter(|post| post.accepted).collect();
            (accepted.len() >= count).then_some(accepted)
        })
    }

    #[track_caller]
    pub fn accepted_ids(&self, count: usize) -> Vec<String> {
        self.accepted(count).iter().map(|post| post.id().to_owned()).collect()
    }
}

fn serve(stream: TcpStream, state: &Mutex<(Policy, Vec<Post>)>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            reader.read_line(&mut head).ok().filter(|&bytes| bytes > 0)?;
        }
        let mut post = Post { at: Instant::now(), head, body: String::new(), accepted: false };
        let mut body = vec![0; post.header("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        post.body = String::from_utf8(body).unwrap();

        let mut state = state.lock();
        let conduct = state.0(&post);
        state.1.push(Post { accepted: conduct == ACCEPT, ..post });
        drop(state);
        let (status, header) = match conduct {
            Conduct::Answer(status) => (status, String::new()),
            Conduct::RetryAfter(seconds) => (429, format!("retry-after: {seconds}\r\n")),
            Conduct::Redirect => (307, "location: /elsewhere\r\n".to_owned()),
            Conduct::Hang => continue,
            Conduct::HangUp => return None,
        };
        let answer = format!("HTTP/1.1 {status} \r\n{header}content-length: 0\r\n\r\n");
        (&stream).write_all(answer.as_bytes()).ok()?;
    }
}
