//! Reads the host's JSON into JavaScript values. Unlike `JSON.parse`, it rounds no integer: one that a
//! number cannot hold becomes a BigInt.

use std::fmt;

use boa_engine::object::builtins::JsArray;
use boa_engine::property::PropertyDescriptor;
use boa_engine::{Context, JsBigInt, JsError, JsObject, JsResult, JsString, JsValue};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

pub(crate) fn parse(text: &str, context: &mut Context) -> JsResult<JsValue> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    Builder(context).deserialize(&mut deserializer).map_err(JsError::from_rust)
}

struct Builder<'a>(&'a mut Context);

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = JsValue;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<JsValue, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = JsValue;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<JsValue, E> {
        Ok(JsValue::null())
    }

    fn visit_bool<E>(self, value: bool) -> Result<JsValue, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<JsValue, E> {
        let is_safe = value.unsigned_abs() <= MAX_SAFE_INTEGER;
        Ok(if is_safe { value.into() } else { JsBigInt::from(value).into() })
    }

    fn visit_u64<E>(self, value: u64) -> Result<JsValue, E> {
        Ok(if value <= MAX_SAFE_INTEGER { value.into() } else { JsBigInt::from(value).into() })
    }

    fn visit_f64<E>(self, value: f64) -> Result<JsValue, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<JsValue, E> {
        Ok(JsString::from(value).into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<JsValue, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(Builder(self.0))? {
            items.push(item);
        }
        Ok(JsArray::from_iter(items, self.0).into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<JsValue, A::Error> {
        let object = JsObject::with_object_proto(self.0.intrinsics());
        while let Some(name) = fields.next_key::<String>()? {
            let value = fields.next_value_seed(Builder(self.0))?;
            // The object is new, so the checks of a definition would only cost time.
            let property = PropertyDescriptor::builder().value(value);
            let property = property.writable(true).enumerable(true).configurable(true);
            object.insert_property(JsString::from(name), property);
        }
        Ok(object.into())
    }
}
