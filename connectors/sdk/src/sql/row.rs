//! A serde deserializer for a SQL row.

use serde::de::value::MapDeserializer;
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::Error;

use crate::bindings::purser::connector::sql::Value;

pub(super) fn read<T: DeserializeOwned>(columns: &[String], cells: Vec<Value>) -> Result<T, Error> {
    T::deserialize(Row { columns, cells })
}

/// Implements methods of `Deserializer` by delegating to the deserializer that `self.$via()`
/// returns.
macro_rules! forward {
    ($via:ident: $($method:ident($($arg:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($arg: $kind,)* visitor: V) -> Result<V::Value, Error> {
            self.$via()?.$method($($arg,)* visitor)
        }
    )*};
}

struct Row<'a> {
    columns: &'a [String],
    cells: Vec<Value>,
}

impl Row<'_> {
    fn only_cell(self) -> Result<Cell, Error> {
        let [cell] = <[Value; 1]>::try_from(self.cells)
            .map_err(|_| Error::custom("a single value needs a query with one column"))?;
        Ok(Cell(cell))
    }
}

impl<'de> Deserializer<'de> for Row<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let names = self.columns.iter().map(String::as_str);
        visitor.visit_map(MapDeserializer::new(names.zip(self.cells.into_iter().map(Cell))))
    }

    forward! { only_cell:
        deserialize_bool() deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_f32()
        deserialize_f64() deserialize_char() deserialize_str() deserialize_string()
        deserialize_bytes() deserialize_byte_buf() deserialize_option() deserialize_seq()
        deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    forward_to_deserialize_any! {
        unit unit_struct tuple tuple_struct map struct identifier ignored_any
    }
}

struct Cell(Value);

impl Cell {
    fn json(self) -> Result<serde_json::Value, Error> {
        match self.0 {
            Value::Text(text) => serde_json::from_str(&text),
            Value::Blob(bytes) => Ok(bytes.into()),
            _ => Err(Error::custom("a list or a struct needs a column of JSON text")),
        }
    }

    fn name(self) -> Result<serde_json::Value, Error> {
        match self.0 {
            Value::Text(text) => Ok(text.into()),
            _ => Err(Error::custom("an enum needs a column of text")),
        }
    }
}

impl IntoDeserializer<'_, Error> for Cell {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Cell {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Integer(whole) => visitor.visit_i64(whole),
            Value::Real(real) => visitor.visit_f64(real),
            Value::Text(text) => visitor.visit_string(text),
            Value::Blob(bytes) => visitor.visit_byte_buf(bytes),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Integer(whole) => visitor.visit_bool(whole != 0),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    forward! { json:
        deserialize_seq() deserialize_map()
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    forward! { name: deserialize_enum(name: &'static str, variants: &'static [&'static str]) }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        tuple tuple_struct identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use super::{Value, read};

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Colour {
        DarkRed,
    }

    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Thing {
        colour: Colour,
        shiny: bool,
        weight: Option<f64>,
        tags: Vec<String>,
    }

    #[test]
    fn a_row_fills_a_struct_by_column_name() {
        let columns = ["tags", "weight", "unused", "shiny", "colour"].map(String::from);
        let cells = vec![
            Value::Text(r#"["a"]"#.into()),
            Value::Null,
            Value::Real(0.5),
            Value::Integer(1),
            Value::Text("dark_red".into()),
        ];
        let thing =
            Thing { colour: Colour::DarkRed, shiny: true, weight: None, tags: vec!["a".into()] };
        assert_eq!(read::<Thing>(&columns, cells).unwrap(), thing);
    }

    #[test]
    fn a_single_value_needs_a_single_column() {
        assert_eq!(read::<u64>(&["n".into()], vec![Value::Integer(7)]).unwrap(), 7);
        let two = read::<u64>(&["a".into(), "b".into()], vec![Value::Integer(1), Value::Null]);
        assert!(two.unwrap_err().to_string().contains("one column"));
    }
}
