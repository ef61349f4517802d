//! Redacts a response's status line, headers, body and trailers, as they arrive.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder, ZstdDecoder};
use futures_util::TryStreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::redactor::Redactor;

const DECODE_BUFFER_BYTES: usize = 64 << 10;
const UNKNOWN_ENCODING: &str = "its response has an encoding in which the proxy cannot find a credential";

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn create_text_response(status: StatusCode, sentence: &str) -> Response<Body> {
    let mut response =
        Response::new(Full::from(format!("paddock: {sentence}\n")).map_err(io::Error::other).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// `has_body` is false for a response to `HEAD`. The error is the reason why the response cannot be passed on.
pub fn redact_response(
    response: Response<Incoming>,
    redactor: Redactor,
    has_body: bool,
) -> Result<Response<Body>, &'static str> {
    let (mut head, body) = response.into_parts();
    let mut body = body.map_err(io::Error::other).boxed_unsync();
    if redactor.is_empty() {
        return Ok(Response::from_parts(head, body));
    }
    head.extensions.remove::<ReasonPhrase>();
    if has_body && !hyper::body::Body::is_end_stream(&body) {
        body = decode_body(&mut head.headers, body)?;
    }
    redact_headers(&mut head.headers, &redactor);
    Ok(Response::from_parts(head, RedactedBody { body, redactor, trailers: None, is_finished: false }.boxed_unsync()))
}

fn redact_headers(headers: &mut HeaderMap, redactor: &Redactor) {
    for value in headers.values_mut() {
        *value =
            HeaderValue::from_bytes(&redactor.redact_text(value.as_bytes())).unwrap_or(HeaderValue::from_static(""));
    }
}

/// Decompresses the body of a server that has ignored `Accept-Encoding: identity`.
fn decode_body(headers: &mut HeaderMap, body: Body) -> Result<Body, &'static str> {
    let list_codings = |name| -> Vec<_> {
        let values = headers.get_all(name).iter().map(|value| value.as_bytes().trim_ascii().to_ascii_lowercase());
        values.filter(|coding| !matches!(&**coding, b"" | b"identity" | b"chunked")).collect()
    };
    let coding = match (&*list_codings(header::CONTENT_ENCODING), &*list_codings(header::TRANSFER_ENCODING)) {
        ([], []) => return Ok(body),
        ([coding], []) => coding.clone(),
        _ => return Err(UNKNOWN_ENCODING),
    };
    let reader = StreamReader::new(body.into_data_stream());
    let decoder: Pin<Box<dyn AsyncRead + Send>> = match &*coding {
        b"gzip" | b"x-gzip" => {
            let mut decoder = GzipDecoder::new(reader);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        b"zstd" => {
            let mut decoder = ZstdDecoder::new(reader);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        b"deflate" => Box::pin(ZlibDecoder::new(reader)),
        _ => return Err(UNKNOWN_ENCODING),
    };
    headers.remove(header::CONTENT_ENCODING);
    headers.remove(header::CONTENT_LENGTH);
    Ok(StreamBody::new(ReaderStream::with_capacity(decoder, DECODE_BUFFER_BYTES).map_ok(Frame::data)).boxed_unsync())
}

struct RedactedBody {
    body: Body,
    redactor: Redactor,
    /// Sent after the bytes that were withheld.
    trailers: Option<HeaderMap>,
    is_finished: bool,
}

impl hyper::body::Body for RedactedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body, redactor, trailers, is_finished } = &mut *self;
        while !*is_finished {
            let chunk = match ready!(Pin::new(&mut *body).poll_frame(cx)).transpose()?.map(Frame::into_data) {
                Some(Ok(chunk)) => chunk,
                last => {
                    *trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                    trailers.iter_mut().for_each(|trailers| redact_headers(trailers, redactor));
                    *is_finished = true;
                    Bytes::new()
                }
            };
            *is_finished |= body.is_end_stream();
            let redacted = redactor.redact_chunk(&chunk, *is_finished);
            if !redacted.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(redacted.into()))));
            }
        }
        Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.trailers.is_none() && !self.redactor.has_withheld_bytes()
    }
}
