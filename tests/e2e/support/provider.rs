//! A mock model provider on loopback. The request path selects the API format.

use std::{
    collections::HashMap,
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use super::{CommandOutput, RunCommand, TestEnvironment, wire};

/// The API key that `paddock` receives for the mock provider.
pub const API_KEY: &str = "sk-test-0123456789abcdef";

#[derive(Clone)]
pub enum Reply {
    Message(Message),
    /// Raw server-sent events.
    Events(Vec<Value>),
    /// A status, header lines that each end in CRLF, and a body.
    Http(u16, String, String),
    /// An endless stream of keep-alive events.
    KeepAlives,
}

#[derive(Clone, Default)]
pub struct Message {
    pub text: String,
    /// Tool names and their JSON arguments.
    pub calls: Vec<(String, String)>,
    pub is_truncated: bool,
    /// Prompt and completion tokens.
    pub usage: Option<(u64, u64)>,
}

impl Reply {
    pub fn text(text: &str) -> Self {
        Self::Message(Message { text: text.into(), usage: Some((100, 10)), ..Message::default() })
    }

    pub fn call(name: &str, arguments: Value) -> Self {
        Self::calls(&[(name, arguments)])
    }

    pub fn shell(line: &str) -> Self {
        Self::call("run_shell", json!({"command": line}))
    }

    pub fn calls(calls: &[(&str, Value)]) -> Self {
        let calls = calls.iter().map(|(name, arguments)| (name.to_string(), arguments.to_string())).collect();
        Self::Message(Message { calls, usage: Some((100, 10)), ..Message::default() })
    }

    pub fn error(status: u16, error: Value) -> Self {
        Self::Http(status, "content-type: application/json\r\n".into(), json!({"error": error}).to_string())
    }

    /// Applies `modify` if this reply is a message.
    pub fn modify_message(mut self, modify: impl FnOnce(&mut Message)) -> Self {
        if let Self::Message(message) = &mut self {
            modify(message);
        }
        self
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Zero-based position among the provider's requests.
    pub number: usize,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
}

impl Request {
    /// Returns the content of each Chat Completions message that has `role`.
    pub fn get_messages(&self, role: &str) -> Vec<&str> {
        let messages = self.body["messages"].as_array().unwrap().iter().filter(|message| message["role"] == role);
        messages.map(|message| message["content"].as_str().unwrap_or_default()).collect()
    }

    pub fn get_tool_results(&self) -> Vec<&str> {
        self.get_messages("tool")
    }

    pub fn get_system_prompt(&self) -> &str {
        self.get_messages("system")[0]
    }

    pub fn get_tool_names(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools.map(|tool| tool.get("function").unwrap_or(tool)["name"].as_str().unwrap()).collect()
    }
}

pub struct Provider {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Provider {
    /// Sends `replies` in order, and then HTTP 400.
    pub fn with_replies(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies: Vec<_> = replies.into_iter().collect();
        let exhausted = Reply::error(400, json!({"message": "no scripted reply is left"}));
        Self::with_handler(move |request| replies.get(request.number).unwrap_or(&exhausted).clone())
    }

    pub fn reply_always(text: &'static str) -> Self {
        Self::with_handler(move |_| Reply::text(text))
    }

    /// Calls `respond` for each request, concurrently. Requests for `/models` get a fixed list and are not recorded.
    pub fn with_handler(respond: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let (requests, respond) = (Arc::new(Mutex::new(Vec::new())), Arc::new(respond));
        let recorded = requests.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (recorded, respond) = (recorded.clone(), respond.clone());
                // Ignore I/O errors from clients that disconnect.
                thread::spawn(move || drop(handle_connection(stream, &recorded, &*respond)));
            }
        });
        Self { url, requests }
    }

    pub fn get_requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn get_last_request(&self) -> Request {
        self.get_requests().pop().expect("the provider got no request")
    }
}

impl TestEnvironment {
    /// Builds `paddock ARGS` with `provider` as its model provider.
    pub fn build_agent(&self, provider: &Provider, args: &[&str]) -> Command {
        let mut command = self.build_paddock(args);
        command.env("OPENAI_BASE_URL", &provider.url).env("ANTHROPIC_BASE_URL", provider.url.trim_end_matches("/v1"));
        command.env("OPENAI_API_KEY", API_KEY).env("ANTHROPIC_API_KEY", API_KEY).env("PADDOCK_MODEL", "scripted");
        command
    }

    /// Runs the chat with `input` as stdin.
    #[track_caller]
    pub fn run_chat(&self, provider: &Provider, flags: &[&str], input: &str) -> CommandOutput {
        let file = tempfile::NamedTempFile::new_in(&self.root).unwrap();
        fs::write(&file, input).unwrap();
        self.build_agent(provider, flags).stdin(file.reopen().unwrap()).run()
    }

    /// Runs `paddock run --json "The goal" FLAGS`.
    #[track_caller]
    pub fn run_goal(&self, provider: &Provider, flags: &[&str]) -> CommandOutput {
        self.build_agent(provider, &["run", "--json", "The goal"]).args(flags).run()
    }
}

fn handle_connection(
    mut stream: TcpStream,
    recorded: &Mutex<Vec<Request>>,
    respond: &dyn Fn(&Request) -> Reply,
) -> io::Result<()> {
    let mut request = read_request(&stream)?;
    let reply = if request.path.contains("/models") {
        let models = json!({"data": [{"id": "model-a"}, {"id": "model-b"}]});
        Reply::Http(200, "content-type: application/json\r\n".into(), models.to_string())
    } else {
        let mut recorded = recorded.lock().unwrap();
        request.number = recorded.len();
        recorded.push(request.clone());
        drop(recorded);
        match wire::validate_request(&request) {
            Ok(()) => respond(&request),
            Err(error) => Reply::error(400, json!({"type": "invalid_request_error", "message": error})),
        }
    };

    const EVENT_STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n";
    let events = match reply {
        Reply::Message(message) => wire::encode_events(&request, &message),
        Reply::Events(events) => events,
        Reply::Http(status, headers, body) => {
            return write!(stream, "HTTP/1.1 {status} Scripted\r\n{headers}connection: close\r\n\r\n{body}");
        }
        Reply::KeepAlives => {
            stream.write_all(EVENT_STREAM_HEAD.as_bytes())?;
            loop {
                stream.write_all(b": keep-alive\n\nevent: ping\ndata: {\"type\": \"ping\"}\n\n")?;
                thread::sleep(Duration::from_millis(20));
            }
        }
    };
    stream.write_all(EVENT_STREAM_HEAD.as_bytes())?;
    for event in events {
        let name = event["type"].as_str().map_or_default(|name| format!("event: {name}\n"));
        stream.write_all(format!("{name}data: {event}\n\n").as_bytes())?;
    }
    stream.write_all(if request.path.ends_with("/chat/completions") { b"data: [DONE]\n\n" } else { b"" })
}

fn read_request(stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).ok_or(io::ErrorKind::UnexpectedEof)?.into();
    let fields = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> = fields.map(|(name, value)| (name.to_lowercase(), value.to_string())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    Ok(Request { number: 0, path, headers, body: serde_json::from_slice(&body).unwrap_or_default() })
}
