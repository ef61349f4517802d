//! Reads a tool's JSON arguments into a struct.
//!
//! Models make mistakes, so an unambiguous one is accepted: `null` for an omitted argument, `"5"` or `5.0` for `5`,
//! `"true"` for `true`, `404` for `"404"`, and an object encoded twice. An unknown argument is an error, because
//! ignoring it would do something other than what was requested.

use std::result::Result;

use serde::de;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor};
use serde_json::{Map, Value};

/// Reads `arguments` into the struct `T`. The error is a sentence for a model that names the argument at fault.
pub fn parse<T: DeserializeOwned>(tool: &str, arguments: Value) -> Result<T, String> {
    let object = match arguments {
        Value::Object(object) => Some(object),
        Value::Null => Some(Map::new()),
        Value::String(text) => serde_json::from_str(&text).ok(),
        _ => None,
    };
    let object = object.ok_or_else(|| format!("{tool}: the arguments must be a JSON object."))?;
    T::deserialize(Arguments(object)).map_err(|error| format!("{tool}: {error}."))
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Error(String);

impl de::Error for Error {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn missing_field(name: &'static str) -> Self {
        Self(format!("the argument `{name}` is missing"))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self(format!("there is no argument `{}`; the arguments are `{}`", format_excerpt(name), known.join("`, `")))
    }
}

fn format_excerpt(text: &str) -> String {
    text.escape_debug().take(60).collect()
}

/// The whole object.
struct Arguments(Map<String, Value>);

impl<'de> Deserializer<'de> for Arguments {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Entries { rest: self.0.into_iter(), current: Default::default() })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0.iter().find(|(name, value)| !value.is_null() && !known.contains(&name.as_str())) {
            Some((name, _)) => Err(de::Error::unknown_field(name, known)),
            None => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

struct Entries {
    rest: serde_json::map::IntoIter,
    current: (String, Value),
}

impl<'de> MapAccess<'de> for Entries {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let Some(entry) = self.rest.find(|(_, value)| !value.is_null()) else { return Ok(None) };
        self.current = entry;
        seed.deserialize(self.current.0.as_str().into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (name, value) = std::mem::take(&mut self.current);
        seed.deserialize(Argument(value)).map_err(|error| Error(format!("bad argument `{name}`: {error}")))
    }
}

/// One argument's value, converted to the type that the struct asks for.
struct Argument(Value);

impl Argument {
    fn parse_number(&self) -> Option<f64> {
        self.0.as_f64().or_else(|| self.0.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
    }

    fn create_type_error(&self, expected: &str) -> Error {
        let found = match &self.0 {
            Value::Array(_) => "a list".to_owned(),
            Value::Object(_) => "an object".to_owned(),
            Value::String(text) => format!("\"{}\"", format_excerpt(text)),
            other => other.to_string(),
        };
        Error(format!("expected {expected}, not {found}"))
    }
}

macro_rules! deserialize_as {
    ($target:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Argument {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_any(visitor).map_err(de::Error::custom)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let spelled = self.0.as_str().map_or_else(|| self.0.to_string(), |text| text.trim().to_lowercase());
        match spelled.as_str() {
            "true" | "1" => visitor.visit_bool(true),
            "false" | "0" => visitor.visit_bool(false),
            _ => Err(self.create_type_error("true or false")),
        }
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let whole = || self.parse_number().filter(|n| *n >= 0.0 && n.fract() == 0.0).map(|n| n as u64);
        visitor.visit_u64(
            self.0.as_u64().or_else(whole).ok_or_else(|| self.create_type_error("a whole number, 0 or more"))?,
        )
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f64(self.parse_number().ok_or_else(|| self.create_type_error("a number"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::String(text) => visitor.visit_string(text),
            // A float's original text is lost by now: 1.10 would become "1.1".
            Value::Number(number) if !number.is_f64() => visitor.visit_string(number.to_string()),
            _ => Err(self.create_type_error("a string")),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_enum(name, variants, visitor).map_err(de::Error::custom)
    }

    deserialize_as!(deserialize_u64: deserialize_u8 deserialize_u16 deserialize_u32);
    deserialize_as!(deserialize_f64: deserialize_f32);

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 char str bytes byte_buf unit unit_struct newtype_struct seq tuple tuple_struct map struct
        identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Sample {
        name: String,
        count: Option<u32>,
        seconds: Option<f64>,
        #[serde(default)]
        flag: bool,
    }

    #[test]
    fn unambiguous_mistakes_are_accepted() {
        let meant = Sample { name: "404".into(), count: Some(5), seconds: None, flag: true };
        for arguments in [
            json!({"name": "404", "count": 5, "flag": true}),
            json!({"name": 404, "count": " 5", "flag": "True", "seconds": null, "other": null}),
            json!({"name": "404", "count": 5.0, "flag": 1}),
            json!(r#"{"name": "404", "count": 5, "flag": true}"#),
        ] {
            assert_eq!(parse::<Sample>("t", arguments).unwrap(), meant);
        }
        assert_eq!(parse::<Sample>("t", json!({"name": "", "seconds": "0.5"})).unwrap().seconds, Some(0.5));
    }

    #[test]
    fn errors_name_the_argument() {
        for (arguments, message) in [
            (json!(null), "the argument `name` is missing"),
            (json!({"name": null}), "the argument `name` is missing"),
            (json!([1]), "the arguments must be a JSON object"),
            (json!({"nam": "x"}), "there is no argument `nam`; the arguments are `name`, `count`, `seconds`, `flag`"),
            (json!({"name": {}}), "bad argument `name`: expected a string, not an object"),
            (json!({"name": 1.5}), "bad argument `name`: expected a string, not 1.5"),
            (json!({"count": -1}), "bad argument `count`: expected a whole number, 0 or more, not -1"),
            (json!({"seconds": "NaN"}), "bad argument `seconds`: expected a number, not \"NaN\""),
            (json!({"flag": "maybe"}), "bad argument `flag`: expected true or false, not \"maybe\""),
        ] {
            assert_eq!(parse::<Sample>("t", arguments).unwrap_err(), format!("t: {message}."));
        }
    }
}
