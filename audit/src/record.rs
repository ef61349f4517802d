//! Parses a line of the log into an `Event`.
//!
//! A line is one flat JSON object. `#[serde(flatten)]` and `#[serde(tag)]` would buffer every field before they
//! deserialize it, so the fields are routed to their structs in one pass instead.

use std::fmt;

use paddock_proto::v1::ErrorCode;
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::event::{CallResult, Event, EventType, Identity, Outcome};

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub seq: u64,
    /// RFC 3339 in UTC with six decimals, so times compare as strings.
    pub time: String,
    pub identity: Identity,
    pub event: Event,
}

impl Record {
    /// Ignores unknown fields, and returns `Event::Unknown` for an unknown type. `None` if `line` is malformed.
    pub fn parse(line: &[u8]) -> Option<Self> {
        // Validating the whole line as UTF-8 is faster than validating each string in it.
        let mut deserializer = serde_json::Deserializer::from_str(str::from_utf8(line).ok()?);
        let record = deserializer.deserialize_map(RecordVisitor).ok()?;
        deserializer.end().ok().map(|()| record)
    }
}

struct RecordVisitor;

impl<'de> Visitor<'de> for RecordVisitor {
    type Value = Record;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an audit record")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Record, A::Error> {
        let (mut seq, mut time, mut identity) = (0, String::new(), Identity::default());
        let type_name = loop {
            match map.next_key()?.ok_or_else(|| de::Error::missing_field("type"))? {
                "seq" => seq = map.next_value()?,
                "time" => time = map.next_value()?,
                "type" => break map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        };
        let event = deserialize_event(type_name, RemainingFields { map, extractor: &mut identity })?;
        Ok(Record { seq, time, identity, event })
    }
}

fn deserialize_event<'de, A: MapAccess<'de>>(type_name: &str, map: A) -> Result<Event, A::Error> {
    Ok(match type_name.parse().unwrap_or(EventType::Unknown) {
        EventType::Approval => Event::Approval(deserialize_fields(map)?),
        EventType::ApprovalRevoked => Event::ApprovalRevoked(deserialize_fields(map)?),
        EventType::Call => Event::Call(deserialize_fields(map)?),
        EventType::Connect => Event::Connect(deserialize_fields(map)?),
        EventType::CredentialAdded => Event::CredentialAdded(deserialize_fields(map)?),
        EventType::DaemonStarted => Event::DaemonStarted(deserialize_fields(map)?),
        EventType::DaemonStopped => deserialize_fields(map).map(|IgnoredAny| Event::DaemonStopped)?,
        EventType::JobEnded => Event::JobEnded(deserialize_fields(map)?),
        EventType::JobStarted => Event::JobStarted(deserialize_fields(map)?),
        EventType::LogExpired => Event::LogExpired(deserialize_fields(map)?),
        EventType::LogRecovered => Event::LogRecovered(deserialize_fields(map)?),
        EventType::LogStarted => Event::LogStarted(deserialize_fields(map)?),
        EventType::Network => Event::Network(deserialize_fields(map)?),
        EventType::PolicyLoaded => Event::PolicyLoaded(deserialize_fields(map)?),
        EventType::PolicyRejected => Event::PolicyRejected(deserialize_fields(map)?),
        EventType::Probe => Event::Probe(deserialize_fields(map)?),
        EventType::Publish => Event::Publish(deserialize_fields(map)?),
        EventType::PublishEnded => Event::PublishEnded(deserialize_fields(map)?),
        EventType::Request => Event::Request(deserialize_fields(map)?),
        EventType::Result => {
            let mut outcome = Outcome::default();
            let call = deserialize_fields(RemainingFields { map, extractor: &mut outcome })?;
            Event::Result(Box::new(CallResult { call, outcome }))
        }
        EventType::ServerStarted => Event::ServerStarted(deserialize_fields(map)?),
        EventType::SessionClosed => Event::SessionClosed(deserialize_fields(map)?),
        EventType::SessionOpened => Event::SessionOpened(deserialize_fields(map)?),
        EventType::SessionRefused => Event::SessionRefused(deserialize_fields(map)?),
        EventType::Text => Event::Text(deserialize_fields(map)?),
        EventType::Unknown => deserialize_fields(map).map(|IgnoredAny| Event::Unknown(type_name.into()))?,
    })
}

fn deserialize_fields<'de, T: Deserialize<'de>, A: MapAccess<'de>>(map: A) -> Result<T, A::Error> {
    T::deserialize(MapAccessDeserializer::new(map))
}

/// A struct whose fields share a JSON object with those of another struct.
trait FieldExtractor {
    /// Reads the next value of `map` if `name` is a field of `self`. Returns whether it is.
    fn extract_field<'de, A: MapAccess<'de>>(&mut self, name: &str, map: &mut A) -> Result<bool, A::Error>;
}

impl FieldExtractor for Identity {
    fn extract_field<'de, A: MapAccess<'de>>(&mut self, name: &str, map: &mut A) -> Result<bool, A::Error> {
        match name {
            "session" => self.session = map.next_value()?,
            "user" => self.user = map.next_value()?,
            "uid" => self.uid = map.next_value()?,
            "call" => self.call = map.next_value()?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl FieldExtractor for Outcome {
    fn extract_field<'de, A: MapAccess<'de>>(&mut self, name: &str, map: &mut A) -> Result<bool, A::Error> {
        match name {
            "approved" => self.approved = map.next_value()?,
            "answerer" => self.answerer = map.next_value()?,
            "approver" => self.approver = map.next_value()?,
            "error" => self.error = parse_error_code(map.next_value()?),
            "exit_code" => self.exit_code = map.next_value()?,
            "changed_files" => self.changed_files = map.next_value()?,
            "elapsed_micros" => self.elapsed_micros = map.next_value()?,
            "resources" => self.resources = map.next_value()?,
            "text" => self.text = map.next_value()?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// An unknown `name` must not read as success, so it becomes `Internal`.
fn parse_error_code(name: &str) -> ErrorCode {
    ErrorCode::from_str_name(&format!("ERROR_CODE_{}", name.to_uppercase())).unwrap_or(ErrorCode::Internal)
}

/// The fields of `map` that `extractor` does not take.
struct RemainingFields<'a, A, E> {
    map: A,
    extractor: &'a mut E,
}

impl<'de, A: MapAccess<'de>, E: FieldExtractor> MapAccess<'de> for RemainingFields<'_, A, E> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(name) = self.map.next_key()? {
            if !self.extractor.extract_field(name, &mut self.map)? {
                return seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some);
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}
