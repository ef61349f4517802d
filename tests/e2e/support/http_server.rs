//! An HTTP server on the host's loopback that serves a directory and records requests.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    sync::{Arc, Mutex},
    thread,
};

pub struct HttpServer {
    pub port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

impl HttpServer {
    /// Serves `directory` and echoes POST bodies. After a CONNECT it acts as the tunnel's destination.
    pub fn serve(directory: &Path) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), heads: Arc::default() };
        let (directory, heads) = (directory.to_owned(), server.heads.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (directory, heads) = (directory.clone(), heads.clone());
                // Ignore I/O errors from clients that disconnect.
                thread::spawn(move || drop(handle_connection(&stream, &directory, &heads)));
            }
        });
        server
    }

    pub fn get_address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Returns the request line and headers of each request so far.
    pub fn get_requests(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

fn handle_connection(mut stream: &TcpStream, directory: &Path, heads: &Mutex<Vec<String>>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        heads.lock().unwrap().push(head.clone());
        let [method, target, ..] = head.split([' ', '?']).collect::<Vec<_>>()[..] else { return Ok(()) };
        let path = directory.join(target.trim_start_matches("http://").split_once('/').unwrap_or_default().1);
        let body = match method {
            "CONNECT" => {
                stream.write_all(b"HTTP/1.1 200 Connected\r\n\r\n")?;
                continue;
            }
            "POST" => {
                let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
                let mut body = vec![0; length.unwrap_or(0)];
                reader.read_exact(&mut body).map(|()| body)
            }
            _ => fs::read(&path).or_else(|_| fs::read(path.join("index.html"))),
        };
        let (status, body) = body.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
        let content_type = if path.is_dir() { "text/html" } else { "application/octet-stream" };
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
        );
        return stream.write_all(&[head.as_bytes(), &body].concat());
    }
}
